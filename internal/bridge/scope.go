package bridge

import (
	"context"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/model/token"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
	"github.com/agentmesh/agentmesh/streaming"
)

// rule is how a scoped token may use an operation. One with no rule is not for scoped tokens.
type rule struct {
	control bool
	// runs returns the members that may name a turn. Without it, the operation is about its environmentId.
	runs func(data jsonx.Value) []jsonx.Value
}

// runIn finds a run id at the top of the data, and in one of its members.
func runIn(member string) func(jsonx.Value) []jsonx.Value {
	return func(data jsonx.Value) []jsonx.Value {
		return []jsonx.Value{data.Get("runId"), data.Get(member).Get("runId")}
	}
}

var rules = map[string]rule{
	events.EnvGet:             {},
	events.TurnList:           {},
	events.TurnStart:          {control: true},
	events.TurnGet:            {runs: runIn("")},
	events.TurnEvents:         {runs: runIn("")},
	events.TurnCancel:         {control: true, runs: runIn("run")},
	events.InteractionRespond: {control: true, runs: runIn("binding")},
}

func denied(format string, args ...any) *contract.Error {
	return contract.Errorf(contract.PermissionDenied, format, args...)
}

// errOutOfScope is the same for what exists and what does not.
var errOutOfScope = denied("the token is for another turn or environment; get one for this with token.create")

func given(v jsonx.Value) bool { return v.Present() && v.Kind != jsonx.Null }

// authorize refuses a command that a grant does not allow. It reads the data with the coordinator's own parser.
func (b *bridge) authorize(ctx context.Context, grant token.Grant, op string, text []byte) error {
	if grant.Whole() {
		return nil
	}
	rule, allowed := rules[op]
	if !allowed {
		return denied("a scoped token cannot use %s; send it from your server, with the tenant's own token", op)
	}
	if rule.control && grant.Access != contract.AccessControl {
		return denied(`%s needs a token with the access "control"`, op)
	}
	data, err := jsonx.Parse(text)
	if err != nil {
		return contract.Refusal(err)
	}
	if rule.runs != nil {
		return b.authorizeRuns(ctx, grant, rule.runs(data))
	}
	if grant.EnvironmentID == "" || data.Get("environmentId").Text != grant.EnvironmentID || given(data.Get("idempotencyKey")) {
		return errOutOfScope
	}
	if given(data.Get("turn").Get("providerOptions")) {
		return denied("a scoped token cannot set providerOptions, which could send a model's key elsewhere; set them in the create").WithField("turn.providerOptions")
	}
	if resent := data.Get("turn").Get("controlRef").Get("runId"); given(resent) {
		return b.authorizeRun(ctx, grant, resent.Text)
	}
	return nil
}

func (b *bridge) authorizeRuns(ctx context.Context, grant token.Grant, runIDs []jsonx.Value) error {
	var err error = contract.Errorf(contract.InvalidArgument, "runId is required").WithField("runId")
	for _, runID := range runIDs {
		if !given(runID) {
			continue
		}
		if err = b.authorizeRun(ctx, grant, runID.Text); err != nil {
			break
		}
	}
	return err
}

func (b *bridge) authorizeRun(ctx context.Context, grant token.Grant, runID string) error {
	if grant.Whole() || (grant.RunID != "" && runID == grant.RunID) {
		return nil
	}
	if grant.EnvironmentID == "" {
		return errOutOfScope
	}
	row, err := b.store.Turns(grant.Tenant).Get(ctx, runID)
	if contract.CodeOf(err) == contract.NotFound || (err == nil && row.Value.Ref.EnvironmentID != grant.EnvironmentID) {
		return errOutOfScope
	}
	return err
}

// readTurn opens a log that the grant may read.
func (b *bridge) readTurn(ctx context.Context, grant token.Grant, runID, lastEventID string) (*streaming.Reader, error) {
	if err := b.authorizeRun(ctx, grant, runID); err != nil {
		return nil, err
	}
	return b.store.ReadTurn(ctx, grant.Tenant, runID, lastEventID)
}
