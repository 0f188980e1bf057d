package acp

import (
	"cmp"
	"context"
	"crypto/sha256"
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
	// maxOpenAsks and maxGrants keep a position small.
	maxOpenAsks = 64
	maxGrants   = 128
)

// permissions passes an agent's requests for permission to whoever answers them, and their answers back.
// A request is known by the number of the item that made it, which is the same for every worker.
type permissions struct {
	asker agents.Asker
	// mayAsk says that somebody will answer. Otherwise every request is denied.
	mayAsk  bool
	log     *recorder
	agent   *sender
	updates *translator
	// memory has the grants of the session's earlier turns.
	memory *memory

	open map[int]*ask
	// waiters has a goroutine for each open request, which sends the request's end to ended.
	waiters sync.WaitGroup
	ended   chan askEnd
}

func newPermissions(c *conversation) *permissions {
	return &permissions{
		asker: c.turn.Asker, mayAsk: c.plan.settings.Interactions.Permission, log: c.log, agent: c.agent, updates: c.updates,
		memory: &c.memory, open: map[int]*ask{}, ended: make(chan askEnd),
	}
}

// InteractionCapabilities says what the backend can ask on behalf of any agent.
func InteractionCapabilities() *contract.InteractionCapabilities {
	return &contract.InteractionCapabilities{
		Kinds:              []string{contract.InteractionPermission},
		AnswerFieldTypes:   []string{"select"},
		ResponseScopes:     []string{"interaction", "session"},
		ConcurrentRequests: true, Replay: true, ResponseIdempotency: true,
	}
}

// clientCapabilities are the same for every turn, so that a warm agent can serve any.
func clientCapabilities() sdk.ClientCapabilities {
	return sdk.ClientCapabilities{Session: &sdk.ClientSessionCapabilities{Notices: &sdk.NoticeCapabilities{}}}
}

// asksTheUser reports whether a message from the agent is a request that a person may have to answer.
func asksTheUser(m message) bool {
	return m.ID != nil && m.Method == sdk.ClientMethodSessionRequestPermission
}

// ask is a request for permission that the agent waits on.
type ask struct {
	rpcID   json.RawMessage
	options []sdk.PermissionOption
	tool    string
	// grantKey stands for the tool in a grant for the session.
	grantKey string
}

// askEnd is the end of the request that was the nth item.
type askEnd struct {
	n   int
	end contract.InteractionEnd
	err error
}

func askID(n int) string { return fmt.Sprint("ask-", n) }

// option returns the agent's option that carries out a grant. The mesh remembers a
// grant for the session itself, since the agent's "always" may be shorter or longer.
func (a *ask) option(grant string) (sdk.PermissionOptionId, bool) {
	var kind sdk.PermissionOptionKind
	switch grant {
	case contract.GrantAllowOnce, contract.GrantAllowSession:
		kind = sdk.PermissionOptionKindAllowOnce
	case contract.GrantDeny:
		kind = sdk.PermissionOptionKindRejectOnce
	default:
		return "", false
	}
	for _, option := range a.options {
		if option.Kind == kind {
			return option.OptionId, true
		}
	}
	return "", false
}

// receive handles a request from the agent. stopping says that the turn has been told to stop.
func (p *permissions) receive(ctx context.Context, m message, stopping bool) error {
	n := p.log.read
	var request sdk.RequestPermissionRequest
	if err := json.Unmarshal(m.Params, &request); err != nil {
		p.log.warnOfOutput("the agent's request for permission is malformed, and was refused")
		if p.log.replaying() {
			return nil
		}
		return p.agent.answer(ctx, n, message{ID: m.ID, Error: sdk.NewInvalidParams(nil)})
	}
	tool, events := p.updates.awaitPermission(request.ToolCall)
	p.log.add(events...)
	a := &ask{
		rpcID: m.ID, options: request.Options, tool: tool.name,
		grantKey: fmt.Sprintf("%.8x", sha256.Sum256([]byte(tool.kind+"\x00"+tool.name))),
	}
	if p.log.replaying() {
		if !slices.Contains(p.log.at.Pending, n) {
			return nil // An earlier worker has answered it.
		}
		return p.ask(ctx, a, tool, stopping)
	}
	switch {
	case stopping:
		return p.grant(ctx, n, a, "")
	case p.granted(a):
		return p.grant(ctx, n, a, contract.GrantAllowSession)
	case !p.mayAsk:
		p.log.warn(contract.WarningPermissionDenied, "the tool %q was denied, since the turn does not let the agent ask; "+
			"set interactions.permission, or allow the tool in the profile", tool.name)
		return p.grant(ctx, n, a, contract.GrantDeny)
	case len(p.open) == maxOpenAsks:
		p.log.warn(contract.WarningPermissionDenied, "the tool %q was denied, since %d requests are open", tool.name, maxOpenAsks)
		return p.grant(ctx, n, a, contract.GrantDeny)
	}
	return p.ask(ctx, a, tool, stopping)
}

// denied returns the outcome of a turn that has ended with a denial.
func (p *permissions) denied() *contract.Result { return p.log.at.Denial.result(p.mayAsk) }

// granted reports whether the request's tool is allowed for the whole session.
func (p *permissions) granted(a *ask) bool {
	return slices.Contains(p.memory.Grants, a.grantKey) || slices.Contains(p.log.at.Grants, a.grantKey)
}

// ask opens an interaction for a request, or takes over the one that an earlier worker opened.
func (p *permissions) ask(ctx context.Context, a *ask, tool *toolCall, stopping bool) error {
	n := p.log.read
	request, end, err := p.asker.Ask(ctx, p.requestFor(askID(n), a, tool))
	if err != nil {
		return err
	}
	p.open[n] = a
	switch {
	case !p.log.replaying():
		p.log.at.Pending = append(p.log.at.Pending, n)
		p.log.add(contract.InteractionEvent(request, tool.partID))
	case end != nil:
		// Settle it at once, so that its end precedes in the log what the agent did next.
		return p.settle(ctx, askEnd{n: n, end: *end})
	case stopping:
		return p.withdrawAll(ctx)
	}
	p.waiters.Go(func() {
		end, err := p.asker.Await(ctx, request.ID)
		select {
		case p.ended <- askEnd{n, end, err}:
		case <-ctx.Done():
		}
	})
	return nil
}

// requestFor returns the interaction that a request is shown as.
func (p *permissions) requestFor(id string, a *ask, tool *toolCall) contract.InteractionRequest {
	request := contract.InteractionRequest{
		ID: id, Kind: contract.InteractionPermission, Title: "Allow " + tool.name + "?", Body: tool.preview,
		Subject:        &contract.InteractionSubject{Type: "tool", ToolName: tool.name, Input: tool.input},
		ResponseScopes: []string{"interaction"},
	}
	if tool.title != "" && tool.title != tool.name {
		request.Title = "Allow " + tool.name + ": " + tool.title + "?"
	}
	field := contract.AnswerField{Type: "select", Name: contract.GrantField, Label: "Permission", Required: true}
	offer := func(grant, label string) {
		field.Options = append(field.Options, contract.AnswerOption{Value: grant, Label: label})
	}
	if _, offered := a.option(contract.GrantAllowOnce); offered {
		offer(contract.GrantAllowOnce, "Allow once")
		if len(p.memory.Grants)+len(p.log.at.Grants) < maxGrants {
			offer(contract.GrantAllowSession, "Allow "+tool.name+" for this session")
			request.ResponseScopes = append(request.ResponseScopes, "session")
		}
	}
	offer(contract.GrantDeny, "Deny")
	request.AnswerSpec.Fields = []contract.AnswerField{field}
	return request
}

// settle tells the agent, and then the log, how a request ended.
func (p *permissions) settle(ctx context.Context, ended askEnd) error {
	a := p.open[ended.n]
	if a == nil || ended.err != nil {
		return ended.err
	}
	var grant string
	if ended.end.Reason != contract.InteractionWithdrawn {
		grant = cmp.Or(ended.end.Response, &contract.InteractionResponse{}).Grant()
	}
	if err := p.grant(ctx, ended.n, a, grant); err != nil {
		return err
	}
	if grant == contract.GrantAllowSession && !p.granted(a) {
		p.log.at.Grants = append(p.log.at.Grants, a.grantKey)
	}
	delete(p.open, ended.n)
	p.log.at.Pending = slices.DeleteFunc(p.log.at.Pending, func(n int) bool { return n == ended.n })
	return p.log.store(contract.InteractionEndEvent(ended.end))
}

// grant answers the agent. With no grant, or none that it offers, the request is cancelled.
func (p *permissions) grant(ctx context.Context, n int, a *ask, grant string) error {
	if grant == contract.GrantDeny {
		p.log.at.Denial = denial{Tool: a.tool, NeedsTool: !p.mayAsk}
	}
	outcome := sdk.NewRequestPermissionOutcomeCancelled()
	if id, offered := a.option(grant); offered {
		outcome = sdk.NewRequestPermissionOutcomeSelected(id)
	}
	return p.agent.answer(ctx, n, message{ID: a.rpcID, Result: encode(sdk.RequestPermissionResponse{Outcome: outcome})})
}

// withdrawAll ends every open request, oldest first.
func (p *permissions) withdrawAll(ctx context.Context) error {
	for _, n := range slices.Sorted(maps.Keys(p.open)) {
		end, err := p.asker.Withdraw(ctx, askID(n))
		if err := p.settle(ctx, askEnd{n, end, err}); err != nil {
			return err
		}
	}
	return nil
}
