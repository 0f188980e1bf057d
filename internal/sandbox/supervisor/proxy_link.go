package supervisor

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"sync"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
	"github.com/agentmesh/agentmesh/internal/util/wait"
)

// The link is a proxy's one connection to its supervisor. After the proxy's request,
// the supervisor sends one byte with the listener's descriptor attached. Then the proxy sends
// warnings, as lines of JSON, and gets one byte for each once it is spooled. When the
// link closes, the proxy knows that the sandbox has ended.
const (
	linkTimeout = 30 * time.Second
	// warnTimeout is how long a refusal waits for its warning to be spooled.
	warnTimeout = 2 * time.Second
)

// linkServer is the supervisor's end of the link.
type linkServer struct {
	// listener is inside the sandbox. The supervisor hands it to each proxy and never accepts from it.
	// It keeps it open, so that connections wait while a proxy is being replaced.
	listener *net.TCPListener
	warn     func(warning []byte)
}

func (s linkServer) serve(w http.ResponseWriter, _ *http.Request) error {
	conn, err := handOver(w, s.listener)
	if err != nil {
		return err
	}
	defer conn.Close()
	lines := bufio.NewScanner(conn)
	for lines.Scan() {
		if len(lines.Bytes()) <= maxFrameData && jsonx.Unmarshal(lines.Bytes(), new(contract.Warning)) == nil {
			s.warn(lines.Bytes())
		}
		if _, err := conn.Write([]byte{0}); err != nil {
			return err
		}
	}
	return nil
}

// link is the proxy's end of the link.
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

// readAcks passes on the supervisor's acknowledgements, and returns once the supervisor has ended.
func (l *link) readAcks() {
	ack := make([]byte, 1)
	for {
		if _, err := l.conn.Read(ack); err != nil {
			return
		}
		wait.Signal(l.spooled)
	}
}

// warn waits for the warning to be spooled, so that it comes before the exit of a command that the refusal ends.
func (l *link) warn(warning contract.Warning) {
	deadline := time.Now().Add(warnTimeout)
	l.mu.Lock()
	defer l.mu.Unlock()
	select {
	case <-l.spooled: // Discard the late acknowledgement of a warning that timed out.
	default:
	}
	_ = l.conn.SetWriteDeadline(deadline) // If this fails, so does the write.
	if _, err := l.conn.Write(append(jsonx.MustMarshal(warning), '\n')); err == nil {
		select {
		case <-l.spooled:
		case <-time.After(time.Until(deadline)):
		}
	}
}
