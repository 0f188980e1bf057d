package bridge

import (
	"context"
	"encoding/json"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
)

// task is a follow, a watch or a command in progress on a socket, under an id that the client chose.
type task struct {
	cancel context.CancelFunc
	done   chan struct{}
}

// start runs a task, which returns its last frame. The id is free again by the time that is sent.
func (s *socket) start(ctx context.Context, frame clientFrame, run func(context.Context, clientFrame) (serverFrame, error)) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.tasks[string(frame.id)] != nil {
		return contract.Errorf(contract.InvalidArgument, "this id is in use on the socket; stop it, or choose another").
			WithField("id")
	}
	if len(s.tasks) == maxTasks {
		return contract.Errorf(contract.ResourceExhausted,
			"the socket has the limit of %d follows, watches and commands in progress; stop one, or open another socket", maxTasks)
	}
	ctx, cancel := context.WithCancel(ctx)
	t := &task{cancel, make(chan struct{})}
	s.tasks[string(frame.id)] = t
	s.running.Go(func() {
		defer close(t.done)
		defer cancel()
		s.recovering(ctx, func() {
			last, err := run(ctx, frame)
			s.finish(ctx, frame.id, last, err)
		})
	})
	return nil
}

// finish frees a task's id, and sends its last frame or its error.
func (s *socket) finish(ctx context.Context, id json.RawMessage, last serverFrame, err error) {
	if last.sent != nil {
		defer last.sent()
	}
	s.mu.Lock()
	delete(s.tasks, string(id))
	s.mu.Unlock()
	if err == nil {
		err = s.checkGrant()
	}
	switch {
	case ctx.Err() != nil:
	case err != nil:
		s.refuse(ctx, id, err)
	default:
		_ = s.send(last)
	}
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

// follow sends a turn's events. It holds s.paging from reading a page until that is sent, so that a socket has one page
// in memory however many turns it follows.
func (s *socket) follow(ctx context.Context, frame clientFrame) (serverFrame, error) {
	reader, err := s.bridge.readTurn(ctx, s.currentGrant(), frame.RunID, frame.LastEventID)
	if err != nil {
		return serverFrame{}, err
	}
	defer reader.Close()
	for {
		if err := reader.Await(ctx); err != nil {
			return serverFrame{}, err
		}
		if !s.paging.TryAcquire(1) {
			reader.Shed()
			if err := s.paging.Acquire(ctx, 1); err != nil {
				return serverFrame{}, err
			}
		}
		page, err := reader.Next(ctx, pageSize, 0)
		if err == nil && page.Done {
			last := eventsFrame(frame.id, page.Events, true)
			last.sent = func() { s.paging.Release(1) }
			return last, nil
		}
		if err == nil {
			err = s.sendPage(ctx, frame.id, page.Events)
		}
		s.paging.Release(1)
		if err != nil {
			return serverFrame{}, err
		}
	}
}

func (s *socket) watch(ctx context.Context, frame clientFrame) (serverFrame, error) {
	grant := s.currentGrant()
	op, _ := events.Lookup(events.EventList)
	if err := s.bridge.authorize(ctx, grant, op, nil); err != nil {
		return serverFrame{}, err
	}
	request := contract.ListEventsRequest{LastEventID: frame.LastEventID, MaxAge: frame.MaxAge}
	reader, err := s.bridge.db.Events.NewReader(ctx, grant.Tenant, request)
	if err != nil {
		return serverFrame{}, err
	}
	for {
		page, err := reader.Next(ctx, pageSize, contract.MaxPollWait)
		if err != nil {
			return serverFrame{}, err
		}
		if len(page.Events) == 0 {
			continue
		}
		if err := s.sendPage(ctx, frame.id, page.Events); err != nil {
			return serverFrame{}, err
		}
	}
}

// sendPage sends events under a task's id. It checks ctx itself, because a reader that is served from memory does not.
func (s *socket) sendPage(ctx context.Context, id json.RawMessage, page []json.RawMessage) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if err := s.checkGrant(); err != nil {
		return err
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
	grant := s.currentGrant()
	grant.ExpiresAt = time.Time{} // The socket closes itself at expiry, and its token may be renewed before then.
	data, err := s.bridge.forward(ctx, grant, op, events.Command{Tenant: grant.Tenant, Op: op.Name, Data: frame.data})
	return serverFrame{Type: "reply", ID: frame.id, Data: data}, err
}
