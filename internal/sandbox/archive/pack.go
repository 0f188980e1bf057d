// Package archive packs and unpacks folders as tar. Every path goes through an
// os.Root, so neither a link nor an entry's name can lead outside the folder.
package archive

import (
	"archive/tar"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"syscall"
	"time"
)

// maxReadAttempts is how many times an entry that keeps changing is read.
const maxReadAttempts = 4

// errReplaced says that a name has come to stand for another kind of entry since it was examined.
var errReplaced = errors.New("the entry was replaced")

// packer writes a folder to an archive.
type packer struct {
	out *tar.Writer
	// links has the first name of each file that has several.
	links  map[fileID]string
	buffer []byte
}

// Pack writes a whole archive of what is in a folder. It leaves out what vanishes meanwhile, and sockets, pipes and devices,
// which hold no data. A file that grows is packed at the size that it had first, and one that shrinks is refused.
func Pack(w io.Writer, folder *os.Root) error {
	p := &packer{out: tar.NewWriter(w), links: map[fileID]string{}, buffer: make([]byte, 256<<10)}
	dir, err := folder.Open(".")
	if err != nil {
		return refuse("", err)
	}
	defer dir.Close()
	if err := p.addEntries(folder, dir, ""); err != nil {
		return err
	}
	return p.out.Close()
}

// Top writes the start of an archive: the entry ".", which has the mode and time of the folder itself.
// The entries of a whole archive may follow it.
func Top(w io.Writer, mode fs.FileMode, modified time.Time) error {
	out := tar.NewWriter(w)
	if err := out.WriteHeader(dirHeader(".", mode, modified)); err != nil {
		return err
	}
	return out.Flush()
}

// addEntries takes one folder twice: as a root, and open for listing.
func (p *packer) addEntries(dir *os.Root, listing *os.File, prefix string) error {
	names, err := listing.Readdirnames(-1)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return refuse(prefix, err)
	}
	slices.Sort(names)
	for _, name := range names {
		as := path.Join(prefix, name)
		err := errReplaced
		for try := 1; try <= maxReadAttempts && errors.Is(err, errReplaced); try++ {
			err = p.addEntry(dir, name, as)
		}
		switch {
		case err == nil || errors.Is(err, errReplaced): // An entry that keeps being replaced counts as vanished.
		case !OfFileSystem(err):
			return err
		case !errors.Is(err, fs.ErrNotExist):
			return refuse(as, err)
		}
	}
	return nil
}

func (p *packer) addEntry(dir *os.Root, name, as string) error {
	info, err := dir.Lstat(name)
	if err != nil {
		return err
	}
	switch info.Mode().Type() {
	case fs.ModeDir:
		err = p.addDir(dir, name, dirHeader(as, info.Mode(), info.ModTime()))
	case fs.ModeSymlink:
		err = p.addSymlink(dir, name, newHeader(tar.TypeSymlink, as, info.Mode(), info.ModTime()))
	case 0:
		err = p.addFile(dir, name, as)
	}
	if errors.Is(err, syscall.ENOTDIR) || errors.Is(err, syscall.EINVAL) {
		return errReplaced // The folder or link has become another kind of entry.
	}
	if OfFileSystem(err) {
		if now, statErr := dir.Lstat(name); statErr != nil || now.Mode() != info.Mode() || !os.SameFile(info, now) {
			return errReplaced
		}
	}
	return err
}

func (p *packer) addDir(parent *os.Root, name string, header *tar.Header) error {
	dir, err := parent.OpenRoot(name + "/.") // The dot keeps a named pipe from being opened.
	if err != nil {
		return err
	}
	defer dir.Close()
	listing, err := dir.Open(".")
	if err != nil {
		return err
	}
	defer listing.Close()
	if err := p.out.WriteHeader(header); err != nil {
		return err
	}
	return p.addEntries(dir, listing, header.Name)
}

func (p *packer) addSymlink(dir *os.Root, name string, header *tar.Header) (err error) {
	if header.Linkname, err = dir.Readlink(name); err != nil {
		return err
	}
	return p.out.WriteHeader(header)
}

func newHeader(kind byte, name string, mode fs.FileMode, modified time.Time) *tar.Header {
	// PAX keeps times below a second, which make and git go by.
	return &tar.Header{Typeflag: kind, Name: name, Mode: int64(mode.Perm()), ModTime: modified, Format: tar.FormatPAX}
}

func dirHeader(name string, mode fs.FileMode, modified time.Time) *tar.Header {
	header := newHeader(tar.TypeDir, name+"/", mode, modified)
	if mode&fs.ModeSticky != 0 {
		header.Mode |= syscall.S_ISVTX
	}
	return header
}
