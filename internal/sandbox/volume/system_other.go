//go:build !linux

package volume

import (
	"errors"

	"golang.org/x/sys/unix"
)

// pinned is a name in an open folder. These systems can change a mode by name without following a link.
type pinned struct {
	dir  int
	name string
}

func pin(dir int, name string) (pinned, error) { return pinned{dir, name}, nil }

func (p pinned) stat() (stat unix.Stat_t, _ error) {
	err := unix.Fstatat(p.dir, p.name, &stat, unix.AT_SYMLINK_NOFOLLOW)
	return stat, err
}

func (p pinned) chmod(mode uint32) error {
	return unix.Fchmodat(p.dir, p.name, mode, unix.AT_SYMLINK_NOFOLLOW)
}

func (pinned) close() {}

// Only Linux can wait for one file system to be synced.
const canSyncAll = false

func syncAll(int) error { return errors.ErrUnsupported }
