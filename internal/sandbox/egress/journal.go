package egress

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agentmesh/agentmesh/internal/gateway"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
	"github.com/agentmesh/agentmesh/providers"
)

const (
	// maxJournalBytes bounds the journal of one route, which is room for about 100,000 calls.
	maxJournalBytes = 32 << 20
	// answerTimeout is how long a call under a budget waits for a worker. The agent is then told to try again.
	answerTimeout = 5 * time.Minute
)

// Journal is how a proxy tells workers of its routes' calls. It is a folder with a file for each route, and a line of JSON for
// each beginning and each end. So calls go on while there is no worker, and can be read when the proxy is gone.
//
// The files are not synced. A call under a budget waits until a worker has reserved it in the store.
type Journal struct {
	// folder is open, since the proxy's user may not be allowed to walk to it.
	folder *os.File

	mu sync.Mutex
	// grown is closed, and replaced, when any file has grown.
	grown chan struct{}
	// waiting has a channel for the answer to each call that waits for one.
	waiting map[string]chan string
}

// NewJournal returns a journal in a folder.
func NewJournal(folder *os.File) *Journal {
	return &Journal{folder: folder, grown: make(chan struct{}), waiting: map[string]chan string{}}
}

func (j *Journal) size(route string) int64 {
	var status unix.Stat_t
	_ = unix.Fstatat(int(j.folder.Fd()), route, &status, 0) // A route has no file until its first call.
	return status.Size
}

func (j *Journal) add(route string, call providers.Call) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	fd, err := unix.Openat(int(j.folder.Fd()), route, unix.O_WRONLY|unix.O_CREAT|unix.O_APPEND|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return err
	}
	file := os.NewFile(uintptr(fd), route)
	defer file.Close()
	// The first line break ends any earlier write that a full disk has cut short.
	_, err = file.WriteString("\n" + string(jsonx.MustMarshal(call)) + "\n")
	close(j.grown)
	j.grown = make(chan struct{})
	return err
}

// Await returns when a route's file is longer than offset, or when ctx ends.
func (j *Journal) Await(ctx context.Context, route string, offset int64) {
	for ctx.Err() == nil {
		j.mu.Lock()
		grown, size := j.grown, j.size(route)
		j.mu.Unlock()
		if size > offset {
			return
		}
		select {
		case <-grown:
		case <-ctx.Done():
		}
	}
}

// Answer lets a call go out, unless it is given a refusal. It does nothing if the call is not waiting.
func (j *Journal) Answer(callID, refusal string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	select {
	case j.waiting[callID] <- refusal:
	default:
	}
}

// expectAnswer returns the channel on which a call gets its answer, until forget is called.
func (j *Journal) expectAnswer(callID string) (_ <-chan string, forget func()) {
	answer := make(chan string, 1)
	j.mu.Lock()
	defer j.mu.Unlock()
	j.waiting[callID] = answer
	return answer, func() {
		j.mu.Lock()
		defer j.mu.Unlock()
		delete(j.waiting, callID)
	}
}

// routeMeter is the [gateway.Meter] of one route.
type routeMeter struct {
	journal  *Journal
	route    string
	budgeted bool
}

const errJournalFull = gateway.Refusal("the turn has made as many calls as one can; go on in another")

func (m routeMeter) Begin(ctx context.Context, call providers.Call) error {
	if m.journal.size(m.route) > maxJournalBytes {
		return errJournalFull
	}
	answer, forget := m.journal.expectAnswer(call.ID)
	defer forget()
	if err := m.journal.add(m.route, call); err != nil || !m.budgeted {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	select {
	case refusal := <-answer:
		if refusal != "" {
			return gateway.Refusal(refusal)
		}
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (m routeMeter) End(call providers.Call) {
	// The calls that are in flight when a journal fills up can still end. Those that it refuses add nothing after a while.
	if call.End.Sent || m.journal.size(m.route) < 2*maxJournalBytes {
		_ = m.journal.add(m.route, call) // A call without an end counts as one that was cut.
	}
}

// ReadJournal returns some of the calls that follow an offset in a route's file, and the offset after them.
func ReadJournal(path string, offset int64) (calls []providers.Call, next int64, _ error) {
	file, err := os.OpenFile(path, os.O_RDONLY|unix.O_NOFOLLOW, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, offset, nil
	}
	if err != nil {
		return nil, offset, err
	}
	defer file.Close()
	page := make([]byte, 16<<10) // That is many times the longest line.
	size, err := file.ReadAt(page, offset)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, offset, err
	}
	whole := page[:bytes.LastIndexByte(page[:size], '\n')+1]
	for line := range bytes.Lines(whole) {
		if call := new(providers.Call); jsonx.Unmarshal(line, call) == nil {
			calls = append(calls, *call)
		}
	}
	return calls, offset + int64(len(whole)), nil
}
