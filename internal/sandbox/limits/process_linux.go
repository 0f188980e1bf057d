package limits

import (
	"errors"
	"os"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

func procPath(pid int, name string) string { return "/proc/" + strconv.Itoa(pid) + "/" + name }

// readFields returns the numbers of a file in /proc whose lines look like "Name: 12 kB". It is empty for a process that has ended.
func readFields(pid int, file string, names ...string) map[string]int64 {
	text, _ := os.ReadFile(procPath(pid, file))
	return parseFields(text, names...)
}

func parseFields(text []byte, names ...string) map[string]int64 {
	values := make(map[string]int64, len(names))
	for line := range strings.Lines(string(text)) {
		for _, name := range names {
			if rest, found := strings.CutPrefix(line, name+":"); found {
				values[name], _ = strconv.ParseInt(strings.Trim(rest, " \tkB\n"), 10, 64)
			}
		}
	}
	return values
}

// Writes are the bytes that a process, and the children that it has waited for, have written.
type Writes struct {
	// Anywhere includes pipes, sockets and /dev/null. ToDisk does not, but is 0 on a file system in memory.
	Anywhere, ToDisk int64
	// Hidden says that the kernel would not tell. Many kernels refuse from a process's exit until its parent has waited for it.
	Hidden bool
}

// Written returns a process's writes so far.
func Written(pid int) Writes {
	text, err := os.ReadFile(procPath(pid, "io"))
	counts := parseFields(text, "wchar", "write_bytes")
	return Writes{Anywhere: counts["wchar"], ToDisk: counts["write_bytes"], Hidden: errors.Is(err, os.ErrPermission)}
}

// Expose makes a process the kernel's first choice when memory runs out, ahead of its supervisor and of the host's own programs.
// Its later children inherit that.
func Expose(pid int) {
	_ = os.WriteFile(procPath(pid, "oom_score_adj"), []byte("1000"), 0) // It fails if the process has ended.
}

// Inode identifies a file.
type Inode struct{ device, number uint64 }

// OpenFiles are the regular files that some processes hold open, with the bytes that each takes.
type OpenFiles struct {
	// Named files are in a directory.
	Named map[Inode]int64
	// Deleted files take space on a disk, although no count of directories finds them.
	Deleted map[Inode]int64
	// InMemory has the files that memfd_create made.
	InMemory map[Inode]int64
}

// NewOpenFiles returns an empty set.
func NewOpenFiles() OpenFiles {
	return OpenFiles{Named: map[Inode]int64{}, Deleted: map[Inode]int64{}, InMemory: map[Inode]int64{}}
}

// Add adds a process's files, and returns the bytes of those that are in memory.
func (o OpenFiles) Add(pid int) (inMemory int64) {
	dir, err := os.Open(procPath(pid, "fd"))
	if err != nil {
		return 0
	}
	defer dir.Close()
	descriptors, _ := dir.Readdirnames(-1)
	for _, descriptor := range descriptors {
		var stat unix.Stat_t
		if unix.Fstatat(int(dir.Fd()), descriptor, &stat, 0) != nil || stat.Mode&syscall.S_IFMT != syscall.S_IFREG {
			continue
		}
		inode, bytes := Inode{stat.Dev, stat.Ino}, stat.Blocks*blockBytes
		if stat.Nlink > 0 {
			o.Named[inode] = bytes
			continue
		}
		switch target, err := os.Readlink(dir.Name() + "/" + descriptor); {
		case err != nil, strings.HasPrefix(target, sharedMemoryDir+"/"): // The file system's own figure includes the latter.
		case strings.HasPrefix(target, "/memfd:"):
			o.InMemory[inode] = bytes
			inMemory += bytes
		default:
			o.Deleted[inode] = bytes
		}
	}
	return inMemory
}

// OnDisk returns the space that the files take on disks.
func (o OpenFiles) OnDisk() int64 { return total(o.Named) + total(o.Deleted) }

func total(files map[Inode]int64) (bytes int64) {
	for _, size := range files {
		bytes += size
	}
	return bytes
}
