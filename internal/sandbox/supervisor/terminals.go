package supervisor

import (
	"cmp"
	"context"
	"crypto/rand"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/agentmesh/agentmesh/contract"
)

// terminals serves [providers.Terminals].
type terminals struct {
	shells shells

	mu sync.Mutex
	// all has the oldest first.
	all []*terminal
}

func (ts *terminals) routes(mux controlMux) {
	AttachTerminal.serve(mux, ts.attach)
	ListTerminals.serve(mux, ts.list)
	TerminalEvents.serve(mux, ts.events)
	WriteTerminal.serve(mux, ts.write)
	ResizeTerminal.serve(mux, ts.resize)
	DetachTerminal.serve(mux, ts.detach)
	CloseTerminal.serve(mux, ts.close)
}

func (t *terminal) snapshot() contract.Terminal {
	t.Lock()
	defer t.Unlock()
	return t.ref
}

// with finds a terminal by its id, and calls use while holding the terminal's lock.
func (ts *terminals) with(id string, use func(*terminal) error) error {
	ts.mu.Lock()
	all := slices.Clone(ts.all)
	ts.mu.Unlock()
	for _, t := range all {
		if t.snapshot().TerminalSessionID == id {
			t.Lock()
			defer t.Unlock()
			return use(t)
		}
	}
	return contract.Errorf(contract.NotFound, "there is no such terminal; see terminal.list").WithField("terminalSessionId")
}

func (t *terminal) requireRunning() error {
	if !t.ref.IsRunning {
		return contract.Errorf(contract.Gone, "the terminal has ended; open another")
	}
	return nil
}

// attached returns a connection, unless it has detached.
func (t *terminal) attached(id string) (*connection, error) {
	if c := t.connections[id]; c != nil && !c.detached {
		return c, nil
	}
	return nil, contract.Errorf(contract.FailedPrecondition,
		"the connection is not attached; send terminal.attach first").WithField("connectionId")
}

func (ts *terminals) attach(_ context.Context, request contract.AttachRequest) (reply contract.TerminalReply, _ error) {
	request.ConnectionID = cmp.Or(request.ConnectionID, strings.ToLower(rand.Text()))
	if request.TerminalSessionID == "" {
		t, err := ts.open(request)
		if err != nil {
			return reply, err
		}
		t.Lock()
		defer t.Unlock()
		return t.connect(request)
	}
	err := ts.with(request.TerminalSessionID, func(t *terminal) (err error) {
		if request.ParentExecutionID != "" && request.ParentExecutionID != t.ref.ParentExecutionID {
			return contract.Errorf(contract.NotFound, "the terminal has another parentExecutionId")
		}
		if err := t.requireRunning(); err != nil {
			return err
		}
		reply, err = t.connect(request)
		return err
	})
	if contract.CodeOf(err) != "" {
		return contract.TerminalReply{Status: contract.TerminalUnavailable, Reason: contract.Public(err).Message}, nil
	}
	return reply, err
}

// open opens a terminal, unless the request's connection id has opened one already. It then returns that.
func (ts *terminals) open(request contract.AttachRequest) (*terminal, error) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	if i := slices.IndexFunc(ts.all, func(t *terminal) bool { return t.openedBy == request.ConnectionID }); i >= 0 {
		if ts.all[i].snapshot().Command != request.Command {
			return nil, contract.Conflict("connectionId", []string{"command"}).WithField("connectionId")
		}
		return ts.all[i], nil
	}
	if len(ts.all) >= contract.MaxTerminals {
		ended := slices.IndexFunc(ts.all, func(t *terminal) bool { return !t.snapshot().IsRunning })
		if ended < 0 {
			return nil, contract.Errorf(contract.FailedPrecondition,
				"the environment has its limit of %d terminals; close one", contract.MaxTerminals)
		}
		ts.all = slices.Delete(ts.all, ended, ended+1)
	}
	t, err := ts.shells.openTerminal(request)
	if err != nil {
		return nil, err
	}
	ts.all = append(ts.all, t)
	return t, nil
}

func (ts *terminals) list(context.Context, contract.EnvironmentRequest) (reply contract.ListTerminalsReply, _ error) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	for _, t := range ts.all {
		ref := t.snapshot()
		ref.Command = contract.Prefix(ref.Command, 1024) // So that all fit in a reply.
		reply.Terminals = append(reply.Terminals, ref)
	}
	return reply, nil
}

func (ts *terminals) events(ctx context.Context, request contract.TerminalEventsRequest) (contract.TerminalEventsReply, error) {
	var reply contract.TerminalEventsReply
	err := ts.with(request.TerminalSessionID, func(t *terminal) error {
		c := cmp.Or(t.connections[request.ConnectionID], &connection{start: t.frames[0].Seq - 1})
		since := c.start
		if request.Since != nil {
			since = *request.Since
		}
		if since > t.latest {
			return contract.Errorf(contract.CursorInvalid, "since is past the terminal's last frame").WithField("since")
		}
		c.read, c.seenAt = since, time.Now()
		t.notify()
		c.polls++
		_ = t.fit() // A viewer may be back. The frames must reach it even if the terminal is ending, and so cannot be resized.
		t.await(ctx, request.Wait.Duration(), func() bool {
			c.seenAt = time.Now()
			return t.latest > since || !t.ref.IsRunning
		})
		c.polls, c.heardAt = c.polls-1, time.Now()
		reply = t.page(since)
		return nil
	})
	return reply, err
}

func (ts *terminals) write(_ context.Context, request contract.TerminalInputRequest) (contract.Empty, error) {
	return contract.Empty{}, ts.with(request.TerminalSessionID, func(t *terminal) error {
		c, err := t.attached(request.ConnectionID)
		if err != nil {
			return err
		}
		c.heardAt = time.Now()
		if request.Seq != 0 && request.Seq <= c.written {
			return nil
		}
		data, err := request.Bytes()
		if err != nil {
			return err
		}
		if err := t.requireRunning(); err != nil {
			return err
		}
		if err := t.input.push(data); err != nil {
			return err
		}
		c.written, t.ref.LastActivityAt = max(c.written, request.Seq), time.Now().UTC()
		return nil
	})
}

func (ts *terminals) resize(_ context.Context, request contract.ResizeRequest) (contract.Empty, error) {
	return contract.Empty{}, ts.with(request.TerminalSessionID, func(t *terminal) error {
		if err := t.requireRunning(); err != nil {
			return err
		}
		c, err := t.attached(request.ConnectionID)
		if err != nil && request.ConnectionID != "" {
			return err
		}
		return t.askSize(c, request.Cols, request.Rows)
	})
}

// detach detaches one connection, or all of them if the request names none.
func (ts *terminals) detach(_ context.Context, request contract.TerminalRequest) (contract.TerminalReply, error) {
	return contract.TerminalReply{Status: contract.TerminalDetached}, ts.with(request.TerminalSessionID, func(t *terminal) error {
		for id, c := range t.connections {
			if request.ConnectionID == "" || id == request.ConnectionID {
				c.detached = true
			}
		}
		t.notify()
		_ = t.fit() // It fails only for a terminal that is ending.
		return nil
	})
}

func (ts *terminals) close(ctx context.Context, request contract.TerminalRequest) (contract.TerminalReply, error) {
	return contract.TerminalReply{Status: contract.TerminalClosed}, ts.with(request.TerminalSessionID, func(t *terminal) error {
		t.process.kill(&t.process.exit.Killed)
		ts.shells.guard.children.killOrphans(t.process.marker)
		t.await(ctx, 2*time.Second, func() bool { return !t.ref.IsRunning })
		return nil
	})
}
