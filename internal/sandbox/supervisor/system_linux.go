package supervisor

import (
	"errors"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// harden keeps the sandbox's processes, which share the supervisor's uid, out
// of its memory and descriptors, and makes it the parent of their orphans.
func harden() error {
	return errors.Join(unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0), unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0))
}

// executable returns a path to this program that still works if its file was replaced, or its directory cannot be searched.
func executable() (string, error) { return "/proc/self/exe", nil }

// anonymousFile returns a file in dir's file system that never had a name, where that can be done.
func anonymousFile(dir string) (*os.File, error) {
	if file, err := os.OpenFile(dir, os.O_RDWR|unix.O_TMPFILE, 0o600); err == nil {
		return file, nil
	}
	return unlinkedFile(dir)
}

// memoryFile returns a file that stays off the disk, or else one in dir's file system.
func memoryFile(dir string) (*os.File, error) {
	if fd, err := unix.MemfdCreate("script", unix.MFD_CLOEXEC); err == nil {
		return os.NewFile(uintptr(fd), "script"), nil
	}
	return anonymousFile(dir)
}

// withShortPath calls use with a short path to dir.
func withShortPath(dir string, use func(short string) error) error {
	handle, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer handle.Close()
	return use("/proc/self/fd/" + strconv.Itoa(int(handle.Fd())))
}
