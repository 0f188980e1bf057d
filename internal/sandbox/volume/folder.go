package volume

import (
	"errors"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/providers"
)

// folder is an open folder. Its methods follow no link, and are not hindered by modes.
type folder struct {
	fd int
	// path is "" for the volume's directory.
	path    string
	scratch scratch
}

func (f folder) close() { unix.Close(f.fd) }

func (f folder) pathOf(name string) string {
	if f.path == "" {
		return name
	}
	return f.path + "/" + name
}

// open opens an entry for reading. It does not block if that is a named pipe. The error for a socket is one that [isGone] knows.
func (f folder) open(name string, flags int) (fd int, _ error) {
	err := f.insistOn(name, func() (err error) {
		fd, err = openAt(f.fd, name, flags|unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_NOCTTY, 0)
		return err
	})
	if errors.Is(err, unix.ENXIO) || errors.Is(err, unix.EOPNOTSUPP) {
		return -1, errOtherType
	}
	return fd, err
}

func (f folder) openFolder(name string) (folder, error) {
	fd, err := f.open(name, unix.O_DIRECTORY)
	return folder{fd, f.pathOf(name), f.scratch}, err
}

// openFile opens a regular file. The error for any other entry is one that [isGone] knows.
func (f folder) openFile(name string) (fd int, stat unix.Stat_t, _ error) {
	fd, err := f.open(name, 0)
	if err != nil {
		return -1, stat, err
	}
	stat, err = statOpen(fd)
	if err == nil && stat.Mode&unix.S_IFMT != unix.S_IFREG {
		err = errOtherType
	}
	if err != nil {
		unix.Close(fd)
		return -1, stat, err
	}
	return fd, stat, nil
}

// names returns the names of the folder's entries, in order. It refuses a folder that has more than limit.
func (f folder) names(buffer []byte, limit int) (names []string, _ error) {
	if _, err := unix.Seek(f.fd, 0, unix.SEEK_SET); err != nil {
		return nil, err
	}
	for {
		var n int
		err := f.insist(readBits, func() (err error) { // macOS opens the folder again.
			n, err = unix.ReadDirent(f.fd, buffer)
			return err
		})
		if err != nil {
			return nil, err
		}
		if n == 0 {
			slices.Sort(names)
			return slices.Compact(names), nil // A name that is removed and made again can be listed twice.
		}
		_, _, names = unix.ParseDirent(buffer[:n], -1, names)
		if len(names) > limit {
			return nil, contract.Errorf(contract.TooLarge, "a folder has more than %d entries; spread or delete some, with env.exec", limit)
		}
	}
}

// These bound the memory that a sandbox can make the worker spend on one folder. No snapshot holds more than the second.
const (
	maxListed  = 250_000
	maxScanned = 1_000_000
)

// namesBuffer is the size of a buffer for [folder.names].
const namesBuffer = 32 << 10

// stat returns an entry's status, without any trace of a mode that this process has changed for a moment.
func (f folder) stat(name string) (stat unix.Stat_t, _ error) {
	look := func() error {
		err := unix.Fstatat(f.fd, name, &stat, unix.AT_SYMLINK_NOFOLLOW)
		loans.conceal(&stat)
		return err
	}
	loans.mu.RLock()
	err := look()
	loans.mu.RUnlock()
	if errors.Is(err, unix.EACCES) {
		err = f.withAccess(readBits, "", look)
	}
	return stat, err
}

// statOpen is [folder.stat] for an entry that is open.
func statOpen(fd int) (stat unix.Stat_t, _ error) {
	loans.mu.RLock()
	defer loans.mu.RUnlock()
	err := unix.Fstat(fd, &stat)
	loans.conceal(&stat)
	return stat, err
}

// describe returns an entry. The error for a socket, a pipe or a device is one that [isGone] knows.
func (f folder) describe(name string) (providers.File, error) {
	stat, err := f.stat(name)
	if err != nil {
		return providers.File{}, err
	}
	file, ok := describe(f.pathOf(name), &stat)
	if !ok {
		return file, errOtherType
	}
	if stat.Mode&unix.S_IFMT == unix.S_IFLNK {
		file.Target, err = f.readLink(name)
	}
	return file, err
}

func (f folder) readLink(name string) (target string, _ error) {
	err := f.insist(readBits, func() error {
		var buffer [unix.PathMax]byte
		n, err := unix.Readlinkat(f.fd, name, buffer[:])
		target = string(buffer[:max(n, 0)])
		return err
	})
	if errors.Is(err, unix.EINVAL) {
		return "", errOtherType
	}
	return target, err
}

func (f folder) setTime(name string, modified time.Time) error {
	stamp, err := unix.TimeToTimespec(modified)
	if err != nil {
		return err
	}
	return f.insist(readBits, func() error {
		return unix.UtimesNanoAt(f.fd, name, []unix.Timespec{stamp, stamp}, unix.AT_SYMLINK_NOFOLLOW)
	})
}

// maxOpenFolders bounds the descriptors of one cursor, however deep the tree is.
const maxOpenFolders = 32

// cursor opens folders by their paths. It keeps the last one's parents open, so a nearby folder costs one system call.
type cursor struct {
	root folder
	// trail holds open folders, each the parent of the next.
	trail []folder
}

// enter returns a folder, which stays open until the next call.
func (c *cursor) enter(path string) (folder, error) {
	at := c.root
	for len(c.trail) > 0 {
		last := c.trail[len(c.trail)-1]
		if rest, below := strings.CutPrefix(path, last.path); below && (rest == "" || rest[0] == '/') {
			at = last
			break
		}
		last.close()
		c.trail = c.trail[:len(c.trail)-1]
	}
	for len(at.path) < len(path) {
		name, _, _ := strings.Cut(strings.TrimPrefix(path[len(at.path):], "/"), "/")
		next, err := at.openFolder(name)
		if err != nil {
			return folder{}, err
		}
		if len(c.trail) == maxOpenFolders {
			c.trail[0].close()
			c.trail = slices.Delete(c.trail, 0, 1)
		}
		c.trail, at = append(c.trail, next), next
	}
	return at, nil
}

// parentOf returns the folder that holds an entry, and the entry's name in it.
func (c *cursor) parentOf(path string) (folder, string, error) {
	parent, name := split(path)
	at, err := c.enter(parent)
	return at, name, err
}

// close closes all but the root. The cursor can be used again, and then finds its folders anew.
func (c *cursor) close() {
	for _, open := range c.trail {
		open.close()
	}
	c.trail = nil
}
