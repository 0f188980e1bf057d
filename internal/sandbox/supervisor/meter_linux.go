package supervisor

import (
	"context"
	"errors"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/util/wait"
	"github.com/agentmesh/agentmesh/providers"
)

const (
	// clockTick is the unit in which the kernel counts CPU time.
	clockTick = 10 * time.Millisecond
	// samplePeriod spans enough ticks for the difference between two samples to be meaningful.
	samplePeriod = 100 * time.Millisecond
	megabyte     = 1 << 20
)

// sample is what the supervisor's descendants use.
type sample struct {
	// cpu is their total so far, including processes that have ended.
	cpu time.Duration
	// memory is private and shared memory, without the cache of files.
	memory int64
	// largest is the pid of the process that has the most memory.
	largest int
}

func takeSample() (s sample) {
	var reaped syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_CHILDREN, &reaped) // It fails only on a wrong argument.
	s.cpu = time.Duration(reaped.Utime.Nano() + reaped.Stime.Nano())
	children, most := processesByParent(), int64(0)
	queue := children[os.Getpid()]
	for len(queue) > 0 {
		p := queue[0]
		queue = append(queue[1:], children[p.pid]...)
		memory := residentBytes(p.pid)
		s.cpu += p.cpu
		s.memory += memory
		if memory > most {
			s.largest, most = p.pid, memory
		}
	}
	return s
}

func residentBytes(pid int) (total int64) {
	status, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/status")
	for line := range strings.Lines(string(status)) {
		if fields := strings.Fields(line); len(fields) > 1 && (fields[0] == "RssAnon:" || fields[0] == "RssShmem:") {
			kilobytes, _ := strconv.ParseInt(fields[1], 10, 64)
			total += kilobytes << 10
		}
	}
	return total
}

func megabytes(bytes int64) *float64 { return new(math.Round(float64(bytes)/megabyte*100) / 100) }

func (m *meter) measure(ctx context.Context, _ contract.Empty) (providers.Measurement, error) {
	var result providers.Measurement
	before, began := takeSample(), time.Now()
	result.Current.DiskMB = m.diskUse()
	if err := wait.Sleep(ctx, 2*samplePeriod-time.Since(began)); err != nil {
		return result, err
	}
	after := takeSample()
	cores := math.Round(max(0, after.cpu-before.cpu).Seconds()/time.Since(began).Seconds()*100) / 100
	result.Current.CPU, result.Current.MemoryMB = &cores, megabytes(after.memory)
	if m.limits != nil {
		result.Peak.MemoryMB = megabytes(max(after.memory, m.peakMemory.Load()))
	}
	return result, nil
}

// diskUse returns nil if the files cannot all be read, or are too many to count in a moment.
func (m *meter) diskUse() *float64 {
	if m.limits != nil {
		var disk unix.Statfs_t
		if unix.Statfs("/", &disk) != nil {
			return nil
		}
		return megabytes(int64(disk.Blocks-disk.Bfree) * disk.Bsize)
	}
	count := diskCount{giveUp: time.Now().Add(2 * time.Second), linked: map[uint64]bool{}}
	for _, dir := range m.dirs {
		if count.add(dir) != nil {
			return nil
		}
	}
	return megabytes(count.bytes)
}

// diskCount adds up the blocks of files on one file system.
type diskCount struct {
	bytes  int64
	giveUp time.Time
	// linked has the inodes with several names that are already counted.
	linked map[uint64]bool
}

// add counts a directory, without the host's directories that are mounted below it.
func (c *diskCount) add(dir string) error {
	return filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if time.Now().After(c.giveUp) {
			return os.ErrDeadlineExceeded
		}
		var stat unix.Statx_t
		if err == nil {
			err = unix.Statx(unix.AT_FDCWD, path, unix.AT_SYMLINK_NOFOLLOW, unix.STATX_BASIC_STATS, &stat)
		}
		switch {
		case errors.Is(err, fs.ErrNotExist):
			return nil
		case err != nil:
			return err
		case entry.IsDir() && path != dir && stat.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0:
			return fs.SkipDir
		case !entry.IsDir() && stat.Nlink > 1:
			if c.linked[stat.Ino] {
				return nil
			}
			c.linked[stat.Ino] = true
		}
		c.bytes += int64(stat.Blocks) * 512
		return nil
	})
}

// enforceLimits holds an exact sandbox to its CPU and memory. It works by sampling, since a worker may have no cgroup
// to use. The supervisor must be PID 1, for which the pid -1 means every other process in the sandbox.
func (m *meter) enforceLimits(ctx context.Context) {
	const longestPause = time.Minute
	// allowance is the CPU time that the sandbox may use during a span of time.
	allowance := func(span time.Duration) time.Duration { return time.Duration(min(m.limits.CPU, 1e4) * float64(span)) }
	var credit time.Duration
	last, lastAt := takeSample(), time.Now()
	for wait.Sleep(ctx, samplePeriod) == nil {
		now := takeSample()
		m.peakMemory.Store(max(m.peakMemory.Load(), now.memory))
		if now.memory > m.limits.MemoryMB*megabyte {
			_ = syscall.Kill(now.largest, syscall.SIGKILL)
		}
		used := max(0, now.cpu-last.cpu)
		credit = min(credit+allowance(time.Since(lastAt))-used, allowance(samplePeriod))
		last, lastAt = now, time.Now()
		if credit < 0 {
			// Stop everything for as long as it takes to earn back the excess.
			_ = syscall.Kill(-1, syscall.SIGSTOP)
			_ = wait.Sleep(ctx, time.Duration(min(float64(-credit)/m.limits.CPU, float64(longestPause))))
			_ = syscall.Kill(-1, syscall.SIGCONT)
		}
	}
}
