package limits

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// releaseUnwritten frees a file's blocks that were never written. It leaves alone a file that anybody has open.
func releaseUnwritten(dir *os.File, name string) {
	fd, err := unix.Openat(int(dir.Fd()), name, unix.O_WRONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return
	}
	defer unix.Close(fd)
	// The lease is refused if the file is open or mapped elsewhere, and holds back whoever opens it meanwhile.
	// Without it, a write could land in a hole between the search and the punch, and be lost.
	if _, err := unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, unix.F_WRLCK); err != nil {
		return
	}
	// A child that is being started may have a copy of the descriptor, which would keep the lease after the close.
	defer unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, unix.F_UNLCK) //nolint:errcheck // It is held, so it can be given up.
	var stat unix.Stat_t
	if unix.Fstat(fd, &stat) != nil {
		return
	}
	// The content stays the same, and so must the time by which make and git would take it for changed.
	times := []unix.Timespec{stat.Atim, stat.Mtim}
	defer unix.UtimesNanoAt(int(dir.Fd()), name, times, unix.AT_SYMLINK_NOFOLLOW) //nolint:errcheck // It may be gone.
	// This frees what is reserved past the end, where the file system can.
	_ = unix.Ftruncate(fd, stat.Size)
	for at := int64(0); at < stat.Size; {
		hole, err := unix.Seek(fd, at, unix.SEEK_HOLE)
		if err != nil || hole >= stat.Size {
			return
		}
		at, err = unix.Seek(fd, hole, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) { // No data follows.
			at, err = stat.Size, nil
		}
		if err != nil || unix.Fallocate(fd, unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, hole, at-hole) != nil {
			return
		}
	}
}
