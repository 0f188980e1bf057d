package confine

import (
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

const readOnly = unix.MOUNT_ATTR_RDONLY | unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV

// layout is what the set-up process needs to know of a Config. It holds no secret, and is its argument.
type layout struct {
	// Name is what the program is called once it is confined.
	Name     string            `json:"name"`
	Hide     []string          `json:"hide"`
	Mounts   []layoutMount     `json:"mounts"`
	Image    *layoutMount      `json:"image,omitzero"`
	DiskMB   int64             `json:"diskMb,omitzero"`
	Links    map[string]string `json:"links,omitzero"`
	Overlays map[string]string `json:"overlays,omitzero"`

	SharedMemoryMB int64 `json:"sharedMemoryMb,omitzero"`
	Cgroup         bool  `json:"cgroup,omitzero"`
}

type layoutMount struct {
	Mount
	// TreeFD, if not 0, is an inherited copy of the source's mounts.
	TreeFD int `json:"treeFd"`
}

// cloneTree returns a detached, read-only copy of the mounts at dir, which the
// spare uid can attach without being able to walk to dir. Only root gets one.
func cloneTree(dir string) (*os.File, error) {
	fd, err := unix.OpenTree(unix.AT_FDCWD, dir, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_RECURSIVE)
	if err != nil {
		return nil, err
	}
	tree := os.NewFile(uintptr(fd), dir)
	// Unless it is private, what the sandbox mounts on the copy appears on the host.
	attr := &unix.MountAttr{Attr_set: readOnly, Propagation: unix.MS_PRIVATE}
	if err := unix.MountSetattr(fd, "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE, attr); err != nil {
		tree.Close()
		return nil, err
	}
	return tree, nil
}

// attach shows the source at its target, and covers the hidden paths in it.
func (m layoutMount) attach(hide []string) error {
	if _, err := os.Stat(m.Source); err != nil && m.Optional && m.TreeFD == 0 {
		return nil
	}
	if (Within(m.Target, Workspace) || Within(m.Target, Home) || Within(m.Target, Temp)) && !makeWayTo(m.Target) {
		return nil // The sandbox's own files are worth more than what is shared with it.
	}
	if err := m.attachWhole(); err != nil {
		return err
	}
	for _, path := range hide {
		if rest, err := filepath.Rel(m.Source, path); err == nil && filepath.IsLocal(rest) {
			if err := cover(filepath.Join(m.Target, rest)); err != nil {
				return err
			}
		}
	}
	return nil
}

// makeWayTo makes the directories of a path among the sandbox's own files. It reports false if an earlier instance has left
// something else in the way. A symbolic link there would lead to the host, since the root has not been entered yet.
func makeWayTo(target string) bool {
	dir := RootDir
	for name := range strings.SplitSeq(strings.Trim(target, "/"), "/") {
		dir = filepath.Join(dir, name)
		_ = os.Mkdir(dir, 0o755) // It usually exists.
		if info, err := os.Lstat(dir); err != nil || !info.IsDir() {
			return false
		}
	}
	return true
}

func (m layoutMount) attachWhole() error {
	if m.TreeFD == 0 {
		return bind(m.Source, m.Target, readOnly)
	}
	defer unix.Close(m.TreeFD)
	if err := os.MkdirAll(inRoot(m.Target), 0o755); err != nil {
		return err
	}
	if unix.MoveMount(m.TreeFD, "", unix.AT_FDCWD, inRoot(m.Target), unix.MOVE_MOUNT_F_EMPTY_PATH) != nil {
		return bind(m.Source, m.Target, readOnly)
	}
	return nil
}

// cover puts an empty directory over a path of the sandbox, if the sandbox can see it.
func cover(path string) error {
	if _, err := os.Stat(inRoot(path)); err == nil {
		return mount("tmpfs", inRoot(path), "tmpfs", unix.MS_RDONLY, "")
	}
	return nil
}
