package supervisor

import (
	"context"
	"errors"
	"io"
	"os"
	"slices"
	"sync"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/jsonx"
	"github.com/agentmesh/agentmesh/providers"
)

// maxBacklog is how far a process may get ahead of its furthest reader before
// it is paused. That bounds the disk that a turn fills while no worker runs,
// and how long after a cancel the terminal event comes.
const maxBacklog = 32 << 20

// maxWarnings bounds the warnings in one process's output.
const maxWarnings = 100

// spool is a process's output as frames in a file, from which any number of
// readers can read at any frame's offset.
type spool struct {
	file *os.File

	mu      sync.Mutex
	changed *sync.Cond
	// size covers whole frames only.
	size, furthestRead int64
	hurried            bool
	exit               *providers.Exit
	warnings           []string
}

func newSpool(dir string) (*spool, error) {
	file, err := anonymousFile(dir)
	if err != nil {
		return nil, contract.Errorf(contract.ProviderFailed, "the sandbox has nowhere to keep the command's output: %v", err)
	}
	s := &spool{file: file}
	s.changed = sync.NewCond(&s.mu)
	return s, nil
}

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
		for s.size-s.furthestRead > maxBacklog && !s.hurried {
			s.changed.Wait()
		}
		err = s.append(kind, data)
	})
	return err
}

// warn adds a warning that is new, unless the process has ended. It never waits for a reader.
func (s *spool) warn(warning []byte) {
	s.update(func() {
		if s.exit == nil && len(s.warnings) < maxWarnings && !slices.Contains(s.warnings, string(warning)) && s.append(frameWarning, warning) == nil {
			s.warnings = append(s.warnings, string(warning))
		}
	})
}

// append needs the lock.
func (s *spool) append(kind byte, data []byte) error {
	n, err := s.file.WriteAt(frame(kind, data), s.size)
	if err == nil {
		s.size += int64(n)
	}
	return err
}

func (s *spool) hurry() { s.update(func() { s.hurried = true }) }

// finish keeps the exit in memory, so that it survives a full disk.
func (s *spool) finish(exit providers.Exit) { s.update(func() { s.exit = &exit }) }

// send writes the frames from an offset on, as they come, through the exit.
func (s *spool) send(ctx context.Context, w io.Writer, flush func(), offset int64) error {
	defer context.AfterFunc(ctx, func() { s.update(func() {}) })()
	for {
		var size int64
		var exit *providers.Exit
		s.update(func() { s.furthestRead = max(s.furthestRead, offset) })
		s.mu.Lock()
		for s.size == offset && s.exit == nil && ctx.Err() == nil {
			s.changed.Wait()
		}
		size, exit = s.size, s.exit
		s.mu.Unlock()

		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case offset > size:
			return errors.New("the offset is past the end of the spool")
		case offset == size:
			_, err := w.Write(frame(frameExit, jsonx.MustMarshal(exit)))
			return err
		}
		sent, err := io.Copy(w, io.NewSectionReader(s.file, offset, min(size-offset, maxBacklog/32)))
		if err != nil {
			return err
		}
		flush()
		offset += sent
	}
}

// capture keeps the beginning of each stream of an exec.
type capture struct {
	stdout, stderr []byte
}

// captureLimit is past what a reply holds by a whole character, so that the cut is made, and noticed, later.
const captureLimit = contract.MaxBulkBytes + 4

func (c *capture) write(kind byte, data []byte) error {
	stream := &c.stdout
	if kind == frameStderr {
		stream = &c.stderr
	}
	*stream = append(*stream, data[:min(len(data), captureLimit-len(*stream))]...)
	return nil
}

func (*capture) hurry() {}
