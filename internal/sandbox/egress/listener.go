package egress

import (
	"net"
	"sync"
)

// maxConnections bounds what one sandbox can make its proxy hold. Further ones wait in the kernel's queue.
const maxConnections = 512

type limitedListener struct {
	*net.TCPListener
	slots chan struct{}
}

func limit(listener *net.TCPListener) net.Listener {
	return limitedListener{listener, make(chan struct{}, maxConnections)}
}

func (l limitedListener) Accept() (net.Conn, error) {
	l.slots <- struct{}{}
	release := sync.OnceFunc(func() { <-l.slots })
	conn, err := l.AcceptTCP()
	if err != nil {
		release()
		return nil, err
	}
	return &limitedConn{conn, release}, nil
}

type limitedConn struct {
	*net.TCPConn
	release func()
}

func (c *limitedConn) Close() error {
	defer c.release()
	return c.TCPConn.Close()
}
