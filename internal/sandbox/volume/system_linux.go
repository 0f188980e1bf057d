package volume

import (
	"strconv"

	"golang.org/x/sys/unix"
)

// pinned is an entry that is held without being open, so that a link cannot take its place.
type pinned struct{ openEntry }

func pin(dir int, name string) (pinned, error) {
	fd, err := openAt(dir, name, unix.O_PATH|unix.O_NOFOLLOW, 0)
	return pinned{openEntry(fd)}, err
}

// chmod goes through /proc, because only Linux 6.6 and later have a call for such a descriptor.
func (p pinned) chmod(mode uint32) error {
	return unix.Chmod("/proc/self/fd/"+strconv.Itoa(int(p.openEntry)), mode)
}

func (p pinned) close() { unix.Close(int(p.openEntry)) }

// canSyncAll says that syncAll works.
const canSyncAll = true

// syncAll puts everything on the disk that was written to the file system of an open entry.
func syncAll(fd int) error { return unix.Syncfs(fd) }
