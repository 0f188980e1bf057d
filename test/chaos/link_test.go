//go:build e2e && linux

package chaos

import (
	"net"
	"sync"
	"testing"
	"time"

	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

// link is a loopback proxy whose traffic can be delayed, held or cut.
type link struct {
	addr, target string

	mu    sync.Mutex
	conns map[net.Conn]bool
	delay time.Duration
	down  bool
	// flowing is locked while the link holds its traffic back.
	flowing sync.RWMutex
}

func newLink(t *testing.T, target string) *link {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testkit.Must(t, err)
	l := &link{addr: listener.Addr().String(), target: target, conns: map[net.Conn]bool{}}
	var relays sync.WaitGroup
	t.Cleanup(func() {
		listener.Close()
		l.setDown(true)
		relays.Wait()
	})
	relays.Go(func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			far, err := net.DialTimeout("tcp", target, time.Second)
			if err != nil || !l.track(near, far) {
				near.Close()
				continue
			}
			relays.Go(func() { l.relay(near, far) })
			relays.Go(func() { l.relay(far, near) })
		}
	})
	return l
}

func (l *link) track(near, far net.Conn) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.down {
		far.Close()
		return false
	}
	l.conns[near], l.conns[far] = true, true
	return true
}

func (l *link) relay(from, to net.Conn) {
	for buffer, err := make([]byte, 64<<10), error(nil); err == nil; {
		var n int
		n, err = from.Read(buffer)
		if n == 0 {
			continue
		}
		l.mu.Lock()
		delay := l.delay
		l.mu.Unlock()
		time.Sleep(delay) // This is the fault: a slow network.
		l.flowing.RLock()
		l.flowing.RUnlock() //nolint:staticcheck // It only waits.
		_, err = to.Write(buffer[:n])
	}
	to.Close()
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.conns, to)
}

// setDown cuts the link, which loses what is on its way, or mends it.
func (l *link) setDown(down bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.down = down
	if down {
		for conn := range l.conns {
			conn.Close()
		}
	}
}

func (l *link) setDelay(delay time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.delay = delay
}
