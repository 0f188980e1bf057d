package supervisor

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
	"github.com/agentmesh/agentmesh/internal/util/wait"
)

// The link is a proxy's one connection to its supervisor. After the request,
// the supervisor sends a byte with the listener attached. Then the proxy sends
// warnings, as lines of JSON, and gets a byte for each once it is spooled. The
// end of the link is the end of the sandbox.

const (
	linkTimeout = 30 * time.Second
	// warnTimeout is how long a refusal waits for its warning to be spooled.
	warnTimeout = 2 * time.Second
)

// serveLink is the supervisor's end. It keeps the listener open itself, so
// that connections wait for a proxy that is being replaced.
func (s *server) serveLink(w http.ResponseWriter, _ *http.Request) error {
	listener, err := s.proxyListener.SyscallConn()
	if err != nil {
		return err
	}
	hijacked, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return err
	}
	conn := hijacked.(*net.UnixConn)
	defer conn.Close()
	controlErr := listener.Control(func(fd uintptr) { _, _, err = conn.WriteMsgUnix([]byte{0}, syscall.UnixRights(int(fd)), nil) })
	err = errors.Join(err, controlErr)
	for lines := bufio.NewScanner(conn); err == nil && lines.Scan(); {
		if len(lines.Bytes()) <= maxFrameData && jsonx.Unmarshal(lines.Bytes(), new(contract.Warning)) == nil {
			s.warnAll(lines.Bytes())
		}
		_, err = conn.Write([]byte{0})
	}
	return err
}

// warnAll tells every running process, since a connection does not say which of them made it.
func (s *server) warnAll(warning []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, run := range s.runs {
		if run.spool != nil {
			run.spool.warn(warning)
		}
	}
}

// link is the proxy's end.
type link struct {
	conn    *net.UnixConn
	spooled chan struct{}
	// mu keeps one warning on its way at a time.
	mu sync.Mutex
}

// openLink takes a fresh connection to the supervisor, and returns the listener that is inside the sandbox.
func openLink(file *os.File) (*link, *net.TCPListener, error) {
	defer file.Close()
	conn, err := net.FileConn(file)
	if err != nil {
		return nil, nil, err
	}
	l := &link{conn: conn.(*net.UnixConn), spooled: make(chan struct{}, 1)}
	if err := conn.SetDeadline(time.Now().Add(linkTimeout)); err != nil {
		return nil, nil, err
	}
	if _, err := io.WriteString(conn, "GET "+pathLink+" HTTP/1.1\r\nHost: supervisor\r\n\r\n"); err != nil {
		return nil, nil, err
	}
	received, err := receiveFile(l.conn)
	if err != nil {
		return nil, nil, fmt.Errorf("receive the listener: %w", err)
	}
	defer received.Close()
	listener, err := net.FileListener(received)
	if err != nil {
		return nil, nil, err
	}
	return l, listener.(*net.TCPListener), conn.SetDeadline(time.Time{})
}

func receiveFile(conn *net.UnixConn) (*os.File, error) {
	control := make([]byte, syscall.CmsgSpace(4))
	_, size, _, _, err := conn.ReadMsgUnix(make([]byte, 1), control)
	if err != nil {
		return nil, err
	}
	if messages, err := syscall.ParseSocketControlMessage(control[:size]); err == nil && len(messages) == 1 {
		if fds, err := syscall.ParseUnixRights(&messages[0]); err == nil && len(fds) == 1 {
			return os.NewFile(uintptr(fds[0]), "received"), nil
		}
	}
	return nil, errors.New("the supervisor sent no descriptor")
}

// attend returns once the supervisor has ended.
func (l *link) attend() {
	for ack := make([]byte, 1); ; wait.Signal(l.spooled) {
		if _, err := l.conn.Read(ack); err != nil {
			return
		}
	}
}

// warn waits for the warning to be spooled, so that it comes before the exit of a command that the refusal ends.
func (l *link) warn(warning contract.Warning) {
	deadline := time.Now().Add(warnTimeout)
	l.mu.Lock()
	defer l.mu.Unlock()
	select {
	case <-l.spooled: // It answers a warning that was given up on.
	default:
	}
	_ = l.conn.SetWriteDeadline(deadline) // The write fails too.
	if _, err := l.conn.Write(append(jsonx.MustMarshal(warning), '\n')); err == nil {
		select {
		case <-l.spooled:
		case <-time.After(time.Until(deadline)):
		}
	}
}
