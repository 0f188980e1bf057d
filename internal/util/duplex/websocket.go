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
// If the socket closes before that, the stream has been cut.
func FromWebSocket(conn *websocket.Conn) Stream {
	conn.SetReadLimit(MaxMessageBytes)
	return &socketStream{conn: conn}
}

// socketStream needs no context, because closing the socket ends its reads and writes.
type socketStream struct {
	conn   *websocket.Conn
	unread []byte
	ended  bool
}

func (s *socketStream) Read(into []byte) (int, error) {
	if len(s.unread) == 0 && !s.ended {
		kind, message, err := s.conn.Read(context.Background())
		if err != nil {
			return 0, fmt.Errorf("the connection was cut: %v", err) //nolint:errorlint // It must not pass for io.EOF.
		}
		if kind != websocket.MessageBinary {
			return 0, errors.New("only binary messages can be carried")
		}
		s.unread, s.ended = message, len(message) == 0
		if s.ended {
			s.conn.CloseRead(context.Background()) // This goes on answering pings, and notices a close.
		}
	}
	if s.ended {
		return 0, io.EOF
	}
	n := copy(into, s.unread)
	s.unread = s.unread[n:]
	return n, nil
}

func (s *socketStream) Write(data []byte) (written int, _ error) {
	for message := range slices.Chunk(data, MaxMessageBytes) {
		if err := s.conn.Write(context.Background(), websocket.MessageBinary, message); err != nil {
			return written, err
		}
		written += len(message)
	}
	return written, nil
}

func (s *socketStream) CloseWrite() error {
	return s.conn.Write(context.Background(), websocket.MessageBinary, nil)
}

func (s *socketStream) Close() error { return s.conn.Close(websocket.StatusNormalClosure, "") }

// Abort implements [Aborter]. Unlike Close, it does not wait for the other side.
func (s *socketStream) Abort() { _ = s.conn.CloseNow() }
