package archive

import (
	"os"

	"golang.org/x/sys/unix"
)

// isReadOnlyMount reports whether a read-only mount begins at an open folder.
func isReadOnlyMount(dir *os.File) bool {
	var stat unix.Statx_t
	if unix.Statx(int(dir.Fd()), "", unix.AT_EMPTY_PATH, 0, &stat) != nil || stat.Attributes&unix.STATX_ATTR_MOUNT_ROOT == 0 {
		return false
	}
	var mount unix.Statfs_t
	return unix.Fstatfs(int(dir.Fd()), &mount) == nil && mount.Flags&unix.ST_RDONLY != 0
}
