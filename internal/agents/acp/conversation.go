package acp

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"slices"
	"sync"
	"time"

	sdk "github.com/coder/acp-go-sdk"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/agents"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/model/redact"
	"github.com/agentmesh/agentmesh/providers"
)

// handshakeTimeout is how long an agent may take to get ready for the prompt.
const handshakeTimeout = 2 * time.Minute

// conversation is one worker's part in one turn. Only follow's goroutine touches it.
type conversation struct {
	backend Backend
	turn    agents.Turn
	plan    Plan
	process model.Agent
	// found is what the process's last turn has left.
	found handover

	log      *recorder
	agent    *sender
	updates  *translator
	requests *requests

	// items come from the goroutine that reads the agent's output.
	items chan item
	// offset and bytes say how far the process's output has been read.
	offset string
	bytes  int64
	// warnings are those of the sandbox that the log has.
	warnings []contract.Warning

	// fit says that the process is known to be ready for this turn. An inherited one must first reply to the probe,
	// and held has the events that wait for that.
	fit  bool
	held []contract.Event
	// unready fires if the agent takes too long over the handshake or the probe.
	unready *time.Timer
	// headers counts the launch script's own lines, which precede the agent's and give cwd and memory.
	headers      int
	cwd          string
	memory       memory
	capabilities sdk.AgentCapabilities
	// unsaved says that the session is new, and that the sandbox does not have its id yet.
	unsaved bool
	// answered says that the agent has ended the turn by a proper reply to the prompt.
	answered bool
	exited   bool
	// stopping says that the turn has been told to stop.
	stopping bool
	// result is set once the turn has ended.
	result *contract.Result
}

func newConversation(
	b Backend, turn agents.Turn, plan Plan, process model.Agent, found handover, at position, emit agents.Emit,
) *conversation {
	c := &conversation{
		backend: b, turn: turn, plan: plan, process: process, found: found,
		log:     &recorder{emit: emit, at: at},
		updates: newTranslator(b.Agent, turn.Ref, redact.New(turn.KnownSecrets...)),
		items:   make(chan item), offset: found.Offset, bytes: found.Bytes,
		fit: !process.Inherited(), unready: time.NewTimer(handshakeTimeout),
	}
	if found.Turns > 0 {
		c.headers, c.cwd, c.memory, c.capabilities.PromptCapabilities = headerLines, found.Cwd, found.Memory, found.Prompts
	}
	c.agent = &sender{
		input: b.Sandboxes, sandboxID: turn.SandboxID, process: process.Name, round: found.Turns, replaying: c.log.replaying,
		refused: func(reason string) { c.fail("the agent takes no more input: %s", reason) },
	}
	c.requests = newRequests(c)
	return c
}

// follow takes the turn to its end, or returns errUnfit.
func (c *conversation) follow(ctx context.Context) (contract.Result, error) {
	ctx, cancel := context.WithCancel(ctx)
	var reading sync.WaitGroup
	defer reading.Wait()
	defer c.requests.waiters.Wait()
	defer cancel()
	reading.Go(func() { c.readItems(ctx) })

	err := c.untilResult(ctx)
	// Without the output, only the first worker knows that the prompt has not been sent.
	gone := c.turn.FirstWorker && errors.Is(err, providers.ErrNoProcess)
	if !c.fit && (err == nil || gone) && !c.turn.IsStopping() && !c.overdue() {
		return contract.Result{}, errUnfit
	}
	if err != nil {
		return contract.Result{}, err
	}
	return ending{c}.finish(ctx)
}

func (c *conversation) untilResult(ctx context.Context) (err error) {
	if c.found.Turns > 0 {
		err = c.probe(ctx)
	}
	stopping, timeUp := c.turn.Stopping, c.timeUp()
	for err == nil && c.result == nil {
		select {
		case next := <-c.items:
			err = c.handle(ctx, next)
		case end := <-c.requests.ended:
			err = c.requests.settle(ctx, end)
		case <-stopping:
			stopping = nil // The channel is closed, and would be selected again.
			c.stopping = true
			err = c.interrupt(ctx)
		case <-timeUp:
			err = c.backend.Cancel(ctx, c.turn) // The output then shows whether the agent had answered in time.
		case <-c.unready.C:
			err = c.giveUpWaiting(ctx)
		case <-ctx.Done():
			err = ctx.Err()
		}
	}
	return err
}

func (c *conversation) giveUpWaiting(ctx context.Context) error {
	if !c.fit {
		return c.killSilent(ctx)
	}
	if !c.agent.prompted() {
		c.fail("the agent was not ready within %v; check that its command speaks ACP on standard input and output", handshakeTimeout)
	}
	return nil
}

// readItems sends the agent's output to c.items, from where its last turn left off.
func (c *conversation) readItems(ctx context.Context) {
	for next := range itemsOf(c.backend.Sandboxes.ProcessOutput(ctx, c.turn.SandboxID, c.process.Name, c.found.Offset)) {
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
	c.offset, c.bytes = next.offset, c.found.Bytes+next.bytes
	if err := c.receive(ctx, next); err != nil {
		return err
	}
	if !c.fit {
		c.holdBack()
		return nil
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
		c.receiveWarning(*next.warning)
	case c.headers < headerLines:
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

// receiveWarning logs each of the sandbox's warnings once in a turn.
func (c *conversation) receiveWarning(warning contract.Warning) {
	const maxWarnings = 100
	if c.fit && len(c.warnings) < maxWarnings && !slices.Contains(c.warnings, warning) {
		c.warnings = append(c.warnings, warning)
		c.log.add(contract.WarningEvent(warning))
	}
}

func (c *conversation) receiveMessage(ctx context.Context, line []byte) error {
	var m message
	switch {
	case !decodes(line, &m) || m.Version == "":
		c.log.warnOfOutput("the agent printed a line that is not JSON-RPC, which was left out")
	case m.Method == sdk.ClientMethodSessionUpdate:
		c.receiveUpdate(m.Params)
	case asksTheUser(m) && c.fit:
		return c.requests.receive(ctx, m, c.stopping)
	case m.Method == "" && string(m.ID) == c.agent.requestID(c.agent.awaited):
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
	if err := c.agent.send(ctx, cancelKey, request); err != nil {
		return err
	}
	return c.requests.withdrawAll(ctx)
}
