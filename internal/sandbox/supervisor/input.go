package supervisor

import (
	"crypto/sha256"
	"os"
	"sync"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/providers"
)

const (
	// maxUnreadInput bounds the memory that a process which does not read can tie up.
	maxUnreadInput = 4 * providers.MaxInputBytes
	maxInputKeys   = 1 << 18
)

// input is the writing end of a process's standard input, with a queue before it.
type input struct {
	pipe *os.File

	mu      sync.Mutex
	changed *sync.Cond
	keys    map[[sha256.Size]byte]struct{}
	queue   [][]byte
	// unread counts the queue's bytes, and those on their way into the pipe.
	unread int
	closed bool
}

// newInput takes over the pipe. Its goroutine lasts until the input is closed and delivered, or abandoned.
func newInput(pipe *os.File) *input {
	in := &input{pipe: pipe, keys: map[[sha256.Size]byte]struct{}{}}
	in.changed = sync.NewCond(&in.mu)
	go in.deliver()
	return in
}

// write queues data unless the key was used. A refused write leaves its key unused.
func (in *input) write(key string, data []byte) error {
	digest := sha256.Sum256([]byte(key))
	in.mu.Lock()
	defer in.mu.Unlock()
	_, used := in.keys[digest]
	switch {
	case used || in.closed:
		return nil
	case len(in.keys) >= maxInputKeys:
		return contract.Errorf(contract.ResourceExhausted, "a process takes at most %d writes; start another", maxInputKeys)
	}
	if err := in.enqueue(data); err != nil {
		return err
	}
	in.keys[digest] = struct{}{}
	return nil
}

// push queues data without a key, for a caller that detects repeated writes itself.
func (in *input) push(data []byte) error {
	in.mu.Lock()
	defer in.mu.Unlock()
	return in.enqueue(data)
}

func (in *input) enqueue(data []byte) error {
	if in.unread+len(data) > maxUnreadInput {
		return contract.Errorf(contract.ResourceExhausted,
			"the process has not read its last %d bytes of input; try again once it has", in.unread).WithRetry()
	}
	in.queue = append(in.queue, data)
	in.unread += len(data)
	in.changed.Signal()
	return nil
}

// close ends the input after what is queued.
func (in *input) close() {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.closed, in.keys = true, nil
	in.changed.Signal()
}

// abandon ends the input at once, also in the middle of a write.
func (in *input) abandon() {
	in.close()
	in.pipe.Close()
}

// deliver writes the queue to the pipe, and closes the pipe after the last write.
func (in *input) deliver() {
	defer in.pipe.Close()
	delivered := 0
	for {
		data, ok := in.next(delivered)
		if !ok {
			return
		}
		if _, err := in.pipe.Write(data); err != nil {
			in.close() // Nobody reads any more, so the remaining writes fail at once too.
		}
		delivered = len(data)
	}
}

// next takes the bytes that were just delivered off the unread count, and waits for the next write.
// It reports false once the input is closed and the queue is empty.
func (in *input) next(delivered int) (data []byte, ok bool) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.unread -= delivered
	for len(in.queue) == 0 {
		if in.closed {
			return nil, false
		}
		in.changed.Wait()
	}
	data, in.queue[0] = in.queue[0], nil
	in.queue = in.queue[1:]
	return data, true
}
