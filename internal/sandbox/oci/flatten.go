package oci

import (
	"archive/tar"
	"cmp"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/agentmesh/agentmesh/internal/sandbox/archive"
)

// A layer deletes NAME from the layers below by an entry ".wh.NAME", and all of a folder's content by the opaque marker.
const (
	whiteoutPrefix = ".wh."
	opaqueMarker   = ".wh..wh..opq"
)

// Flatten writes the tar archive that a layout's layers add up to. One layout always gives the same bytes.
func Flatten(w io.Writer, layout fs.FS, architecture string) error {
	layers, err := findLayers(layout, architecture)
	if err != nil {
		return err
	}
	// The first pass builds the tree, and the second writes the entries that have survived in it.
	root := &node{}
	if err := eachEntry(layout, layers, root.apply); err != nil {
		return err
	}
	names, out := map[position][]string{}, tar.NewWriter(w)
	root.collect("", names)
	err = eachEntry(layout, layers, func(at position, header *tar.Header, content io.Reader) error {
		for i, name := range names[at] {
			entry := &tar.Header{
				Typeflag: header.Typeflag, Name: name, Linkname: header.Linkname,
				Size: header.Size, Mode: header.Mode, ModTime: header.ModTime,
			}
			if i > 0 { // Each further name is a hard link to the first.
				entry.Typeflag, entry.Linkname, entry.Size = tar.TypeLink, names[at][0], 0
			} else if entry.Typeflag == tar.TypeGNUSparse {
				entry.Typeflag = tar.TypeReg
			}
			if err := out.WriteHeader(entry); err != nil {
				return err
			}
			if _, err := io.Copy(out, content); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return err // Do not write the archive's end, so that no reader takes it for complete.
	}
	return out.Close()
}

// position identifies an entry by its layer, and its place in that. Both count from 1.
type position struct{ layer, entry int }

// eachEntry visits the entries of every layer, from the lowest layer up.
func eachEntry(layout fs.FS, layers []descriptor, visit func(position, *tar.Header, io.Reader) error) error {
	for i, layer := range layers {
		err := readBlob(layout, layer, func(blob io.Reader) error {
			plain, err := archive.Decompress(blob)
			if err != nil {
				return err
			}
			defer plain.Close()
			in, at := tar.NewReader(plain), position{layer: i + 1}
			for header, err := range archive.Entries(in) {
				if err != nil {
					return err
				}
				at.entry++
				if header.Name == "." {
					continue
				}
				if err := visit(at, header, in); err != nil {
					return err
				}
			}
			return nil
		})
		if err != nil {
			return fmt.Errorf("layer %d: %w", i+1, err)
		}
	}
	return nil
}

// node is a path of the flattened tree.
type node struct {
	// content is the entry that has its bytes, which for a hard link is the target's.
	content position
	// layer is the last that wrote it, or anything below it.
	layer    int
	children map[string]*node
}

// makePath returns the node of a path that a layer writes, making what is missing.
func (n *node) makePath(name string, layer int) *node {
	for part := range strings.SplitSeq(name, "/") {
		if part == "." {
			continue
		}
		if n.children == nil {
			n.children = map[string]*node{}
		}
		n.children[part] = cmp.Or(n.children[part], &node{})
		n = n.children[part]
		n.layer = layer
	}
	return n
}

// apply changes the tree as one entry of a layer says.
func (n *node) apply(at position, header *tar.Header, _ io.Reader) error {
	base := path.Base(header.Name)
	hidden, isWhiteout := strings.CutPrefix(base, whiteoutPrefix)
	switch {
	case isWhiteout:
		dir := n.makePath(path.Dir(header.Name), at.layer)
		dir.hide(at.layer, func(name string) bool { return base == opaqueMarker || name == hidden })
	case header.Typeflag == tar.TypeDir:
		n.makePath(header.Name, at.layer).content = at
	case header.Typeflag == tar.TypeLink:
		target := n
		for part := range strings.SplitSeq(header.Linkname, "/") {
			target = target.children[part]
			if target == nil {
				return fmt.Errorf("%.256q is a hard link to a file that is missing", header.Name)
			}
		}
		*n.makePath(header.Name, at.layer) = node{content: target.content, layer: at.layer}
	default:
		*n.makePath(header.Name, at.layer) = node{content: at, layer: at.layer}
	}
	return nil
}

// hide removes what the layers below have put under the names that match.
func (n *node) hide(layer int, matches func(name string) bool) {
	for name, child := range n.children {
		if !matches(name) {
			continue
		}
		if child.layer < layer {
			delete(n.children, name)
		} else {
			child.hide(layer, func(string) bool { return true })
		}
	}
}

// collect lists the names that each entry's content ends up with.
func (n *node) collect(prefix string, names map[position][]string) {
	for _, name := range slices.Sorted(maps.Keys(n.children)) {
		child := n.children[name]
		names[child.content] = append(names[child.content], prefix+name)
		child.collect(prefix+name+"/", names)
	}
}
