package acp

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"sync"

	sdk "github.com/coder/acp-go-sdk"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/agents"
)

const (
	// maxOpenAsks keeps a position small.
	maxOpenAsks = 64
	// methodCancelRequest is the notification by which an agent takes back a request.
	methodCancelRequest = "$/cancel_request"
)

// InteractionCapabilities says what the backend can ask on behalf of any agent.
func InteractionCapabilities() *contract.InteractionCapabilities {
	return &contract.InteractionCapabilities{
		Kinds:              []string{contract.InteractionPermission, contract.InteractionQuestion, contract.InteractionPlan},
		AnswerFieldTypes:   []string{contract.FieldText, contract.FieldNumber, contract.FieldBoolean, contract.FieldSelect},
		ResponseScopes:     []string{"interaction", "session"},
		ConcurrentRequests: true, Replay: true, ResponseIdempotency: true,
	}
}

// clientCapabilities are the same for every turn, so that a warm agent can serve any.
func clientCapabilities() sdk.ClientCapabilities {
	return sdk.ClientCapabilities{
		Session:     &sdk.ClientSessionCapabilities{Notices: &sdk.NoticeCapabilities{}},
		Elicitation: &sdk.ElicitationCapabilities{Form: &sdk.ElicitationFormCapabilities{}},
	}
}

// asksTheUser reports whether a message from the agent makes, or takes back, a request that a person may have to answer.
func asksTheUser(m message) bool {
	if m.ID == nil {
		return m.Method == methodCancelRequest
	}
	return m.Method == sdk.ClientMethodSessionRequestPermission || m.Method == sdk.ClientMethodElicitationCreate
}

// requests passes an agent's requests of every kind to whoever answers them, and their answers back.
// A request is known by the number of the item that made it, which is the same for every worker.
type requests struct {
	asker agents.Asker
	// enabled holds the kinds that somebody will answer. A request of any other kind is refused at once.
	enabled contract.BackendInteractions
	log     *recorder
	agent   *sender
	updates *translator
	// memory has the grants of the session's earlier turns.
	memory *memory
	// exec runs a script in the agent's sandbox.
	exec func(ctx context.Context, script string) (contract.ExecReply, error)

	open map[int]*ask
	// waiters has a goroutine for each open request, which sends the request's end to ended.
	waiters sync.WaitGroup
	ended   chan askEnd
}

func newRequests(c *conversation) *requests {
	return &requests{
		asker: c.turn.Asker, enabled: c.plan.settings.Interactions, log: c.log, agent: c.agent, updates: c.updates, memory: &c.memory,
		exec: func(ctx context.Context, script string) (contract.ExecReply, error) {
			return c.backend.exec(ctx, c.turn, script)
		},
		open: map[int]*ask{}, ended: make(chan askEnd),
	}
}

// ask is a request that the agent waits on.
type ask struct {
	rpcID json.RawMessage
	// request is what a person is shown, with secrets masked. It has no id yet.
	request contract.InteractionRequest
	// partID is that of the tool call which the request is about, or "".
	partID string
	// reply returns what the agent is told of an end, and notes in the turn's position what follows from that end.
	reply func(contract.InteractionEnd) any
	// answerAtOnce returns the end of a request that nobody need be asked, or can be. It returns nil for any other.
	// If crowded, no more requests may be open. It is called only by the worker that handles the request first.
	answerAtOnce func(crowded bool) *contract.InteractionEnd
}

// askEnd is the end of the request that was the nth item.
type askEnd struct {
	n   int
	end contract.InteractionEnd
	err error
}

func askID(n int) string { return fmt.Sprint("ask-", n) }

// declined is the end of a request to which the mesh itself says no.
func declined() *contract.InteractionEnd {
	return &contract.InteractionEnd{Response: &contract.InteractionResponse{Outcome: contract.OutcomeDeclined}}
}

// receive handles a message for which [asksTheUser] holds. stopping says that the turn has been told to stop.
func (q *requests) receive(ctx context.Context, m message, stopping bool) error {
	if m.Method == methodCancelRequest {
		return q.takeBack(ctx, m.Params)
	}
	n := q.log.read
	a, err := q.read(ctx, m)
	if err != nil {
		return err
	}
	if a == nil {
		q.log.warnOfOutput("the agent's %s is malformed, and was refused", m.Method)
		if q.log.replaying() {
			return nil
		}
		return q.agent.answer(ctx, n, message{ID: m.ID, Error: sdk.NewInvalidParams(nil)})
	}
	a.rpcID, a.request.ID = m.ID, askID(n)
	if q.log.replaying() {
		if !slices.Contains(q.log.at.Pending, n) {
			return nil // An earlier worker has answered it.
		}
		return q.ask(ctx, a, stopping)
	}
	if stopping {
		return q.answer(ctx, n, a, contract.InteractionEnd{Reason: contract.InteractionWithdrawn})
	}
	if end := a.answerAtOnce(len(q.open) == maxOpenAsks); end != nil {
		return q.answer(ctx, n, a, *end)
	}
	return q.ask(ctx, a, stopping)
}

// read returns the ask that a request stands for, or nil if it is malformed.
func (q *requests) read(ctx context.Context, m message) (*ask, error) {
	if m.Method == sdk.ClientMethodElicitationCreate {
		return q.question(m.Params), nil
	}
	var request sdk.RequestPermissionRequest
	if !decodes(m.Params, &request) {
		return nil, nil
	}
	tool, events := q.updates.awaitPermission(request.ToolCall)
	q.log.add(events...)
	if q.enabled.Plan {
		if review, err := q.review(ctx, request, tool); review != nil || err != nil {
			return review, err
		}
	}
	return q.permission(request.Options, tool), nil
}

// denied returns the outcome of a turn that has ended with a denial.
func (q *requests) denied() *contract.Result { return q.log.at.Denial.result(q.enabled.Permission) }

// ask opens an interaction for a request, or takes over the one that an earlier worker opened.
func (q *requests) ask(ctx context.Context, a *ask, stopping bool) error {
	n := q.log.read
	request, end, err := q.asker.Ask(ctx, a.request)
	if err != nil {
		return err
	}
	q.open[n] = a
	switch {
	case !q.log.replaying():
		q.log.at.Pending = append(q.log.at.Pending, n)
		q.log.add(contract.InteractionEvent(request, a.partID))
	case end != nil:
		// Settle it at once, so that its end precedes in the log what the agent did next.
		return q.settle(ctx, askEnd{n: n, end: *end})
	case stopping:
		return q.withdrawAll(ctx)
	}
	q.waiters.Go(func() {
		end, err := q.asker.Await(ctx, request.ID)
		select {
		case q.ended <- askEnd{n, end, err}:
		case <-ctx.Done():
		}
	})
	return nil
}

// settle tells the agent, and then the log, how a request ended.
func (q *requests) settle(ctx context.Context, ended askEnd) error {
	a := q.open[ended.n]
	if a == nil || ended.err != nil {
		return ended.err
	}
	if err := q.answer(ctx, ended.n, a, ended.end); err != nil {
		return err
	}
	delete(q.open, ended.n)
	q.log.at.Pending = slices.DeleteFunc(q.log.at.Pending, func(n int) bool { return n == ended.n })
	return q.log.store(contract.InteractionEndEvent(ended.end))
}

func (q *requests) answer(ctx context.Context, n int, a *ask, end contract.InteractionEnd) error {
	return q.agent.answer(ctx, n, message{ID: a.rpcID, Result: encode(a.reply(end))})
}

// takeBack ends a request for whose answer the agent no longer waits.
func (q *requests) takeBack(ctx context.Context, params json.RawMessage) error {
	var notification struct {
		RequestID json.RawMessage `json:"requestId"`
	}
	if !decodes(params, &notification) {
		return nil
	}
	for n, a := range q.open {
		if string(a.rpcID) == string(notification.RequestID) {
			return q.withdraw(ctx, n)
		}
	}
	return nil
}

// withdrawAll ends every open request, oldest first.
func (q *requests) withdrawAll(ctx context.Context) error {
	for _, n := range slices.Sorted(maps.Keys(q.open)) {
		if err := q.withdraw(ctx, n); err != nil {
			return err
		}
	}
	return nil
}

func (q *requests) withdraw(ctx context.Context, n int) error {
	end, err := q.asker.Withdraw(ctx, askID(n))
	return q.settle(ctx, askEnd{n, end, err})
}
