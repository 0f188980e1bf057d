package bridge

import (
	"cmp"
	"context"
	"strings"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/model/token"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
	"github.com/agentmesh/agentmesh/streaming"
)

// valueAt returns the member of a request at a dotted path.
func valueAt(data jsonx.Value, path string) jsonx.Value {
	for member := range strings.SplitSeq(path, ".") {
		data = data.Get(member)
	}
	return data
}

func denied(format string, args ...any) *contract.Error {
	return contract.Errorf(contract.PermissionDenied, format, args...)
}

// errOutOfScope is the same whether or not the turn or environment exists, so that it reveals nothing.
var errOutOfScope = denied("the token is for another turn or environment; get one for this with token.create")

func given(v jsonx.Value) bool { return v.Present() && v.Kind != jsonx.Null }

// authorize refuses a command that a grant does not allow. It reads the data with the coordinator's own parser.
func (b *bridge) authorize(ctx context.Context, grant token.Grant, op events.Operation, text []byte) error {
	if grant.Whole() {
		return nil
	}
	if op.Scope.Access == "" {
		return denied("a scoped token cannot use %s; send it from your server, with the tenant's own token", op.Name)
	}
	if op.Scope.Access == contract.AccessControl && grant.Access != contract.AccessControl {
		return denied(`%s needs a token with the access "control"`, op.Name)
	}
	data, err := jsonx.Parse(text)
	if err != nil {
		return contract.Refusal(err)
	}
	if len(op.Scope.RunFields) > 0 {
		return b.authorizeRuns(ctx, grant, data, op.Scope.RunFields)
	}
	if grant.EnvironmentID == "" || data.Get("environmentId").Text != grant.EnvironmentID || given(data.Get("idempotencyKey")) {
		return errOutOfScope
	}
	if given(data.Get("turn").Get("providerOptions")) {
		return denied("a scoped token cannot set providerOptions, which could send a model's key elsewhere; set them in the create").
			WithField("turn.providerOptions")
	}
	if resent := data.Get("turn").Get("controlRef").Get("runId"); given(resent) {
		return b.authorizeRun(ctx, grant, resent.Text)
	}
	return nil
}

func (b *bridge) authorizeRuns(ctx context.Context, grant token.Grant, data jsonx.Value, fields []string) error {
	var err error = contract.Errorf(contract.InvalidArgument, "runId is required").WithField("runId")
	for _, field := range fields {
		runID := valueAt(data, field)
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
	row, err := b.db.Turns.Get(ctx, grant.Tenant, runID)
	if contract.CodeOf(err) == contract.NotFound || (err == nil && row.Value.Ref.EnvironmentID != grant.EnvironmentID) {
		return errOutOfScope
	}
	return err
}

// narrowExpose limits a scoped token's port.expose to a private URL that ends with the token, and that leaves a public port public.
func narrowExpose(grant token.Grant, data []byte) ([]byte, error) {
	var request contract.ExposeRequest
	if err := contract.Decode(data, &request); err != nil {
		return nil, err
	}
	if request.Access == contract.PortPublic {
		return nil, denied("a scoped token cannot make a port public; send that from your server, with the tenant's own token").
			WithField("access")
	}
	left := max(1, contract.ToMillis(time.Until(grant.ExpiresAt)))
	request.TTL, request.KeepPublic = min(cmp.Or(request.TTL, left), left), true
	return jsonx.Marshal(request)
}

// withoutKey takes the key out of the reply to an env.get. It is often a user's id, and a scoped token may be passed on to others.
func withoutKey(reply []byte) ([]byte, error) {
	data, err := jsonx.Parse(reply)
	if err != nil {
		return nil, err
	}
	return data.With("environment", data.Get("environment").Without("idempotencyKey")).JSON(), nil
}

// readTurn opens a log that the grant may read.
func (b *bridge) readTurn(ctx context.Context, grant token.Grant, runID, lastEventID string) (*streaming.Reader, error) {
	if err := b.authorizeRun(ctx, grant, runID); err != nil {
		return nil, err
	}
	return b.steps.Turns.Read(ctx, grant.Tenant, runID, lastEventID)
}
