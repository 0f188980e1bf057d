package bridge

import (
	"cmp"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/coder/websocket"
	"github.com/rs/zerolog"
	"golang.org/x/sync/semaphore"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/app/telemetry"
	"github.com/agentmesh/agentmesh/internal/model/token"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
	"github.com/agentmesh/agentmesh/internal/util/wait"
)

const (
	authTimeout  = 10 * time.Second
	maxAuthBytes = 16 << 10
	// maxTasks bounds the follows, watches and commands in progress on one socket.
	maxTasks = 128
	// closeUnauthenticated tells a client to reconnect only with another token.
	closeUnauthenticated websocket.StatusCode = 4401
)

// socket is one WebSocket connection.
type socket struct {
	bridge *bridge
	conn   *websocket.Conn
	// paging is held from reading a page of a log until it is sent.
	paging *semaphore.Weighted
	// expiry closes the socket when its token ends, or if it has sent none in time.
	expiry *time.Timer

	running   sync.WaitGroup
	mu        sync.Mutex
	heartbeat *time.Timer
	grant     token.Grant
	tasks     map[string]*task
}

func (b *bridge) serveSocket(w http.ResponseWriter, r *http.Request) error {
	conn, err := websocket.Accept(w, r, &websocket.AcceptOptions{InsecureSkipVerify: true}) // The origin has been checked.
	if err != nil {
		return nil //nolint:nilerr // Accept has written the refusal.
	}
	s := &socket{bridge: b, conn: conn, paging: semaphore.NewWeighted(1), tasks: map[string]*task{}}
	// The socket gets a new goroutine, so that returning frees the request and the large stack that served it.
	b.sockets.Go(func() { s.serve(b.lifetime) })
	return nil
}

// serve reads frames until the socket closes, and closes it if ctx ends first.
func (s *socket) serve(ctx context.Context) {
	defer telemetry.Hold(telemetry.Viewers, "websocket")()
	s.conn.SetReadLimit(-1) // read applies the limit, so that it can name it.
	stopClosing := context.AfterFunc(ctx, func() { s.conn.Close(websocket.StatusGoingAway, "the bridge is stopping; reconnect") })
	defer stopClosing()

	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer s.running.Wait()
	defer s.conn.CloseNow() //nolint:errcheck // It is often closed already.
	defer cancel()
	// The expiry and the heartbeat are timers, because a goroutine for each would be a large part of a viewer's memory.
	s.expiry = time.AfterFunc(authTimeout, func() { s.recovering(ctx, func() { s.expire(ctx) }) })
	defer s.expiry.Stop()
	s.recovering(ctx, func() { s.readFrames(ctx) })
}

// recovering runs a part of the socket's work. If that panics, only this socket is closed, and its client reconnects.
func (s *socket) recovering(ctx context.Context, work func()) {
	if err := wait.Catch(work); err != nil {
		zerolog.Ctx(ctx).Error().Err(err).Msg("socket failed")
		s.conn.Close(websocket.StatusInternalError, "the bridge failed; reconnect")
	}
}

func (s *socket) readFrames(ctx context.Context) {
	if !s.readAuth(ctx) {
		return
	}
	s.scheduleHeartbeat(ctx)
	defer s.stopHeartbeats()
	for {
		text, ok := s.read(ctx, contract.MaxMessageBytes)
		if !ok {
			return
		}
		frame, err := parseFrame(text)
		if err == nil {
			err = s.handle(ctx, frame)
		}
		if err != nil {
			s.refuse(ctx, frame.id, err)
		}
	}
}

var errNoAuth = contract.Errorf(contract.Unauthenticated,
	`the first frame must be {"type":"auth","token":…}, within %v`, authTimeout)

// readAuth handles the first frame, and reports whether the socket may go on.
func (s *socket) readAuth(ctx context.Context) bool {
	text, ok := s.read(ctx, maxAuthBytes)
	if !ok {
		return false
	}
	frame, err := parseFrame(text)
	if err != nil || frame.Type != "auth" {
		err = errNoAuth
	} else {
		err = s.accept(ctx, frame.Token)
	}
	if err != nil {
		s.refuse(ctx, frame.id, err)
	}
	return err == nil
}

// accept takes the socket's first token, or a renewal. A renewal must have the same scope, because the tasks in
// progress go on under it.
func (s *socket) accept(ctx context.Context, text string) error {
	grant, err := s.bridge.authenticate(ctx, text)
	if err != nil {
		return err
	}
	if earlier := s.currentGrant(); earlier.Tenant != "" && earlier.Scope != grant.Scope {
		return contract.Errorf(contract.Unauthenticated,
			"the token is for another tenant, turn or environment than the first; open another socket for it")
	}
	s.mu.Lock()
	s.grant = grant
	s.mu.Unlock()
	s.expiry.Stop()
	if !grant.ExpiresAt.IsZero() {
		s.expiry.Reset(time.Until(grant.ExpiresAt))
	}
	ready := serverFrame{Type: "ready", ExpiresAt: grant.ExpiresAt, Heartbeat: contract.ToMillis(s.bridge.config.Heartbeat)}
	_ = s.send(ready) // The read loop notices a closed socket.
	return nil
}

func (s *socket) currentGrant() token.Grant {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.grant
}

// checkGrant returns an error if the socket's token has expired or been revoked.
func (s *socket) checkGrant() error { return s.bridge.checkGrant(s.currentGrant()) }

func (s *socket) expire(ctx context.Context) {
	if s.currentGrant().Tenant == "" {
		s.refuse(ctx, nil, errNoAuth)
	} else {
		s.refuse(ctx, nil, errExpired)
	}
}

// scheduleHeartbeat starts heartbeats. They go on until one fails, which happens once the socket is closed.
func (s *socket) scheduleHeartbeat(ctx context.Context) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.heartbeat = time.AfterFunc(s.bridge.config.Heartbeat, func() { s.recovering(ctx, func() { s.sendHeartbeat(ctx) }) })
}

func (s *socket) sendHeartbeat(ctx context.Context) {
	if err := s.checkGrant(); err != nil {
		s.refuse(ctx, nil, err)
	}
	if s.send(serverFrame{Type: "heartbeat"}) == nil {
		s.scheduleHeartbeat(ctx)
	}
}

func (s *socket) stopHeartbeats() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.heartbeat.Stop()
}

// read returns the next frame's text, or false once the socket is closed.
func (s *socket) read(ctx context.Context, limit int) (_ []byte, ok bool) {
	_, reader, err := s.conn.Reader(ctx)
	if err != nil {
		return nil, false
	}
	text, err := io.ReadAll(io.LimitReader(reader, int64(limit)+1))
	if len(text) > limit {
		s.refuse(ctx, nil, contract.Refusal(jsonx.Oversize("", limit)))
		s.conn.Close(websocket.StatusMessageTooBig, "the frame is too large")
		return nil, false
	}
	return text, err == nil
}

// send writes one frame. If that times out, the socket closes.
func (s *socket) send(frame serverFrame) error {
	ctx, cancel := context.WithTimeout(context.Background(), ioTimeout)
	defer cancel()
	buffer := buffers.Get().(*[]byte)
	defer buffers.Put(buffer)
	*buffer = frame.appendTo((*buffer)[:0])
	return s.conn.Write(ctx, websocket.MessageText, *buffer)
}

func (s *socket) refuse(ctx context.Context, id json.RawMessage, err error) {
	refusal := public(ctx, err)
	_ = s.send(serverFrame{Type: "error", ID: id, Error: refusal}) // The read loop notices a closed socket.
	if refusal.Code == contract.Unauthenticated {
		s.conn.Close(closeUnauthenticated, cmp.Or(string(refusal.Details.Reason), string(refusal.Code)))
	}
}

func (s *socket) handle(ctx context.Context, frame clientFrame) error {
	// Check the token for each frame, because a client that does not read can hold up the socket's close.
	if err := s.checkGrant(); err != nil && frame.Type != "auth" {
		return err
	}
	switch frame.Type {
	case "auth":
		return s.accept(ctx, frame.Token)
	case "follow":
		return s.start(ctx, frame, s.follow)
	case "watch":
		return s.start(ctx, frame, s.watch)
	case "command":
		return s.start(ctx, frame, s.command)
	default:
		s.stop(frame.id)
		return nil
	}
}
