package acp

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"sync"
	"time"

	sdk "github.com/coder/acp-go-sdk"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/agents"
	"github.com/agentmesh/agentmesh/internal/model/redact"
)

const (
	// handshakeTimeout is how long an agent may take to get ready for the prompt.
	handshakeTimeout = 2 * time.Minute
	// maxComplaints bounds the warnings about one agent's output.
	maxComplaints = 10
	// eventsAtOnce is as many events as are sure to fit in one message of the log.
	eventsAtOnce = 4
)

// conversation is one worker's part in one turn. Only follow's goroutine touches it.
type conversation struct {
	Backend
	turn agents.Turn
	plan Plan
	emit agents.Emit

	// at is what the log has, and read counts the items that this worker has read.
	at    position
	read  int
	items chan item
	// events are those of the item in hand.
	events     []contract.Event
	complaints int

	// headers counts the launch script's own lines.
	headers int
	cwd     string
	memory  memory
	can     sdk.AgentCapabilities
	// awaited is the method whose reply is due.
	awaited string
	updates *translator

	asks   map[int]*ask
	ended  chan askEnd
	tasks  sync.WaitGroup
	exited bool
	// stopping says that the turn must stop, and result that it has.
	stopping bool
	result   *contract.Result
}

func newConversation(b Backend, turn agents.Turn, plan Plan, at position, emit agents.Emit) *conversation {
	return &conversation{
		Backend: b, turn: turn, plan: plan, at: at, emit: emit,
		updates: newTranslator(b.Agent, turn.Ref, redact.New(turn.KnownSecrets...)),
		items:   make(chan item), asks: map[int]*ask{}, ended: make(chan askEnd),
	}
}

// follow takes the turn to its end.
func (c *conversation) follow(ctx context.Context) (contract.Result, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer c.tasks.Wait()
	defer cancel()
	c.tasks.Go(func() {
		for next := range itemsOf(c.Sandboxes.ProcessOutput(ctx, c.turn.SandboxID, c.turn.Ref.RunID, "")) {
			select {
			case c.items <- next:
			case <-ctx.Done():
				return
			}
		}
	})
	handshake := time.NewTimer(handshakeTimeout)
	defer handshake.Stop()

	for stopping := c.turn.Stopping; c.result == nil; {
		var err error
		select {
		case next := <-c.items:
			err = c.step(func() error { return c.receive(ctx, next) })
		case end := <-c.ended:
			err = c.settle(ctx, end)
		case <-stopping:
			stopping, c.stopping = nil, true
			err = c.interrupt(ctx)
		case <-handshake.C:
			if !c.prompted() {
				c.fail("the agent was not ready within %v; check that its command speaks ACP on standard input and output", handshakeTimeout)
			}
		case <-ctx.Done():
			err = ctx.Err()
		}
		if err != nil {
			return contract.Result{}, err
		}
	}
	return c.finish(ctx)
}

// replaying reports whether an earlier worker has dealt with the item in hand.
func (c *conversation) replaying() bool { return c.read <= c.at.Items }

func (c *conversation) prompted() bool { return c.awaited == sdk.AgentMethodSessionPrompt }

// step handles the next item, and stores those of its events that the log lacks.
// Its effects come first: they can be repeated, but a stored position skips them.
func (c *conversation) step(handle func() error) error {
	c.read++
	c.events = c.events[:0]
	if err := handle(); err != nil || c.replaying() {
		return err
	}
	for rest := c.events[min(c.at.Events, len(c.events)):]; ; {
		batch := rest[:min(eventsAtOnce, len(rest))]
		rest = rest[len(batch):]
		if c.at.Events += len(batch); len(rest) == 0 {
			c.at.Items, c.at.Events = c.read, 0
		}
		if len(batch) == 0 {
			return nil
		}
		if err := c.emit(c.at.String(), slices.Clone(batch)...); err != nil || len(rest) == 0 {
			return err
		}
	}
}

func (c *conversation) add(events ...contract.Event) { c.events = append(c.events, events...) }

func (c *conversation) warn(code, format string, args ...any) {
	c.add(contract.WarningEvent(contract.Warning{Code: code, Message: fmt.Sprintf(format, args...)}))
}

func (c *conversation) complain(format string, args ...any) {
	if c.complaints++; c.complaints <= maxComplaints {
		c.warn(contract.WarningAgentOutput, format, args...)
	}
}

func (c *conversation) receive(ctx context.Context, next item) error {
	var m message
	switch {
	case next.err != nil:
		return next.err
	case next.exit != nil:
		c.exited = true
		c.concludeByExit(*next.exit, next.stderr)
	case next.warning != nil:
		c.add(contract.WarningEvent(*next.warning))
	case c.headers < 2:
		return c.receiveHeader(ctx, next.line)
	case next.cut && !bytes.Contains(next.line[:1<<10], []byte(`"`+sdk.ClientMethodSessionUpdate+`"`)):
		c.fail("the agent sent a request or reply of more than %d MiB", maxLineBytes>>20)
	case next.cut:
		c.complain("an update of more than %d MiB was left out", maxLineBytes>>20)
	case len(bytes.TrimSpace(next.line)) == 0:
	case json.Unmarshal(next.line, &m) != nil || m.Version == "":
		c.complain("the agent printed a line that is not JSON-RPC, which was left out")
	case m.Method == sdk.ClientMethodSessionUpdate:
		c.receiveUpdate(m.Params)
	case m.Method == sdk.ClientMethodSessionRequestPermission && m.ID != nil:
		return c.receivePermission(ctx, m)
	case m.Method == "" && string(m.ID) == requestID(c.awaited):
		return c.receiveReply(ctx, m)
	case m.Method != "" && m.ID != nil && !c.replaying():
		// Files and terminals are never offered: the agent has the sandbox's own.
		return c.answer(ctx, c.read, message{ID: m.ID, Error: sdk.NewMethodNotFound(m.Method)})
	}
	return nil
}

func (c *conversation) receiveUpdate(params json.RawMessage) {
	var notification struct {
		SessionID string          `json:"sessionId"`
		Update    json.RawMessage `json:"update"`
	}
	if json.Unmarshal(params, &notification) != nil {
		return
	}
	// What comes before the prompt is the session's history, and not this turn. A notice is never history.
	if !c.prompted() {
		if update := new(sdk.SessionUpdate); decodes(notification.Update, update) && update.Notice != nil {
			c.add(c.updates.translate(notification.Update)...)
		}
		return
	}
	if notification.SessionID != c.memory.Session {
		return
	}
	events := c.updates.translate(notification.Update)
	c.add(events...)
	if !c.replaying() {
		c.at.Denial = c.at.Denial.after(events)
	}
}

// interrupt asks the agent to stop. Before the prompt there is nothing to ask, and it is killed after its grace.
func (c *conversation) interrupt(ctx context.Context) error {
	if !c.prompted() {
		return nil
	}
	notification := sdk.CancelNotification{SessionId: sdk.SessionId(c.memory.Session)}
	if err := c.send(ctx, "cancel", message{Method: sdk.AgentMethodSessionCancel, Params: encode(notification)}); err != nil {
		return err
	}
	return c.withdrawAll(ctx)
}
