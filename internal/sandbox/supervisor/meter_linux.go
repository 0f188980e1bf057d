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

// The kernel counts CPU time in hundredths of a second, and samples are as far apart as makes those meaningful.
const (
	clockTick    = 10 * time.Millisecond
	samplePeriod = 100 * time.Millisecond
	megabyte     = 1 << 20
)

// sample is what the supervisor's descendants use.
type sample struct {
	// cpu is their total so far, with that of those that have ended.
	cpu time.Duration
	// memory is private and shared memory, without the cache of files.
	memory  int64
	largest int
}

func takeSample() (s sample) {
	var reaped syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_CHILDREN, &reaped) // It fails only on a wrong argument.
	s.cpu = time.Duration(reaped.Utime.Nano() + reaped.Stime.Nano())
	children, most := processesByParent(), int64(0)
	for queue := children[os.Getpid()]; len(queue) > 0; queue = append(queue[1:], children[queue[0].pid]...) {
		p := queue[0]
		memory := residentBytes(p.pid)
		if s.cpu, s.memory = s.cpu+p.cpu, s.memory+memory; memory > most {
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

func (s *server) measure(ctx context.Context, _ contract.Empty) (m providers.Measurement, _ error) {
	before, began := takeSample(), time.Now()
	m.Current.DiskMB = s.diskUse()
	if err := wait.Sleep(ctx, 2*samplePeriod-time.Since(began)); err != nil {
		return m, err
	}
	after := takeSample()
	cores := math.Round(max(0, after.cpu-before.cpu).Seconds()/time.Since(began).Seconds()*100) / 100
	if m.Current.CPU, m.Current.MemoryMB = &cores, megabytes(after.memory); s.Exact != nil {
		m.Peak.MemoryMB = megabytes(max(after.memory, s.peakMemory.Load()))
	}
	return m, nil
}

// diskUse returns nil if the files cannot all be read, or are too many to count in a moment.
func (s *server) diskUse() *float64 {
	if s.Exact != nil {
		var disk unix.Statfs_t
		if unix.Statfs("/", &disk) != nil {
			return nil
		}
		return megabytes(int64(disk.Blocks-disk.Bfree) * disk.Bsize)
	}
	count := diskCount{giveUp: time.Now().Add(2 * time.Second), linked: map[uint64]bool{}}
	for _, dir := range []string{s.Workspace, s.Home, s.Temp} {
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

// govern holds an exact sandbox to its CPU and memory, by sampling: a worker has no cgroup to count on.
// It must be PID 1, to which the pid -1 means everything else in the sandbox.
func (s *server) govern(ctx context.Context) {
	var credit time.Duration
	inCores := func(d time.Duration) time.Duration { return time.Duration(min(s.Exact.CPU, 1e4) * float64(d)) }
	for last, at := takeSample(), time.Now(); wait.Sleep(ctx, samplePeriod) == nil; {
		now := takeSample()
		s.peakMemory.Store(max(s.peakMemory.Load(), now.memory))
		if now.memory > s.Exact.MemoryMB*megabyte {
			_ = syscall.Kill(now.largest, syscall.SIGKILL)
		}
		credit = min(credit+inCores(time.Since(at))-max(0, now.cpu-last.cpu), inCores(samplePeriod))
		if last, at = now, time.Now(); credit < 0 {
			const longestPause = time.Minute
			_ = syscall.Kill(-1, syscall.SIGSTOP)
			_ = wait.Sleep(ctx, time.Duration(min(float64(-credit)/s.Exact.CPU, float64(longestPause))))
			_ = syscall.Kill(-1, syscall.SIGCONT)
		}
	}
}
