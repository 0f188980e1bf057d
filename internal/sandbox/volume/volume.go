// Package volume reads and changes a sandbox's workspace and home from the host's side, whether the sandbox runs or not.
// It carries out the file operations of [providers.Volume].
//
// The sandbox's processes may change the folders meanwhile, and may be hostile. So every system call takes one name in
// a folder that is already open, and follows no link. That also makes it work on paths that are too long for the kernel.
package volume

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/util/atomicfile"
	"github.com/agentmesh/agentmesh/providers"
)

// Volume is the files of one sandbox. Only Dir is required. Any number of processes may use one at once.
type Volume struct {
	// Dir holds the folders "workspace" and "home". The volume keeps a folder of its own there, so the sandbox
	// must not be able to write to Dir. If Dir does not exist, the error is [providers.ErrNotFound].
	Dir string
	// Workspace is the absolute path under which the sandbox sees its workspace.
	Workspace string
	// Owner, if set, is the uid and gid of everything that is created.
	Owner int
	// Disk is how the error for a full disk names the disk.
	Disk string
	// MountPoints are folders that are never removed, nor are the folders above them. That would undo the sandbox's mounts there.
	MountPoints []string
	// Pause, if set, stops the sandbox's processes until the hold is closed, the limit passes or this process dies.
	Pause func(ctx context.Context, limit time.Duration) (hold io.Closer, _ error)
	// Admit, if set, is called when changes are staged, and may refuse them. The hold is closed once they are applied.
	Admit func(ctx context.Context) (hold io.Closer, _ error)
}

var topFolders = []string{providers.WorkspaceFolder, providers.HomeFolder}

// open opens the volume's directory, which is the parent of the two folders.
func (v Volume) open() (folder, error) {
	fd, err := openAt(unix.AT_FDCWD, v.Dir, unix.O_RDONLY|unix.O_DIRECTORY, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return folder{}, providers.ErrNotFound
	}
	if err != nil {
		return folder{}, &fs.PathError{Op: "open", Path: v.Dir, Err: err}
	}
	return folder{fd: fd, scratch: scratchOf(v.Dir)}, nil
}

// explain turns the error of a system call about an entry into a refusal that names none of the host's paths.
func (v Volume) explain(path string, err error) error {
	errno, ok := errors.AsType[syscall.Errno](err)
	switch {
	case !ok:
		return err
	case atomicfile.IsDiskFull(errno):
		return contract.DiskFull(cmp.Or(v.Disk, "the sandbox's disk"))
	}
	return contract.Errorf(contract.FailedPrecondition, "%.256q: %v", path, errno)
}

// checkPath refuses a path that is not clean, or that is neither one of the two folders nor below one.
func checkPath(path string) error {
	top, _, _ := strings.Cut(path, "/")
	valid := top == providers.WorkspaceFolder || top == providers.HomeFolder
	for name := range strings.SplitSeq(path, "/") {
		valid = valid && name != "" && name != "." && name != ".."
	}
	if !valid || strings.ContainsRune(path, 0) {
		return contract.Errorf(contract.InvalidArgument, "%.256q is not a path in the workspace or the home", path)
	}
	return nil
}

// split returns a path's folder, which is "" for the two at the top, and its last name.
func split(path string) (parent, name string) {
	slash := strings.LastIndexByte(path, '/')
	return path[:max(slash, 0)], path[slash+1:]
}

// isGone reports whether an error says that an entry has vanished, or has become one of another type.
func isGone(err error) bool {
	return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP) || errors.Is(err, errOtherType)
}

var errOtherType = fmt.Errorf("the entry is of another type: %w", unix.EINVAL)

func openAt(dir int, name string, flags int, mode uint32) (int, error) {
	for {
		fd, err := unix.Openat(dir, name, flags|unix.O_CLOEXEC, mode)
		if !errors.Is(err, unix.EINTR) {
			return fd, err
		}
	}
}

// describe converts a status. It reports false for a socket, a pipe or a device.
func describe(path string, stat *unix.Stat_t) (providers.File, bool) {
	file := providers.File{
		Path: path, Mode: fs.FileMode(stat.Mode) & fs.ModePerm, Inode: stat.Ino, Links: int(stat.Nlink),
		ModTime: time.Unix(stat.Mtim.Unix()), ChangeTime: time.Unix(stat.Ctim.Unix()),
	}
	if stat.Mode&unix.S_ISVTX != 0 {
		file.Mode |= fs.ModeSticky
	}
	switch stat.Mode & unix.S_IFMT {
	case unix.S_IFREG:
		file.Size = stat.Size
	case unix.S_IFDIR:
		file.Mode |= fs.ModeDir
	case unix.S_IFLNK:
		file.Mode |= fs.ModeSymlink
	default:
		return providers.File{}, false
	}
	return file, true
}

// chmodBits returns a mode as chmod(2) takes it. Nothing gets a set-id bit.
func chmodBits(mode fs.FileMode) uint32 {
	if mode&os.ModeSticky != 0 {
		return uint32(mode.Perm()) | unix.S_ISVTX
	}
	return uint32(mode.Perm())
}
