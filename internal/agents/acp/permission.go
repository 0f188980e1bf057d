package acp

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	sdk "github.com/coder/acp-go-sdk"

	"github.com/agentmesh/agentmesh/contract"
)

const (
	// maxOpenAsks and maxGrants keep a position small.
	maxOpenAsks = 64
	maxGrants   = 128
)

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
	kind, known := map[string]sdk.PermissionOptionKind{
		contract.GrantAllowOnce:    sdk.PermissionOptionKindAllowOnce,
		contract.GrantAllowSession: sdk.PermissionOptionKindAllowOnce,
		contract.GrantDeny:         sdk.PermissionOptionKindRejectOnce,
	}[grant]
	if i := slices.IndexFunc(a.options, func(o sdk.PermissionOption) bool { return o.Kind == kind }); known && i >= 0 {
		return a.options[i].OptionId, true
	}
	return "", false
}

func (c *conversation) receivePermission(ctx context.Context, m message) error {
	var request sdk.RequestPermissionRequest
	if err := json.Unmarshal(m.Params, &request); err != nil {
		c.complain("the agent's request for permission is malformed, and was refused")
		if c.replaying() {
			return nil
		}
		return c.answer(ctx, c.read, message{ID: m.ID, Error: sdk.NewInvalidParams(nil)})
	}
	tool, events := c.updates.awaitPermission(request.ToolCall)
	c.add(events...)
	a := &ask{rpcID: m.ID, options: request.Options, tool: tool.name,
		grantKey: fmt.Sprintf("%.8x", sha256.Sum256([]byte(tool.kind+"\x00"+tool.name)))}

	switch {
	case c.replaying() && !slices.Contains(c.at.Pending, c.read):
		return nil
	case c.replaying():
	case c.stopping:
		return c.grant(ctx, c.read, a, "")
	case c.granted(a):
		return c.grant(ctx, c.read, a, contract.GrantAllowSession)
	case !c.plan.mayAsk:
		c.warn(contract.WarningPermissionDenied, "the tool %q was denied, since the turn does not let the agent ask; set interactions.permission, or allow the tool in the profile", tool.name)
		return c.grant(ctx, c.read, a, contract.GrantDeny)
	case len(c.asks) == maxOpenAsks:
		c.warn(contract.WarningPermissionDenied, "the tool %q was denied, since %d requests are open", tool.name, maxOpenAsks)
		return c.grant(ctx, c.read, a, contract.GrantDeny)
	}
	return c.open(ctx, a, tool)
}

func (c *conversation) granted(a *ask) bool {
	return slices.Contains(c.memory.Grants, a.grantKey) || slices.Contains(c.at.Grants, a.grantKey)
}

// open puts a request to whoever answers, or takes up one that a predecessor put.
func (c *conversation) open(ctx context.Context, a *ask, tool *toolCall) error {
	n := c.read
	request, end, err := c.turn.Asker.Ask(ctx, c.requestFor(askID(n), a, tool))
	if err != nil {
		return err
	}
	c.asks[n] = a
	switch {
	case !c.replaying():
		c.at.Pending = append(c.at.Pending, n)
		c.add(contract.InteractionEvent(request, tool.partID))
	case end != nil:
		return c.settle(ctx, askEnd{n: n, end: *end}) // Now, so that it precedes what the agent did next.
	case c.stopping:
		return c.withdrawAll(ctx)
	}
	c.tasks.Go(func() {
		end, err := c.turn.Asker.Await(ctx, request.ID)
		select {
		case c.ended <- askEnd{n, end, err}:
		case <-ctx.Done():
		}
	})
	return nil
}

func (c *conversation) requestFor(id string, a *ask, tool *toolCall) contract.InteractionRequest {
	request := contract.InteractionRequest{
		ID: id, Kind: contract.InteractionPermission, Title: "Allow " + tool.name + "?", Body: tool.preview,
		Subject:        &contract.InteractionSubject{Type: "tool", ToolName: tool.name, Input: tool.input},
		ResponseScopes: []string{"interaction"},
	}
	if tool.title != "" && tool.title != tool.name {
		request.Title = "Allow " + tool.name + ": " + tool.title + "?"
	}
	var options []contract.AnswerOption
	if _, offered := a.option(contract.GrantAllowOnce); offered {
		options = append(options, contract.AnswerOption{Value: contract.GrantAllowOnce, Label: "Allow once"})
		if len(c.memory.Grants)+len(c.at.Grants) < maxGrants {
			options = append(options, contract.AnswerOption{Value: contract.GrantAllowSession, Label: "Allow " + tool.name + " for this session"})
			request.ResponseScopes = append(request.ResponseScopes, "session")
		}
	}
	options = append(options, contract.AnswerOption{Value: contract.GrantDeny, Label: "Deny"})
	request.AnswerSpec.Fields = []contract.AnswerField{{Type: "select", Name: contract.GrantField, Label: "Permission", Required: true, Options: options}}
	return request
}

// settle tells the agent, and then the log, how a request ended.
func (c *conversation) settle(ctx context.Context, ended askEnd) error {
	a := c.asks[ended.n]
	if a == nil || ended.err != nil {
		return ended.err
	}
	var grant string
	if ended.end.Reason != contract.InteractionWithdrawn {
		grant = cmp.Or(ended.end.Response, &contract.InteractionResponse{}).Grant()
	}
	if err := c.grant(ctx, ended.n, a, grant); err != nil {
		return err
	}
	if grant == contract.GrantAllowSession && !c.granted(a) {
		c.at.Grants = append(c.at.Grants, a.grantKey)
	}
	delete(c.asks, ended.n)
	c.at.Pending = slices.DeleteFunc(c.at.Pending, func(n int) bool { return n == ended.n })
	return c.emit(c.at.String(), contract.InteractionEndEvent(ended.end))
}

// grant answers the agent. With no grant, or none that it offers, the request is cancelled.
func (c *conversation) grant(ctx context.Context, n int, a *ask, grant string) error {
	if grant == contract.GrantDeny {
		c.at.Denial = denial{Tool: a.tool, NeedsTool: !c.plan.mayAsk}
	}
	outcome := sdk.NewRequestPermissionOutcomeCancelled()
	if id, offered := a.option(grant); offered {
		outcome = sdk.NewRequestPermissionOutcomeSelected(id)
	}
	return c.answer(ctx, n, message{ID: a.rpcID, Result: encode(sdk.RequestPermissionResponse{Outcome: outcome})})
}

func (c *conversation) withdrawAll(ctx context.Context) error {
	for _, n := range slices.Sorted(maps.Keys(c.asks)) {
		end, err := c.turn.Asker.Withdraw(ctx, askID(n))
		if err := c.settle(ctx, askEnd{n, end, err}); err != nil {
			return err
		}
	}
	return nil
}
