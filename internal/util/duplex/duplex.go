// Package duplex joins streams of bytes whose two directions end separately, as those of TCP do.
package duplex

import (
	"errors"
	"io"
	"sync"
)

// Stream is a connection whose sending direction can be ended by itself.
type Stream interface {
	io.ReadWriteCloser
	// CloseWrite makes the other side read io.EOF after all that was written.
	CloseWrite() error
}

// Aborter is a Stream whose Close could be taken for its regular end.
type Aborter interface {
	// Abort closes the stream so that the other side gets an error.
	Abort()
}

// Join copies in both directions until both have ended, and then closes both streams. If a stream breaks,
// it passes on what that stream had still sent, aborts both, and returns the error.
func Join(a, b Stream) error {
	defer a.Close()
	defer b.Close()
	j := &junction{a: a, b: b}
	var backwards sync.WaitGroup
	backwards.Go(func() { j.pass(a, b) })
	j.pass(b, a)
	backwards.Wait()
	return j.failure
}

type junction struct {
	a, b Stream

	mu sync.Mutex
	// ended counts the directions that have nothing more to pass on.
	ended   int
	failure error
	aborted bool
}

func (j *junction) pass(to, from Stream) {
	readErr, writeErr := copyToEnd(to, from)
	j.end(readErr, writeErr)
	if writeErr != nil {
		// A server that refuses a request may close before it has read all of it, and its reply is then still on its way.
		// The sender may not look for that reply until it has sent the rest.
		if _, err := io.Copy(io.Discard, from); err != nil {
			j.end(err, nil)
		}
	}
}

func (j *junction) end(readErr, writeErr error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.ended++
	if j.failure == nil {
		j.failure = errors.Join(readErr, writeErr)
	}
	if j.failure != nil && !j.aborted && (readErr != nil || j.ended == 2) {
		j.aborted = true
		Abort(j.a)
		Abort(j.b)
	}
}

// copyToEnd reads little at a time until a read fills its buffer, since most connections are idle or carry short messages.
func copyToEnd(to, from Stream) (readErr, writeErr error) {
	const small, large = 4 << 10, 64 << 10
	for buffer := make([]byte, small); ; {
		n, err := from.Read(buffer)
		if n > 0 {
			if _, err := to.Write(buffer[:n]); err != nil {
				return nil, err
			}
		}
		if err == io.EOF { //nolint:errorlint // An error that only wraps it is a broken stream.
			return nil, to.CloseWrite()
		}
		if err != nil {
			return err, nil
		}
		if n == len(buffer) && n < large {
			buffer = make([]byte, large)
		}
	}
}

// Abort closes a stream in the way that best tells the other side that it has been cut.
func Abort(stream io.Closer) {
	switch s := stream.(type) {
	case Aborter:
		s.Abort()
	case interface{ SetLinger(int) error }:
		_ = s.SetLinger(0) // A TCP connection then ends with a reset.
	}
	stream.Close()
}
