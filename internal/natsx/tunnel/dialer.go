package tunnel

import (
	"context"
	"errors"
	"maps"
	"sync"

	"github.com/libp2p/go-yamux/v5"
	"github.com/nats-io/nats.go"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/util/wait"
	"github.com/agentmesh/agentmesh/providers"
)

// ErrNoWorker means that no worker has taken the connection, so nothing has reached the sandbox.
var ErrNoWorker = contract.Errorf(contract.Unavailable, "no worker that can reach the sandbox answers; start one, and connect again").
	WithReason(contract.ReasonNoWorker)

// Dialer is a bridge's end of the tunnels.
type Dialer struct {
	conn    *nats.Conn
	opening wait.Locks[string]

	mu sync.Mutex
	// sessions is by route, and nil once the dialer is closed.
	sessions map[string]*yamux.Session
}

// NewDialer returns a dialer that logs in as the given connection does.
func NewDialer(like *nats.Conn) (*Dialer, error) {
	conn, err := secondConnection(like)
	return &Dialer{conn: conn, sessions: map[string]*yamux.Session{}}, err
}

// Close ends all connections.
func (d *Dialer) Close() {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, session := range d.sessions {
		session.Close()
	}
	d.sessions = nil
	d.conn.Close()
}

// Conn is a connection to a port in a sandbox.
type Conn struct{ *yamux.Stream }

// Close resets a stream that has not ended in both directions. The stream's own Close would leave the worker waiting to write.
func (c Conn) Close() error { return c.Reset() }

// Dial connects to a target through a worker of the route. The context bounds only the dial.
// The error is [providers.ErrNotListening], [ErrNoWorker], or the worker's refusal.
func (d *Dialer) Dial(ctx context.Context, route string, target Target) (Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	// The first try may be what shows that the session's worker has gone.
	for range 2 {
		session, err := d.session(ctx, route)
		if err != nil {
			break
		}
		conn, answer, err := openStream(ctx, session, target)
		switch {
		case err != nil:
			continue
		case answer.NotListening:
			return Conn{}, providers.ErrNotListening
		case answer.Error != nil:
			return Conn{}, answer.Error
		default:
			return conn, nil
		}
	}
	return Conn{}, ErrNoWorker
}

// openStream returns an open connection only with an empty verdict.
func openStream(ctx context.Context, session *yamux.Session, target Target) (_ Conn, answer verdict, _ error) {
	stream, err := session.OpenStream(ctx)
	if err != nil {
		return Conn{}, answer, err
	}
	conn := Conn{stream}
	keep := context.AfterFunc(ctx, func() { conn.Close() })
	if err = writeGreeting(conn, target); err == nil {
		err = readGreeting(conn, &answer)
	}
	if !keep() {
		err = ctx.Err()
	}
	if err != nil || answer != (verdict{}) {
		conn.Close()
	}
	return conn, answer, err
}

// session returns the route's session, and opens one if it has none that is alive.
func (d *Dialer) session(ctx context.Context, route string) (*yamux.Session, error) {
	unlock, err := d.opening.Lock(ctx, route)
	if err != nil {
		return nil, err
	}
	defer unlock()
	d.mu.Lock()
	session := d.sessions[route]
	d.mu.Unlock()
	if session != nil && !session.IsClosed() {
		return session, nil
	}
	if session, err = d.openSession(ctx, route); err != nil {
		return nil, err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.sessions == nil {
		return nil, errors.Join(nats.ErrConnectionClosed, session.Close())
	}
	maps.DeleteFunc(d.sessions, func(_ string, other *yamux.Session) bool { return other.IsClosed() })
	d.sessions[route] = session
	return session, nil
}

func (d *Dialer) openSession(ctx context.Context, route string) (*yamux.Session, error) {
	p, err := newPipe(d.conn)
	if err != nil {
		return nil, err
	}
	reply, err := d.conn.RequestWithContext(ctx, subject(route), []byte(p.inbox.Subject))
	if err != nil {
		return nil, errors.Join(err, p.Close())
	}
	p.peer = string(reply.Data)
	return yamux.Client(p, sessionConfig(), nil)
}
