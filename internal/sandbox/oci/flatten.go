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
	root := &node{}
	if err := eachEntry(layout, layers, root.apply); err != nil {
		return err
	}
	names, out := map[position][]string{}, tar.NewWriter(w)
	root.collect("", names)
	err = eachEntry(layout, layers, func(at position, header *tar.Header, content io.Reader) error {
		for i, name := range names[at] {
			entry := &tar.Header{Typeflag: header.Typeflag, Name: name, Linkname: header.Linkname, Size: header.Size, Mode: header.Mode, ModTime: header.ModTime}
			if i > 0 {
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
		return err // Without its end, so that the archive cannot pass for whole.
	}
	return out.Close()
}

// position is where an entry is. Both count from 1.
type position struct{ layer, entry int }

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
				if at.entry++; err == nil && header.Name != "." {
					err = visit(at, header, in)
				}
				if err != nil {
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

// reach returns the node of a path that a layer writes, making what is missing.
func (n *node) reach(name string, layer int) *node {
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

func (n *node) apply(at position, header *tar.Header, _ io.Reader) error {
	base := path.Base(header.Name)
	switch hidden, hides := strings.CutPrefix(base, whiteoutPrefix); {
	case hides:
		n.reach(path.Dir(header.Name), at.layer).hide(at.layer, func(name string) bool { return base == opaqueMarker || name == hidden })
	case header.Typeflag == tar.TypeDir:
		n.reach(header.Name, at.layer).content = at
	case header.Typeflag == tar.TypeLink:
		target := n
		for part := range strings.SplitSeq(header.Linkname, "/") {
			if target = target.children[part]; target == nil {
				return fmt.Errorf("%.256q is a hard link to a file that is missing", header.Name)
			}
		}
		*n.reach(header.Name, at.layer) = node{content: target.content, layer: at.layer}
	default:
		*n.reach(header.Name, at.layer) = node{content: at, layer: at.layer}
	}
	return nil
}

// hide removes what the layers below have put under the names that match.
func (n *node) hide(layer int, matches func(name string) bool) {
	for name, child := range n.children {
		if matches(name) && child.layer < layer {
			delete(n.children, name)
		} else if matches(name) {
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
