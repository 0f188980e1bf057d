package bridge

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/coder/websocket"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/jsonx"
	"github.com/agentmesh/agentmesh/internal/wait"
)

const (
	authTimeout  = 10 * time.Second
	maxAuthBytes = 16 << 10
	// maxTasks bounds the follows, watches and commands in progress on one socket.
	maxTasks = 128
	// closeUnauthenticated tells a client not to reconnect with the same token.
	closeUnauthenticated websocket.StatusCode = 4401
)

// socket is one WebSocket connection.
type socket struct {
	*bridge
	conn   *websocket.Conn
	tenant string

	running sync.WaitGroup
	mu      sync.Mutex
	tasks   map[string]*task
}

// task is what one client-chosen id stands for.
type task struct {
	cancel context.CancelFunc
	done   chan struct{}
}

func (b *bridge) serveSocket(w http.ResponseWriter, r *http.Request) error {
	conn, err := websocket.Accept(w, r, nil)
	if err != nil {
		return nil // Accept has written the refusal.
	}
	conn.SetReadLimit(-1) // read applies the limit, so that it can name it.
	s := &socket{bridge: b, conn: conn, tasks: map[string]*task{}}
	defer context.AfterFunc(r.Context(), func() { conn.Close(websocket.StatusGoingAway, "the bridge is stopping; reconnect") })()

	ctx, cancel := context.WithCancel(context.WithoutCancel(r.Context()))
	defer s.running.Wait()
	defer conn.CloseNow() //nolint:errcheck // It is often closed already.
	defer cancel()
	if !s.authenticate(ctx) {
		return nil
	}
	defer wait.Every(ctx, b.config.Heartbeat, func(context.Context) { _ = s.send(serverFrame{Type: "heartbeat"}) })()
	for {
		text, ok := s.read(ctx, contract.MaxMessageBytes)
		if !ok {
			return nil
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

// authenticate handles the first frame, and reports whether the socket may go on.
func (s *socket) authenticate(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, authTimeout)
	defer cancel()
	text, ok := s.read(ctx, maxAuthBytes)
	if !ok {
		return false
	}
	frame, err := parseFrame(text)
	if err == nil && frame.Type == "auth" {
		s.tenant, err = s.tokens.tenant(frame.Token)
	}
	if err != nil || s.tenant == "" {
		s.refuse(ctx, frame.id, contract.Errorf(contract.Unauthenticated, `the first frame must be {"type":"auth","token":…}, with a known token`))
		return false
	}
	return s.send(serverFrame{Type: "ready"}) == nil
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
	return s.conn.Write(ctx, websocket.MessageText, jsonx.MustMarshal(frame))
}

func (s *socket) refuse(ctx context.Context, id json.RawMessage, err error) {
	refusal := public(ctx, err)
	_ = s.send(serverFrame{Type: "error", ID: id, Error: refusal}) // The read loop notices a closed socket.
	if refusal.Code == contract.Unauthenticated {
		s.conn.Close(closeUnauthenticated, "unauthenticated")
	}
}

func (s *socket) handle(ctx context.Context, frame clientFrame) error {
	switch frame.Type {
	case "auth":
		if tenant, err := s.tokens.tenant(frame.Token); err != nil || tenant != s.tenant {
			return contract.Errorf(contract.Unauthenticated, "the token is unknown, or of another tenant than the first")
		}
		_ = s.send(serverFrame{Type: "ready"})
		return nil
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

// start runs a task, which returns its last frame. The id is free again by the time that is sent.
func (s *socket) start(ctx context.Context, frame clientFrame, run func(context.Context, clientFrame) (serverFrame, error)) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.tasks[string(frame.id)] != nil {
		return contract.Errorf(contract.InvalidArgument, "this id is in use on the socket; stop it, or choose another").WithField("id")
	}
	if len(s.tasks) == maxTasks {
		return contract.Errorf(contract.ResourceExhausted, "the socket has the limit of %d follows, watches and commands in progress; stop one, or open another socket", maxTasks)
	}
	ctx, cancel := context.WithCancel(ctx)
	t := &task{cancel, make(chan struct{})}
	s.tasks[string(frame.id)] = t
	s.running.Go(func() {
		defer close(t.done)
		defer cancel()
		last, err := run(ctx, frame)
		s.mu.Lock()
		delete(s.tasks, string(frame.id))
		s.mu.Unlock()
		switch {
		case ctx.Err() != nil:
		case err != nil:
			s.refuse(ctx, frame.id, err)
		default:
			_ = s.send(last)
		}
	})
	return nil
}

// stop ends a task before the next frame is read. It never cancels the turn itself.
func (s *socket) stop(id json.RawMessage) {
	s.mu.Lock()
	t := s.tasks[string(id)]
	s.mu.Unlock()
	if t != nil {
		t.cancel()
		<-t.done
	}
}

func (s *socket) follow(ctx context.Context, frame clientFrame) (serverFrame, error) {
	reader, err := s.store.ReadTurn(ctx, s.tenant, frame.RunID, frame.LastEventID)
	if err != nil {
		return serverFrame{}, err
	}
	defer reader.Close()
	for {
		page, err := reader.Next(ctx, pageSize, contract.MaxPollWait)
		if err == nil && !page.Done && len(page.Events) > 0 {
			err = s.sendPage(ctx, frame.id, page.Events)
		}
		if err != nil || page.Done {
			return eventsFrame(frame.id, page.Events, true), err
		}
	}
}

func (s *socket) watch(ctx context.Context, frame clientFrame) (serverFrame, error) {
	reader, err := s.store.Events.NewReader(ctx, s.tenant, frame.LastEventID, "")
	for err == nil {
		var page contract.ListEventsReply
		if page, err = reader.Next(ctx, pageSize, contract.MaxPollWait); len(page.Events) > 0 {
			err = s.sendPage(ctx, frame.id, page.Events)
		}
	}
	return serverFrame{}, err
}

// sendPage fails if the task was stopped, which reading from memory would not notice.
func (s *socket) sendPage(ctx context.Context, id json.RawMessage, page []json.RawMessage) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if s.send(eventsFrame(id, page, false)) != nil {
		return context.Canceled
	}
	return nil
}

func (s *socket) command(ctx context.Context, frame clientFrame) (serverFrame, error) {
	op, err := requestable(frame.Op)
	if err != nil {
		return serverFrame{}, err
	}
	data, err := s.forward(ctx, op, events.Command{Tenant: s.tenant, Op: op.Name, Data: frame.data})
	return serverFrame{Type: "reply", ID: frame.id, Data: data}, err
}
