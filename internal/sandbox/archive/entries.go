package archive

import (
	"archive/tar"
	"errors"
	"io"
	"iter"
	"path"
	"path/filepath"
	"strings"

	"github.com/agentmesh/agentmesh/contract"
)

// Name returns an entry's name as a clean relative path, or a refusal if it climbs out. As in tar, a leading slash is dropped.
func Name(entry string) (string, error) {
	name := path.Clean(strings.TrimLeft(entry, "/"))
	if !filepath.IsLocal(name) {
		return "", contract.Errorf(contract.InvalidArgument, "the archive's entry %.256q leads outside the folder", entry)
	}
	return name, nil
}

// Entries yields an archive's entries, each with its name made clean. An error is its last item.
func Entries(in *tar.Reader) iter.Seq2[*tar.Header, error] {
	return func(yield func(*tar.Header, error) bool) {
		for {
			header, err := next(in)
			if errors.Is(err, io.EOF) {
				return
			}
			if !yield(header, Malformed(err)) || err != nil {
				return
			}
		}
	}
}

// next returns the next entry that is not a global header, with its names checked and made clean.
func next(in *tar.Reader) (*tar.Header, error) {
	header, err := in.Next()
	for err == nil && header.Typeflag == tar.TypeXGlobalHeader {
		header, err = in.Next()
	}
	if err != nil {
		return header, err
	}
	header.Name, err = Name(header.Name)
	if err == nil && header.Typeflag == tar.TypeLink {
		header.Linkname, err = Name(header.Linkname)
	}
	return header, err
}

// Check reads all of a stream, and refuses an archive that [Unpack] would refuse in any folder.
func Check(r io.Reader) error {
	for header, err := range Entries(tar.NewReader(r)) {
		if err != nil {
			return err
		}
		if IsSpecial(header) {
			return RefuseSpecial(header.Name)
		}
	}
	_, err := io.Copy(io.Discard, r)
	return err
}

// IsSpecial reports whether an entry is a device or a pipe.
func IsSpecial(header *tar.Header) bool {
	return header.Typeflag == tar.TypeChar || header.Typeflag == tar.TypeBlock || header.Typeflag == tar.TypeFifo
}
