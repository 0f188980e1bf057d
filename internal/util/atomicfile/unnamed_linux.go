package atomicfile

import (
	"io/fs"
	"os"
	"path"
	"strconv"

	"golang.org/x/sys/unix"
)

// openUnnamed creates a file in dir that has no name. The error is [errors.ErrUnsupported] if the file system cannot.
func openUnnamed(folder *os.Root, dir string) (*os.File, error) {
	return folder.OpenFile(dir+"/.", os.O_WRONLY|unix.O_TMPFILE, 0o600)
}

func linkUnnamed(file *os.File, folder *os.Root, name string) error {
	dir, err := OpenDir(folder, path.Dir(name))
	if err != nil {
		return err
	}
	defer dir.Close()
	if err := unix.Linkat(unix.AT_FDCWD, descriptorPath(file), int(dir.Fd()), path.Base(name), unix.AT_SYMLINK_FOLLOW); err != nil {
		return &fs.PathError{Op: "link", Path: name, Err: err}
	}
	return nil
}

func descriptorPath(file *os.File) string { return "/proc/self/fd/" + strconv.Itoa(int(file.Fd())) }
