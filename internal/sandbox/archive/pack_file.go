package archive

import (
	"archive/tar"
	"errors"
	"io"
	"io/fs"
	"os"
	"syscall"

	"github.com/agentmesh/agentmesh/contract"
)

// smallFile is the size up to which a file is read before its header is written, so that the two always agree.
const smallFile = 256 << 10

// fileID identifies a file. An inode's number alone does not, since a deleted file's is used again.
type fileID struct {
	device, inode  uint64
	size, modified int64
}

func (p *Packer) addFile(dir *sourceDir, name, as string) error {
	file, info, err := p.openFile(dir, name)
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
	// A header cannot be changed once it is written. If the file shrinks below its header's size,
	// the entry is padded, and a later entry of the same name replaces it.
	for try := 1; try < maxReadAttempts && info.Size() > smallFile; try++ {
		header.Size = info.Size()
		if whole, err := p.addLargeFile(file, header); whole || err != nil {
			return err
		}
		info, err = file.Stat()
		if err != nil {
			return err
		}
		header.ModTime = info.ModTime()
	}
	return p.addSmallFile(file, header, min(info.Size(), smallFile))
}

// addLargeFile streams a file into an entry, and reports whether the file had all the bytes that the header promises.
func (p *Packer) addLargeFile(file *os.File, header *tar.Header) (whole bool, _ error) {
	if err := p.out.WriteHeader(header); err != nil {
		return false, err
	}
	copied, err := io.Copy(p.out, io.NewSectionReader(file, 0, header.Size))
	switch {
	case OfFileSystem(err):
		return false, refuse(header.Name, err) // With half of its entry written, the file cannot be left out.
	case err != nil:
		return false, err
	case copied == header.Size:
		return true, nil
	case !p.Insist:
		return false, errShrank(header.Name)
	}
	_, err = io.CopyN(p.out, zeros{}, header.Size-copied)
	return false, err
}

func (p *Packer) addSmallFile(file *os.File, header *tar.Header, size int64) error {
	if p.buffer == nil {
		p.buffer = make([]byte, smallFile)
	}
	n, err := file.ReadAt(p.buffer[:size], 0)
	if err != nil && !errors.Is(err, io.EOF) {
		return refuse(header.Name, err)
	}
	header.Size = int64(n)
	if header.Size < size && !p.Insist {
		return errShrank(header.Name)
	}
	if err := p.out.WriteHeader(header); err != nil {
		return err
	}
	_, err = p.out.Write(p.buffer[:n])
	return err
}

// openFile opens a regular file. It returns the info of what it opened, which may not be what had the name a moment ago.
func (p *Packer) openFile(dir *sourceDir, name string) (file *os.File, info fs.FileInfo, _ error) {
	open := func() (err error) {
		file, err = dir.root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0) // It may have become a pipe.
		return err
	}
	err := dir.search(func() error {
		err := open()
		if p.Insist && errors.Is(err, fs.ErrPermission) {
			err = withOwnerAccess(dir.root, name, open)
		}
		if err != nil {
			return err
		}
		info, err = file.Stat()
		if err == nil && !info.Mode().IsRegular() {
			return errReplaced
		}
		return err
	})
	if err != nil && file != nil {
		file.Close()
	}
	return file, info, err
}

func errShrank(name string) error {
	return contract.Errorf(contract.FailedPrecondition,
		"%.256q shrank while it was read; stop what writes to it, and try again", name)
}

type zeros struct{}

func (zeros) Read(into []byte) (int, error) {
	clear(into)
	return len(into), nil
}
