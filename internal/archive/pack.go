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

	"github.com/agentmesh/agentmesh/contract"
)

// Packer writes folders to an archive, which Close completes.
type Packer struct {
	out *tar.Writer
	// links has the first name of each file that has several.
	links map[[2]uint64]string
}

// NewPacker returns a packer that writes to w.
func NewPacker(w io.Writer) *Packer { return &Packer{tar.NewWriter(w), map[[2]uint64]string{}} }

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

// Add writes what is in a folder under a prefix. Sockets, pipes and devices hold no data, and are left out.
func (p *Packer) Add(folder *os.Root, prefix string) error {
	dir, err := folder.Open(".")
	if err != nil {
		return refuse(prefix, err)
	}
	names, err := dir.Readdirnames(-1)
	if dir.Close(); err != nil {
		return refuse(prefix, err)
	}
	slices.Sort(names)
	for _, name := range names {
		err := p.addEntry(folder, name, path.Join(prefix, name))
		if _, onDisk := errors.AsType[*fs.PathError](err); onDisk && !errors.Is(err, fs.ErrNotExist) {
			return refuse(path.Join(prefix, name), err)
		} else if err != nil && !onDisk {
			return err
		}
	}
	return nil
}

func (p *Packer) addEntry(folder *os.Root, name, as string) error {
	info, err := folder.Lstat(name)
	if err != nil {
		return err
	}
	// PAX keeps times below a second, which make and git go by.
	header := &tar.Header{Name: as, Mode: int64(info.Mode().Perm()), ModTime: info.ModTime(), Format: tar.FormatPAX}
	switch info.Mode().Type() {
	case fs.ModeDir:
		inner, err := folder.OpenRoot(name)
		if err != nil {
			return err
		}
		defer inner.Close()
		header.Typeflag, header.Name = tar.TypeDir, as+"/"
		if err := p.out.WriteHeader(header); err != nil {
			return err
		}
		return p.Add(inner, as)
	case fs.ModeSymlink:
		if header.Linkname, err = folder.Readlink(name); err != nil {
			return err
		}
		header.Typeflag = tar.TypeSymlink
		return p.out.WriteHeader(header)
	case 0:
		return p.addFile(folder, name, header, info)
	}
	return nil
}

func (p *Packer) addFile(folder *os.Root, name string, header *tar.Header, info fs.FileInfo) error {
	file, err := folder.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0) // It may have become a pipe.
	if err != nil {
		return err
	}
	defer file.Close()
	if stat, ok := info.Sys().(*syscall.Stat_t); ok && stat.Nlink > 1 {
		inode := [2]uint64{uint64(stat.Dev), stat.Ino} //nolint:unconvert // Its type differs between systems.
		if header.Linkname = p.links[inode]; header.Linkname != "" {
			header.Typeflag = tar.TypeLink
			return p.out.WriteHeader(header)
		}
		p.links[inode] = header.Name
	}
	header.Typeflag, header.Size = tar.TypeReg, info.Size()
	if err := p.out.WriteHeader(header); err != nil {
		return err
	}
	if _, err = io.CopyN(p.out, file, header.Size); errors.Is(err, io.EOF) {
		return contract.Errorf(contract.FailedPrecondition, "%.256q shrank while it was read; stop what writes to it, and try again", header.Name)
	}
	return err
}

// refuse words a file system's error, without the host's paths.
func refuse(name string, err error) error {
	errno, ok := errors.AsType[syscall.Errno](err)
	switch {
	case !ok:
		return contract.Errorf(contract.InvalidArgument, "%.256q leads outside the folder", name)
	case errno == syscall.ENOSPC || errno == syscall.EDQUOT:
		full := contract.Errorf(contract.ResourceExhausted, "%.256q: %v", name, errno)
		full.Retryable = false
		return full
	}
	return contract.Errorf(contract.FailedPrecondition, "%.256q: %v", name, errno)
}
