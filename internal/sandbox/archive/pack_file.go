package archive

import (
	"archive/tar"
	"io"
	"io/fs"
	"os"
	"syscall"

	"github.com/agentmesh/agentmesh/contract"
)

// fileID identifies a file. An inode's number alone does not, since a deleted file's is used again.
type fileID struct {
	device, inode  uint64
	size, modified int64
}

func (p *packer) addFile(dir *os.Root, name, as string) error {
	file, info, err := openFile(dir, name)
	if err != nil {
		return err
	}
	defer file.Close()
	header := newHeader(tar.TypeReg, as, info.Mode(), info.ModTime())
	if stat := info.Sys().(*syscall.Stat_t); stat.Nlink > 1 {
		//nolint:unconvert // The device's type differs between systems.
		id := fileID{uint64(stat.Dev), stat.Ino, info.Size(), info.ModTime().UnixNano()}
		if first := p.links[id]; first != "" {
			header.Typeflag, header.Linkname = tar.TypeLink, first
			return p.out.WriteHeader(header)
		}
		p.links[id] = as
	}
	header.Size = info.Size()
	if err := p.out.WriteHeader(header); err != nil {
		return err
	}
	copied, err := io.CopyBuffer(p.out, io.NewSectionReader(file, 0, header.Size), p.buffer)
	switch {
	case OfFileSystem(err):
		return refuse(header.Name, err) // With half of its entry written, the file cannot be left out.
	case err == nil && copied < header.Size:
		return errShrank(header.Name)
	}
	return err
}

// openFile opens a regular file. It returns the info of what it opened, which may not be what had the name a moment ago.
func openFile(dir *os.Root, name string) (*os.File, fs.FileInfo, error) {
	file, err := dir.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0) // It may have become a pipe.
	if err != nil {
		return nil, nil, err
	}
	info, err := file.Stat()
	if err == nil && !info.Mode().IsRegular() {
		err = errReplaced
	}
	if err != nil {
		file.Close()
		return nil, nil, err
	}
	return file, info, nil
}

func errShrank(name string) error {
	return contract.Errorf(contract.FailedPrecondition,
		"%.256q shrank while it was read; stop what writes to it, and try again", name)
}
