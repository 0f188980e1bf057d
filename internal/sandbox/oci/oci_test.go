package oci_test

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/agentmesh/agentmesh/internal/sandbox/archive"
	"github.com/agentmesh/agentmesh/internal/sandbox/oci"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

// layer makes a gzipped layer of entries: "dir/", "file=content" or "link>target".
func layer(t *testing.T, entries ...string) []byte {
	var out bytes.Buffer
	zipped := gzip.NewWriter(&out)
	w := tar.NewWriter(zipped)
	for _, entry := range entries {
		name, content, _ := strings.Cut(entry, "=")
		header := tar.Header{Name: name, Size: int64(len(content))}
		if name, target, isLink := strings.Cut(entry, ">"); isLink {
			header = tar.Header{Name: name, Linkname: target, Typeflag: tar.TypeLink}
		}
		testkit.Must(t, w.WriteHeader(&header))
		_, err := io.WriteString(w, content)
		testkit.Must(t, err)
	}
	testkit.Must(t, w.Close())
	testkit.Must(t, zipped.Close())
	return out.Bytes()
}

// layout has the layers for amd64, behind a nested index, and an empty image for arm64.
func layout(t *testing.T, layers ...[]byte) fstest.MapFS {
	files := fstest.MapFS{oci.Marker: {Data: []byte(`{"imageLayoutVersion":"1.0.0"}`)}}
	add := func(blob []byte, more string) string {
		sum := fmt.Sprintf("%x", sha256.Sum256(blob))
		files["blobs/sha256/"+sum] = &fstest.MapFile{Data: blob}
		return `{"digest":"sha256:` + sum + `"` + more + `}`
	}
	manifest := func(architecture string, layers ...[]byte) string {
		var named []string
		for _, blob := range layers {
			named = append(named, add(blob, ""))
		}
		return add([]byte(`{"layers":[`+strings.Join(named, ",")+`]}`), `,"platform":{"os":"linux","architecture":"`+architecture+`"}`)
	}
	index := add([]byte(`{"manifests":[`+manifest("arm64", layer(t))+","+manifest("amd64", layers...)+`]}`), "")
	files["index.json"] = &fstest.MapFile{Data: []byte(`{"manifests":[` + index + `]}`)}
	return files
}

func TestFlatten(t *testing.T) {
	var flat bytes.Buffer
	testkit.Must(t, oci.Flatten(&flat, layout(t,
		layer(t, "kept=1", "replaced=old", "gone=x", "tree/", "tree/a=x", "opaque/", "opaque/old=x",
			"target=shared", "link>target", "was-dir/", "was-dir/a=x"),
		layer(t, "./replaced=new", ".wh.gone", ".wh.tree", "opaque/new=2", "opaque/.wh..wh..opq",
			".wh.target", "second>kept", "was-dir=file"),
	), "amd64"))
	var got []string
	in := tar.NewReader(&flat)
	for header, err := range archive.Entries(in) {
		testkit.Must(t, err)
		content, err := io.ReadAll(in)
		testkit.Must(t, err)
		got = append(got, header.Name+" "+header.Linkname+string(content))
	}
	want := []string{"kept 1", "second kept", "opaque ", "link shared", "replaced new", "opaque/new 2", "was-dir file"}
	testkit.Equal(t, "entries", got, want)
}

func TestFlattenRefuses(t *testing.T) {
	blob := layer(t, "a=1")
	path := fmt.Sprintf("blobs/sha256/%x", sha256.Sum256(blob))
	damaged, missing := layout(t, blob), layout(t, blob)
	damaged[path].Data = layer(t, "a=2")
	delete(missing, path)
	for complaint, err := range map[string]error{
		"damaged":       oci.Flatten(io.Discard, damaged, "amd64"),
		"lacks a blob":  oci.Flatten(io.Discard, missing, "amd64"),
		"0 images":      oci.Flatten(io.Discard, layout(t, blob), "riscv64"),
		"leads outside": oci.Flatten(io.Discard, layout(t, layer(t, "../a=1")), "amd64"),
		"hard link":     oci.Flatten(io.Discard, layout(t, layer(t, "a>b")), "amd64"),
	} {
		if !strings.Contains(fmt.Sprint(err), complaint) {
			t.Errorf("got %v, want %q", err, complaint)
		}
	}
}

func TestIsArchive(t *testing.T) {
	var saved bytes.Buffer
	w := tar.NewWriter(&saved)
	testkit.Must(t, w.AddFS(layout(t, layer(t, "a=1"))))
	testkit.Must(t, w.Close())
	recognised := []bool{oci.IsArchive(&saved), oci.IsArchive(bytes.NewReader(layer(t, "bin/", oci.Marker)))}
	testkit.Equal(t, "a layout and a root file system", recognised, []bool{true, false})
}
