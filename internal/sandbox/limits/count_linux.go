package limits

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// blockBytes is the unit in which stat counts a file's space.
	blockBytes = 512
	// leastEntryBytes is what an empty file counts for, since it takes an inode.
	leastEntryBytes = 4 << 10
)

// entry is a file, a folder or a link that a walk has found.
type entry struct {
	inode   Inode
	regular bool
	// bytes is the space that it takes, which is not its length.
	bytes int64
	// born is the zero time if the file system does not record it.
	born, changed time.Time
	// dir and name say where it is. The directory is open only during the visit.
	dir  *os.File
	name string
}

// Count returns the space that a sandbox's directories and its deleted files take. It fails if it cannot read all of them.
func Count(ctx context.Context, dirs []string, open OpenFiles) (int64, error) {
	bytes := total(open.Deleted)
	err := walk(ctx, dirs, func(found entry) { bytes += found.bytes })
	return bytes, err
}

// walk visits what lies in some directories, each file once however many names it has. It leaves out the host's
// directories that are mounted below them. Its error is ctx's, or else the first that kept it from reading something.
func walk(ctx context.Context, dirs []string, visit func(entry)) error {
	w := walker{visit: visit, linked: map[Inode]bool{}}
	for _, path := range dirs {
		dir, err := os.Open(path)
		if w.succeeded(err) {
			w.walkDir(ctx, dir)
		}
	}
	return errors.Join(ctx.Err(), w.unread)
}

type walker struct {
	visit func(entry)
	// linked has the files with several names that were visited.
	linked map[Inode]bool
	unread error
}

// succeeded notes an error, unless it says only that an entry has gone meanwhile.
func (w *walker) succeeded(err error) bool {
	if err != nil && w.unread == nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, io.EOF) {
		w.unread = err
	}
	return err == nil
}

// walkDir closes dir. It goes by descriptors, which is quicker than by paths and works at any depth.
func (w *walker) walkDir(ctx context.Context, dir *os.File) {
	const batch = 512
	defer dir.Close()
	for ctx.Err() == nil {
		names, err := dir.Readdirnames(batch)
		if !w.succeeded(err) {
			return
		}
		for _, name := range names {
			w.walkEntry(ctx, dir, name)
		}
	}
}

func (w *walker) walkEntry(ctx context.Context, dir *os.File, name string) {
	var stat unix.Statx_t
	err := unix.Statx(int(dir.Fd()), name, unix.AT_SYMLINK_NOFOLLOW, unix.STATX_BASIC_STATS|unix.STATX_BTIME, &stat)
	if !w.succeeded(err) || stat.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0 {
		return
	}
	kind := stat.Mode & unix.S_IFMT
	found := entry{
		inode: Inode{unix.Mkdev(stat.Dev_major, stat.Dev_minor), stat.Ino}, regular: kind == unix.S_IFREG,
		bytes: max(int64(stat.Blocks)*blockBytes, leastEntryBytes), changed: timeOf(stat.Ctime), dir: dir, name: name,
	}
	if stat.Mask&unix.STATX_BTIME != 0 {
		found.born = timeOf(stat.Btime)
	}
	if kind != unix.S_IFDIR && stat.Nlink > 1 {
		if w.linked[found.inode] {
			return
		}
		w.linked[found.inode] = true
	}
	w.visit(found)
	if kind != unix.S_IFDIR {
		return
	}
	fd, err := unix.Openat(int(dir.Fd()), name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if w.succeeded(err) {
		w.walkDir(ctx, os.NewFile(uintptr(fd), name))
	}
}

func timeOf(stamp unix.StatxTimestamp) time.Time { return time.Unix(stamp.Sec, int64(stamp.Nsec)) }
