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

// Packer writes folders to an archive, which Close completes. It leaves out what vanishes meanwhile, and
// sockets, pipes and devices, which hold no data. A file that grows is packed at the size that it had first.
type Packer struct {
	// Insist packs what is otherwise refused: an entry whose mode denies its owner access, and a file that shrinks.
	Insist bool
	// SkipShared leaves out each folder that is a read-only mount, as the host's folders are in a sandbox.
	SkipShared bool

	out *tar.Writer
	// links has the first name of each file that has several.
	links map[fileID]string
	// buffer holds one small file.
	buffer []byte
}

// NewPacker returns a packer that writes to w.
func NewPacker(w io.Writer) *Packer {
	return &Packer{out: tar.NewWriter(w), links: map[fileID]string{}}
}

// Close ends the archive.
func (p *Packer) Close() error { return p.out.Close() }

// Pack writes a whole archive of what is in a folder.
func Pack(w io.Writer, folder *os.Root) error {
	p := NewPacker(w)
	if err := p.Add(folder, ""); err != nil {
		return err
	}
	return p.Close()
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

// Add writes what is in a folder under a prefix.
func (p *Packer) Add(folder *os.Root, prefix string) error {
	dir, err := p.openDir(func() (*os.Root, error) { return folder.OpenRoot(".") }, folder, ".")
	if err != nil {
		return refuse(prefix, err)
	}
	defer dir.close()
	return p.addEntries(dir, prefix)
}

// AddPath is Add for a folder that is not open, and that its own mode may keep from being opened.
func (p *Packer) AddPath(name, prefix string) error {
	clear(p.links) // The folders may be unpacked on different mounts, which no hard link can cross.
	dir, err := p.openDir(func() (*os.Root, error) { return os.OpenRoot(name) }, hostPaths{}, name)
	if err != nil {
		return refuse(prefix, err)
	}
	defer dir.close()
	return p.addEntries(dir, prefix)
}

func (p *Packer) addEntries(dir *sourceDir, prefix string) error {
	names, err := dir.file.Readdirnames(-1)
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

func (p *Packer) addEntry(dir *sourceDir, name, as string) error {
	info, err := dir.lstat(name)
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
		if now, statErr := dir.lstat(name); statErr != nil || now.Mode() != info.Mode() || !os.SameFile(info, now) {
			return errReplaced
		}
	}
	return err
}

func (p *Packer) addDir(parent *sourceDir, name string, header *tar.Header) error {
	var dir *sourceDir
	err := parent.search(func() (err error) {
		// The dot keeps a named pipe from being opened.
		dir, err = p.openDirLocked(func() (*os.Root, error) { return parent.root.OpenRoot(name + "/.") }, parent.root, name)
		return err
	})
	if dir != nil {
		defer dir.close()
	}
	if err != nil || (p.SkipShared && isReadOnlyMount(dir.file)) {
		return err
	}
	if err := p.out.WriteHeader(header); err != nil {
		return err
	}
	return p.addEntries(dir, header.Name)
}

func (p *Packer) addSymlink(dir *sourceDir, name string, header *tar.Header) error {
	err := dir.search(func() (err error) {
		header.Linkname, err = dir.root.Readlink(name)
		return err
	})
	if err != nil {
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
