// Package oci flattens an OCI image layout into one root file system.
//
// It writes entries in the order of their layers, so that a hard link follows
// its target, and it checks each blob against its digest.
package oci

import (
	"archive/tar"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"regexp"
	"slices"
	"strings"

	"github.com/agentmesh/agentmesh/internal/sandbox/archive"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

// Marker is the file that makes a folder a layout.
const Marker = "oci-layout"

type descriptor struct {
	Digest   string `json:"digest"`
	Platform *struct {
		OS           string `json:"os"`
		Architecture string `json:"architecture"`
	} `json:"platform"`
}

// document is an index, which has manifests, or a manifest, which has layers.
type document struct {
	Manifests []descriptor `json:"manifests"`
	Layers    []descriptor `json:"layers"`
}

var digestPattern = regexp.MustCompile(`^sha256:[0-9a-f]{64}$`)

// readBlob passes a blob to read, and then checks it against its digest. A damaged blob is reported in place of read's error.
func readBlob(layout fs.FS, blob descriptor, read func(io.Reader) error) error {
	if !digestPattern.MatchString(blob.Digest) {
		return fmt.Errorf("the layout names the blob %.80q; only sha256 digests are supported", blob.Digest)
	}
	file, err := layout.Open("blobs/" + strings.Replace(blob.Digest, ":", "/", 1))
	if err != nil {
		return fmt.Errorf("the layout lacks a blob; save the image again: %w", err)
	}
	defer file.Close()
	sum := sha256.New()
	readErr := read(io.TeeReader(file, sum))
	if errors.Is(readErr, io.ErrClosedPipe) {
		return readErr
	}
	if _, err := io.Copy(sum, file); err != nil {
		return err
	}
	if fmt.Sprintf("sha256:%x", sum.Sum(nil)) != blob.Digest {
		return fmt.Errorf("the blob %s is damaged; save the image again", blob.Digest)
	}
	return readErr
}

func (d *document) read(r io.Reader) error {
	const limit = 4 << 20
	text, err := io.ReadAll(io.LimitReader(r, limit))
	if err != nil {
		return err
	}
	*d = document{}
	if jsonx.Unmarshal(jsonx.TrimSpace(text), d) != nil {
		return errors.New("the layout's index or manifest is not valid JSON")
	}
	return nil
}

// findLayers returns the layers of the layout's one image for Linux on an architecture.
func findLayers(layout fs.FS, architecture string) ([]descriptor, error) {
	index, err := layout.Open("index.json")
	if err != nil {
		return nil, err
	}
	defer index.Close()
	var doc document
	if err := doc.read(index); err != nil {
		return nil, err
	}
	for len(doc.Layers) == 0 { // An index leads to a manifest, or to another index.
		matches := slices.DeleteFunc(doc.Manifests, func(m descriptor) bool {
			return m.Platform != nil && (m.Platform.OS != "linux" || m.Platform.Architecture != architecture)
		})
		// An image with several tags is listed once for each.
		matches = slices.CompactFunc(matches, func(a, b descriptor) bool { return a.Digest == b.Digest })
		if len(matches) != 1 {
			return nil, fmt.Errorf("the layout has %d images for linux/%s; save exactly one, or see --arch",
				len(matches), architecture)
		}
		if err := readBlob(layout, matches[0], doc.read); err != nil {
			return nil, err
		}
	}
	return doc.Layers, nil
}

// IsArchive reports whether a tarball holds a layout. It stops at the first entry that no layout has.
func IsArchive(tarball io.Reader) bool {
	plain, err := archive.Decompress(tarball)
	if err != nil {
		return false
	}
	defer plain.Close()
	for header, err := range archive.Entries(tar.NewReader(plain)) {
		if err != nil {
			break
		}
		top, _, _ := strings.Cut(header.Name, "/")
		if !slices.Contains([]string{".", "blobs", "index.json", "manifest.json", "repositories"}, top) {
			return top == Marker
		}
	}
	return false
}
