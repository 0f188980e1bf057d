// Package atomicfile replaces files so that, whatever interrupts it, a name has
// either its old content or all of the new. A power loss is such an interruption:
// content is synced before it gets its name.
//
// Errors of the file system are of type [*fs.PathError] or [*os.LinkError]. An
// error of the content's reader is returned as it is.
package atomicfile

import (
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"syscall"
	"time"
)

// Attributes are what a file has besides its content.
type Attributes struct {
	// Mode holds the bits of chmod(2). The umask does not apply.
	Mode int
	// ModTime is the time of writing if it is zero.
	ModTime time.Time
	// Owner, unless it is 0, is both the uid and the gid.
	Owner int
}

// Write replaces one file, whose folder must exist, and returns once the change is on the disk.
func Write(folder *os.Root, name string, content io.Reader, attributes Attributes) error {
	draft, err := NewDraft(folder, name, content, attributes)
	if err != nil {
		return err
	}
	defer draft.Close()
	if err := draft.Sync(); err != nil {
		return err
	}
	if err := draft.Commit(); err != nil {
		return err
	}
	return SyncDir(folder, path.Dir(name))
}

// Draft is a whole file that does not have its name yet. It lets a caller sync many files at once.
type Draft struct {
	folder *os.Root
	name   string
	file   *os.File
	// temporary is the draft's own name. It is empty if the file system can keep
	// a file without one, which then leaves nothing behind if the process is killed.
	temporary string
}

// NewDraft writes the content beside name, with holes for its blocks of zeros. The caller must close the draft.
func NewDraft(folder *os.Root, name string, content io.Reader, attributes Attributes) (*Draft, error) {
	d := &Draft{folder: folder, name: name}
	var err error
	d.file, err = openUnnamed(folder, path.Dir(name))
	if errors.Is(err, errors.ErrUnsupported) {
		d.temporary = temporaryName(name)
		d.file, err = folder.OpenFile(d.temporary, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	}
	if err != nil {
		return nil, err
	}
	if err := d.fill(content, attributes); err != nil {
		d.Close()
		return nil, err
	}
	return d, nil
}

func (d *Draft) fill(content io.Reader, attributes Attributes) error {
	if _, err := CopySparse(d.file, content, nil); err != nil {
		return err
	}
	if attributes.Owner != 0 {
		if err := d.file.Chown(attributes.Owner, attributes.Owner); err != nil {
			return err
		}
	}
	if err := syscall.Fchmod(int(d.file.Fd()), uint32(attributes.Mode)); err != nil {
		return &fs.PathError{Op: "chmod", Path: d.name, Err: err}
	}
	if d.temporary == "" {
		return os.Chtimes(descriptorPath(d.file), attributes.ModTime, attributes.ModTime)
	}
	return d.folder.Chtimes(d.temporary, attributes.ModTime, attributes.ModTime)
}

// Sync puts the content on the disk. Several drafts may be synced concurrently.
func (d *Draft) Sync() error { return d.file.Sync() }

// Commit gives a synced draft its name. That lasts through a power loss once its folder is synced too.
func (d *Draft) Commit() error {
	if d.temporary == "" {
		return Place(d.folder, d.name, func(name string) error { return linkUnnamed(d.file, d.folder, name) })
	}
	if err := d.folder.Rename(d.temporary, d.name); err != nil {
		return err
	}
	d.temporary = ""
	return nil
}

// Close releases the draft, and deletes it unless it was committed.
func (d *Draft) Close() {
	d.file.Close()
	if d.temporary != "" {
		_ = d.folder.Remove(d.temporary) // The caller is already reporting why the draft was given up.
	}
}

// Place makes a link at name, in place of any file that is there.
// The function link must fail with [fs.ErrExist] if the name that it is given is taken.
func Place(folder *os.Root, name string, link func(name string) error) error {
	if err := link(name); !errors.Is(err, fs.ErrExist) {
		return err
	}
	temporary := temporaryName(name)
	defer folder.Remove(temporary) //nolint:errcheck // It is gone once it has been renamed.
	if err := link(temporary); err != nil {
		return err
	}
	return folder.Rename(temporary, name)
}

func temporaryName(beside string) string {
	return path.Join(path.Dir(beside), ".agentmesh-"+rand.Text())
}

// MkdirAll is [os.Root.MkdirAll], but returns only once the new folders are on the disk.
func MkdirAll(folder *os.Root, dir string, mode fs.FileMode) error {
	if _, err := folder.Stat(dir); !errors.Is(err, fs.ErrNotExist) || dir == "." {
		return err
	}
	if err := MkdirAll(folder, path.Dir(dir), mode); err != nil {
		return err
	}
	if err := folder.Mkdir(dir, mode); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return SyncDir(folder, path.Dir(dir))
}

// OpenFolder opens a folder of the host. It makes the folder and its parents, durably, if they are missing.
func OpenFolder(dir string) (*os.Root, error) {
	folder, err := os.OpenRoot(dir + "/.")
	if !errors.Is(err, fs.ErrNotExist) || path.Dir(path.Clean(dir)) == path.Clean(dir) {
		return folder, err
	}
	dir = path.Clean(dir)
	parent, err := OpenFolder(path.Dir(dir))
	if err != nil {
		return nil, err
	}
	defer parent.Close()
	if err := MkdirAll(parent, path.Base(dir), 0o755); err != nil {
		return nil, err
	}
	return parent.OpenRoot(path.Base(dir))
}

// SyncDir puts the names in a folder on the disk.
func SyncDir(folder *os.Root, dir string) error {
	file, err := OpenDir(folder, dir)
	if err != nil {
		return err
	}
	defer file.Close()
	return SyncOpenDir(file)
}

// OpenDir opens a folder. It does not block if a named pipe has taken the folder's place.
func OpenDir(folder *os.Root, dir string) (*os.File, error) { return folder.Open(dir + "/.") }

// SyncOpenDir is [SyncDir] for a folder that is open.
func SyncOpenDir(dir *os.File) error {
	// Network and user-space file systems that cannot sync a folder say so with these two errors.
	if err := dir.Sync(); !errors.Is(err, syscall.EINVAL) && !errors.Is(err, errors.ErrUnsupported) {
		return err
	}
	return nil
}

// SyncPath puts a file's content, or the names in a folder, on the disk.
func SyncPath(name string) error {
	file, err := os.Open(name)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	if info.IsDir() {
		return SyncOpenDir(file)
	}
	return file.Sync()
}

// IsDiskFull reports whether a write failed for lack of space or quota.
func IsDiskFull(err error) bool {
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)
}
