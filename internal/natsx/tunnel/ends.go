package tunnel

import (
	"errors"
	"net"
	"os"
	"time"

	"github.com/libp2p/go-yamux/v5"

	"github.com/agentmesh/agentmesh/internal/util/duplex"
)

// workerEnd is a stream as the worker has it.
type workerEnd struct{ Conn }

// Abort implements [duplex.Aborter]. It ends the stream in order first, because a bare reset discards what the bridge has yet to read.
// That can be a whole reply, from a server that has closed its socket without reading all of the request.
func (e workerEnd) Abort() {
	_ = e.CloseWrite() // If this fails, the stream is broken already.
	e.Close()
}

// wasReset takes no data and does not wait. Only the stream's reader may call it.
func (e workerEnd) wasReset() bool {
	_ = e.SetReadDeadline(time.Now())
	defer e.SetReadDeadline(time.Time{}) //nolint:errcheck // It cannot fail.
	_, err := e.Read(nil)
	return errors.Is(err, yamux.ErrStreamReset)
}

// sandboxEnd is the connection in the sandbox to which a stream is joined.
type sandboxEnd struct {
	net.Conn
	stream workerEnd
}

// Write waits for a server that does not read only as long as the bridge does. Nothing else reads the stream meanwhile.
func (e sandboxEnd) Write(data []byte) (written int, _ error) {
	const lookEvery = time.Second
	for {
		_ = e.SetWriteDeadline(time.Now().Add(lookEvery)) // If this fails, so does the write.
		n, err := e.Conn.Write(data[written:])
		if written += n; !errors.Is(err, os.ErrDeadlineExceeded) || e.stream.wasReset() {
			return written, err
		}
	}
}

// CloseWrite closes a connection that cannot end one direction alone.
func (e sandboxEnd) CloseWrite() error {
	if halves, ok := e.Conn.(interface{ CloseWrite() error }); ok {
		return halves.CloseWrite()
	}
	return e.Close()
}

// Abort implements [duplex.Aborter].
func (e sandboxEnd) Abort() { duplex.Abort(e.Conn) }
