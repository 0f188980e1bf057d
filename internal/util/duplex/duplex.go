// Package duplex joins streams of bytes whose two directions end separately, as those of TCP do.
package duplex

import (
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

// Join copies in both directions until both have ended, and then closes both streams.
// If a copy fails, it aborts both streams at once, and returns that error.
func Join(a, b Stream) error {
	defer a.Close()
	defer b.Close()
	var failure error
	var failing sync.Once
	pass := func(to, from Stream) {
		if err := copyToEnd(to, from); err != nil {
			failing.Do(func() {
				failure = err
				abort(a)
				abort(b)
			})
		}
	}
	var backwards sync.WaitGroup
	backwards.Go(func() { pass(a, b) })
	pass(b, a)
	backwards.Wait()
	return failure
}

// copyToEnd reads little at a time until a read fills its buffer, since most connections are idle or carry short messages.
func copyToEnd(to, from Stream) error {
	const small, large = 4 << 10, 64 << 10
	for buffer := make([]byte, small); ; {
		n, err := from.Read(buffer)
		if n > 0 {
			if _, err := to.Write(buffer[:n]); err != nil {
				return err
			}
		}
		if err == io.EOF { //nolint:errorlint // An error that only wraps it is a broken stream.
			return to.CloseWrite()
		}
		if err != nil {
			return err
		}
		if n == len(buffer) && n < large {
			buffer = make([]byte, large)
		}
	}
}

func abort(stream Stream) {
	switch s := stream.(type) {
	case Aborter:
		s.Abort()
	case interface{ SetLinger(int) error }:
		_ = s.SetLinger(0) // A TCP connection then ends with a reset.
	}
	stream.Close()
}
