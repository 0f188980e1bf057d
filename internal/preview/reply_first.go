package preview

import (
	"net"
	"sync"
)

// replyFirst is a connection whose failed write returns only once it has been closed.
//
// A server that refuses an upload, as with 413, may close without reading it. An [http.Transport] that learns of the failed write first
// throws the reply away. It closes the connection by itself when the reply has ended, or has turned out not to come.
type replyFirst struct {
	net.Conn
	closed    chan struct{}
	markClose func()
}

func newReplyFirst(conn net.Conn) replyFirst {
	closed := make(chan struct{})
	return replyFirst{conn, closed, sync.OnceFunc(func() { close(closed) })}
}

func (c replyFirst) Write(data []byte) (int, error) {
	n, err := c.Conn.Write(data)
	if err != nil {
		<-c.closed
	}
	return n, err
}

func (c replyFirst) Close() error {
	c.markClose()
	return c.Conn.Close()
}
