package duplex

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/coder/websocket"
)

// MaxMessageBytes bounds a message of a WebSocket that carries a stream.
const MaxMessageBytes = 64 << 10

// FromWebSocket returns the stream that a WebSocket carries. Its bytes are in binary messages, and an empty one ends a direction.
// If the socket closes before that, the stream has been cut. An empty text message is a [Heartbeat].
func FromWebSocket(conn *websocket.Conn) *SocketStream {
	conn.SetReadLimit(MaxMessageBytes)
	return &SocketStream{conn: conn}
}

// Heartbeat keeps a proxy from closing a silent socket. A ping would not do: the library closes a socket on which
// it cannot answer one within five seconds, which is so whenever the other side's reader has stalled.
func Heartbeat(ctx context.Context, conn *websocket.Conn) error {
	return conn.Write(ctx, websocket.MessageText, nil)
}

// SocketStream is a [Stream] in a WebSocket. It needs no context, because closing the socket ends its reads and writes.
type SocketStream struct {
	conn   *websocket.Conn
	unread []byte
	ended  bool
}

// Read implements [Stream].
func (s *SocketStream) Read(into []byte) (int, error) {
	if len(s.unread) == 0 && !s.ended {
		message, err := s.next()
		if err != nil {
			return 0, err
		}
		s.unread, s.ended = message, len(message) == 0
		if s.ended {
			go s.awaitClose()
		}
	}
	if s.ended {
		return 0, io.EOF
	}
	n := copy(into, s.unread)
	s.unread = s.unread[n:]
	return n, nil
}

// next returns the next message that is no heartbeat.
func (s *SocketStream) next() ([]byte, error) {
	for {
		kind, message, err := s.conn.Read(context.Background())
		switch {
		case err != nil:
			return nil, fmt.Errorf("the connection was cut: %v", err) //nolint:errorlint // It must not pass for io.EOF.
		case kind == websocket.MessageBinary:
			return message, nil
		case len(message) > 0:
			return nil, errors.New("only binary messages can be carried")
		}
	}
}

// awaitClose returns when the socket closes, which only a reader notices. No data may follow the end of a direction.
func (s *SocketStream) awaitClose() {
	if _, err := s.next(); err == nil {
		s.Abort()
	}
}

// Write implements [Stream].
func (s *SocketStream) Write(data []byte) (written int, _ error) {
	for message := range slices.Chunk(data, MaxMessageBytes) {
		if err := s.conn.Write(context.Background(), websocket.MessageBinary, message); err != nil {
			return written, err
		}
		written += len(message)
	}
	return written, nil
}

// CloseWrite implements [Stream].
func (s *SocketStream) CloseWrite() error {
	return s.conn.Write(context.Background(), websocket.MessageBinary, nil)
}

// Close implements [Stream].
func (s *SocketStream) Close() error { return s.conn.Close(websocket.StatusNormalClosure, "") }

// Abort implements [Aborter]. Unlike Close, it does not wait for the other side.
func (s *SocketStream) Abort() { _ = s.conn.CloseNow() }
