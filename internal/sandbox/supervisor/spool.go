package supervisor

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/util/atomicfile"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
	"github.com/agentmesh/agentmesh/providers"
)

// maxBacklog is how far a process may get ahead of its furthest reader before
// it is paused. That bounds the disk space that a turn takes while no worker runs,
// and the output that a worker must read between a cancel and the terminal event.
const maxBacklog = 32 << 20

// maxWarnings bounds the warnings in one process's output.
const maxWarnings = 100

const (
	// maxUnwritten is how much output is kept in memory while the disk is full, before the process is paused.
	maxUnwritten = 1 << 20
	// maxUnwrittenAtExit also has room for what the process's two pipes may still hold.
	maxUnwrittenAtExit = maxUnwritten + 3*maxPipeBytes
	// diskRetryPeriod is how often a paused process's output is offered to the disk again.
	diskRetryPeriod = 100 * time.Millisecond
	// maxDiskPause is how long a process waits for space before it is stopped. Its own output may be what fills the disk.
	maxDiskPause = 10 * time.Minute
)

var errNoSpace = errors.New("the disk has no space for the output")

var diskFullWarning = jsonx.MustMarshal(contract.Warning{
	Code:    contract.WarningDiskFull,
	Message: "the sandbox's disk is full, so the command is paused; it goes on once space is freed",
})

// spool is a process's output as frames, from which any number of readers can read at any frame's offset.
// The frames are in a file, except for the last ones while the disk is full.
type spool struct {
	dir      string
	maxPause time.Duration
	// diskReserved reports that the disk must be left alone for now, as if it were full.
	diskReserved func() bool

	mu      sync.Mutex
	changed *sync.Cond
	// file is nil until the disk has had room to create it.
	file *os.File
	// written counts the bytes in the file, and unwritten holds those that follow. Together they are whole frames.
	written      int64
	unwritten    []byte
	furthestRead int64
	// nonblocking is set once the process has exited. From then on a write waits neither for readers nor for space.
	nonblocking bool
	exit        *providers.Exit
	warnings    []string
}

func newSpool(dir string, diskReserved func() bool) (*spool, error) {
	s := &spool{dir: dir, maxPause: maxDiskPause, diskReserved: diskReserved}
	s.changed = sync.NewCond(&s.mu)
	if err := s.flush(); err != nil {
		return nil, contract.Errorf(contract.ProviderFailed, "the sandbox has nowhere to keep the command's output: %v", err)
	}
	return s, nil
}

// unlinkedFile returns a new file in dir whose name has already been removed.
func unlinkedFile(dir string) (*os.File, error) {
	file, err := os.CreateTemp(dir, ".agentmesh")
	if err != nil {
		return nil, err
	}
	if err := os.Remove(file.Name()); err != nil {
		file.Close()
		return nil, err
	}
	return file, nil
}

// update changes the spool's state and wakes whoever waits on it.
func (s *spool) update(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
	s.changed.Broadcast()
}

func (s *spool) write(kind byte, data []byte) (err error) {
	s.update(func() {
		for s.size()-s.furthestRead > maxBacklog && !s.nonblocking {
			s.changed.Wait()
		}
		err = s.awaitSpace()
		if err == nil {
			err = s.append(kind, data)
		}
	})
	return err
}

// awaitSpace waits while the disk is full and too much output is held in memory.
// The caller holds the lock, which is released during the wait.
func (s *spool) awaitSpace() error {
	giveUp := time.Now().Add(s.maxPause)
	for len(s.unwritten) > maxUnwritten {
		if err := s.flush(); err != nil {
			return err
		}
		switch {
		case len(s.unwritten) <= maxUnwritten, s.nonblocking && len(s.unwritten) <= maxUnwrittenAtExit:
			return nil
		case s.nonblocking, time.Now().After(giveUp):
			return errNoSpace
		}
		s.addWarning(diskFullWarning)
		s.changed.Broadcast()
		s.mu.Unlock()
		time.Sleep(diskRetryPeriod)
		s.mu.Lock()
	}
	return nil
}

// warn adds a warning that is new, unless the process has ended. It never waits for a reader.
func (s *spool) warn(warning []byte) { s.update(func() { s.addWarning(warning) }) }

// repeatWarnings makes every warning count as new again.
func (s *spool) repeatWarnings() { s.update(func() { s.warnings = nil }) }

// addWarning is warn for a caller that holds the lock.
func (s *spool) addWarning(warning []byte) {
	if s.exit == nil && len(s.warnings) < maxWarnings && !slices.Contains(s.warnings, string(warning)) {
		s.warnings = append(s.warnings, string(warning))
		_ = s.append(frameWarning, warning) // It is kept in memory, and the next write reports the failure.
	}
}

// size returns the length of all frames so far. The caller holds the lock.
func (s *spool) size() int64 { return s.written + int64(len(s.unwritten)) }

// append adds one frame. The caller holds the lock.
func (s *spool) append(kind byte, data []byte) error {
	s.unwritten = appendFrame(s.unwritten, kind, data)
	return s.flush()
}

// flush moves into the file as much as the disk takes. A full disk is not an error. The caller holds the lock.
func (s *spool) flush() (err error) {
	if s.diskReserved() {
		return nil
	}
	if s.file == nil {
		s.file, err = anonymousFile(s.dir)
	}
	if err == nil {
		var n int
		n, err = s.file.WriteAt(s.unwritten, s.written)
		s.written, s.unwritten = s.written+int64(n), s.unwritten[n:]
	}
	if len(s.unwritten) == 0 {
		s.unwritten = nil
	}
	if atomicfile.IsDiskFull(err) {
		return nil
	}
	return err
}

// close frees the output's space. The process must have ended.
func (s *spool) close() {
	s.update(func() { s.file.Close() })
}

func (s *spool) stopBlocking() { s.update(func() { s.nonblocking = true }) }

// finish keeps the exit in memory, so that it survives a full disk.
func (s *spool) finish(exit providers.Exit) { s.update(func() { s.exit = &exit }) }

// send writes the frames from an offset on, as they come. The exit frame is the last.
func (s *spool) send(ctx context.Context, w io.Writer, flush func(), offset int64) error {
	stop := context.AfterFunc(ctx, func() { s.update(func() {}) }) // An empty update wakes the wait below.
	defer stop()
	for {
		s.update(func() { s.furthestRead = max(s.furthestRead, offset) })
		s.mu.Lock()
		for s.size() == offset && s.exit == nil && ctx.Err() == nil {
			s.changed.Wait()
		}
		size, exit, next := s.size(), s.exit, s.readerAt(offset)
		s.mu.Unlock()

		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case offset > size:
			return errors.New("the offset is past the end of the spool")
		case offset == size:
			_, err := w.Write(appendFrame(nil, frameExit, jsonx.MustMarshal(exit)))
			return err
		}
		sent, err := io.Copy(w, next)
		if err != nil {
			return err
		}
		flush()
		offset += sent
	}
}

// readerAt returns some of the bytes from an offset on. The caller holds the lock.
// The reader can be used without it, since bytes never change once they are appended.
func (s *spool) readerAt(offset int64) io.Reader {
	if offset < s.written {
		return io.NewSectionReader(s.file, offset, min(s.written-offset, maxBacklog/32))
	}
	return bytes.NewReader(s.unwritten[min(offset, s.size())-s.written:])
}
