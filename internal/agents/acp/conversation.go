package acp

import (
	"bytes"
	"context"
	"encoding/json"
	"sync"
	"time"

	sdk "github.com/coder/acp-go-sdk"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/agents"
	"github.com/agentmesh/agentmesh/internal/model/redact"
)

// handshakeTimeout is how long an agent may take to get ready for the prompt.
const handshakeTimeout = 2 * time.Minute

// conversation is one worker's part in one turn. Only follow's goroutine touches it.
type conversation struct {
	backend Backend
	turn    agents.Turn
	plan    Plan

	log         *recorder
	agent       *sender
	updates     *translator
	permissions *permissions

	// items come from the goroutine that reads the agent's output.
	items chan item
	// headers counts the launch script's own lines, which precede the agent's and give cwd and memory.
	headers      int
	cwd          string
	memory       memory
	capabilities sdk.AgentCapabilities
	exited       bool
	// stopping says that the turn has been told to stop.
	stopping bool
	// result is set once the turn has ended.
	result *contract.Result
}

func newConversation(b Backend, turn agents.Turn, plan Plan, at position, emit agents.Emit) *conversation {
	c := &conversation{
		backend: b, turn: turn, plan: plan,
		log:     &recorder{emit: emit, at: at},
		updates: newTranslator(b.Agent, turn.Ref, redact.New(turn.KnownSecrets...)),
		items:   make(chan item),
	}
	c.agent = &sender{
		input: b.Sandboxes, sandboxID: turn.SandboxID, process: turn.Ref.RunID, replaying: c.log.replaying,
		refused: func(reason string) { c.fail("the agent takes no more input: %s", reason) },
	}
	c.permissions = newPermissions(c)
	return c
}

// follow takes the turn to its end.
func (c *conversation) follow(ctx context.Context) (contract.Result, error) {
	ctx, cancel := context.WithCancel(ctx)
	var reading sync.WaitGroup
	defer reading.Wait()
	defer c.permissions.waiters.Wait()
	defer cancel()
	reading.Go(func() { c.readItems(ctx) })

	handshake := time.NewTimer(handshakeTimeout)
	defer handshake.Stop()
	stopping := c.turn.Stopping
	for c.result == nil {
		var err error
		select {
		case next := <-c.items:
			err = c.handle(ctx, next)
		case end := <-c.permissions.ended:
			err = c.permissions.settle(ctx, end)
		case <-stopping:
			stopping = nil // The channel is closed, and would be selected again.
			c.stopping = true
			err = c.interrupt(ctx)
		case <-handshake.C:
			if !c.agent.prompted() {
				c.fail("the agent was not ready within %v; check that its command speaks ACP on standard input and output",
					handshakeTimeout)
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

// readItems sends the agent's output to c.items, from its very start.
func (c *conversation) readItems(ctx context.Context) {
	for next := range itemsOf(c.backend.Sandboxes.ProcessOutput(ctx, c.turn.SandboxID, c.turn.Ref.RunID, "")) {
		select {
		case c.items <- next:
		case <-ctx.Done():
			return
		}
	}
}

// handle acts on one item, and then stores its events.
func (c *conversation) handle(ctx context.Context, next item) error {
	c.log.beginItem()
	if err := c.receive(ctx, next); err != nil {
		return err
	}
	return c.log.endItem()
}

func (c *conversation) receive(ctx context.Context, next item) error {
	switch {
	case next.err != nil:
		return next.err
	case next.exit != nil:
		c.exited = true
		c.concludeByExit(*next.exit, next.stderr)
	case next.warning != nil:
		c.log.add(contract.WarningEvent(*next.warning))
	case c.headers < 2:
		return c.receiveHeader(ctx, next.line)
	case next.cut && !bytes.Contains(next.line[:1<<10], []byte(`"`+sdk.ClientMethodSessionUpdate+`"`)):
		c.fail("the agent sent a request or reply of more than %d MiB", maxLineBytes>>20)
	case next.cut:
		c.log.warnOfOutput("an update of more than %d MiB was left out", maxLineBytes>>20)
	case len(bytes.TrimSpace(next.line)) > 0:
		return c.receiveMessage(ctx, next.line)
	}
	return nil
}

func (c *conversation) receiveMessage(ctx context.Context, line []byte) error {
	var m message
	switch {
	case !decodes(line, &m) || m.Version == "":
		c.log.warnOfOutput("the agent printed a line that is not JSON-RPC, which was left out")
	case m.Method == sdk.ClientMethodSessionUpdate:
		c.receiveUpdate(m.Params)
	case asksTheUser(m):
		return c.permissions.receive(ctx, m, c.stopping)
	case m.Method == "" && string(m.ID) == requestID(c.agent.awaited):
		return c.receiveReply(ctx, m)
	case m.Method != "" && m.ID != nil && !c.log.replaying():
		// The client offers no other method. The agent needs none for files or terminals, since it runs in the sandbox.
		return c.agent.answer(ctx, c.log.read, message{ID: m.ID, Error: sdk.NewMethodNotFound(m.Method)})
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
	// Updates before the prompt replay the session's history, and are not part of this turn. Notices are the exception.
	if !c.agent.prompted() {
		if update := new(sdk.SessionUpdate); decodes(notification.Update, update) && update.Notice != nil {
			c.log.add(c.updates.translate(notification.Update)...)
		}
		return
	}
	if notification.SessionID != c.memory.Session {
		return
	}
	events := c.updates.translate(notification.Update)
	c.log.add(events...)
	if !c.log.replaying() {
		c.log.at.Denial = c.log.at.Denial.after(events)
	}
}

// interrupt asks the agent to stop. Before the prompt there is nothing to cancel, and the worker kills it after [Backend.Grace].
func (c *conversation) interrupt(ctx context.Context) error {
	if !c.agent.prompted() {
		return nil
	}
	notification := sdk.CancelNotification{SessionId: sdk.SessionId(c.memory.Session)}
	request := message{Method: sdk.AgentMethodSessionCancel, Params: encode(notification)}
	if err := c.agent.send(ctx, "cancel", request); err != nil {
		return err
	}
	return c.permissions.withdrawAll(ctx)
}
