package archive

import (
	"errors"
	"io/fs"
	"os"
	"sync"
)

// A packer has no privileges, so it reads an entry of mode 000 as its owner would: it changes the mode, and changes
// it back. The change lasts for one look-up or open, and never across a write to the archive, whose reader may stall.
//
// modeMu is held during such a change and during every look-up, so that no packer records a mode that another has set.
var modeMu sync.Mutex

// readBits let the owner read a file, and list and search a folder.
const readBits fs.FileMode = 0o500

// sourceDir is a folder that is being packed.
type sourceDir struct {
	root *os.Root
	file *os.File
	// unreadable says that the folder's mode denies its owner access.
	unreadable bool
}

// modeChanger is an [*os.Root], or [hostPaths].
type modeChanger interface {
	Lstat(name string) (fs.FileInfo, error)
	Chmod(name string, mode fs.FileMode) error
}

type hostPaths struct{}

func (hostPaths) Lstat(name string) (fs.FileInfo, error)    { return os.Lstat(name) }
func (hostPaths) Chmod(name string, mode fs.FileMode) error { return os.Chmod(name, mode) }

// withOwnerAccess calls use while an entry's owner may read it. The caller holds modeMu.
func withOwnerAccess(parent modeChanger, name string, use func() error) error {
	info, err := parent.Lstat(name)
	if err != nil {
		return err
	}
	if info.Mode().Type() == fs.ModeSymlink {
		return errReplaced
	}
	if err := parent.Chmod(name, info.Mode()|readBits); err != nil {
		return err
	}
	err = use()
	return errors.Join(err, parent.Chmod(name, info.Mode()))
}

// openDir opens the folder that has a name in parent, by calling open.
func (p *Packer) openDir(open func() (*os.Root, error), parent modeChanger, name string) (*sourceDir, error) {
	modeMu.Lock()
	defer modeMu.Unlock()
	return p.openDirLocked(open, parent, name)
}

func (p *Packer) openDirLocked(open func() (*os.Root, error), parent modeChanger, name string) (*sourceDir, error) {
	dir := &sourceDir{}
	fill := func() (err error) {
		dir.root, err = open()
		if err != nil {
			return err
		}
		dir.file, err = dir.root.Open(".")
		return err
	}
	err := fill()
	if p.Insist && errors.Is(err, fs.ErrPermission) {
		dir.close()
		dir.unreadable = true
		err = withOwnerAccess(parent, name, fill)
	}
	if err != nil {
		dir.close()
		return nil, err
	}
	return dir, nil
}

// search calls use, which looks up a name in the folder, with modeMu held.
func (d *sourceDir) search(use func() error) error {
	modeMu.Lock()
	defer modeMu.Unlock()
	if !d.unreadable {
		return use()
	}
	info, err := d.file.Stat()
	if err != nil {
		return err
	}
	if err := d.file.Chmod(info.Mode() | readBits); err != nil {
		return err
	}
	err = use()
	return errors.Join(err, d.file.Chmod(info.Mode()))
}

func (d *sourceDir) lstat(name string) (info fs.FileInfo, _ error) {
	err := d.search(func() (err error) {
		info, err = d.root.Lstat(name)
		return err
	})
	return info, err
}

func (d *sourceDir) close() {
	if d.root != nil {
		d.root.Close()
	}
	if d.file != nil {
		d.file.Close()
	}
}
