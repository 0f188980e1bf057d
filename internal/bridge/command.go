package bridge

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/model/token"
	"github.com/agentmesh/agentmesh/internal/natsx/natsio"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
	"github.com/agentmesh/agentmesh/internal/util/wait"
)

const idempotencyHeader = "Idempotency-Key"

// serveCommand takes an operation's bare data, or a CloudEvent that wraps it.
func (b *bridge) serveCommand(w http.ResponseWriter, r *http.Request) error {
	grant, err := b.authenticate(r.Context(), bearer(r))
	if err != nil {
		return err
	}
	op, err := requestable(r.PathValue("op"))
	if err != nil {
		return err
	}
	body, err := readBody(w, r, contract.MaxMessageBytes)
	if err != nil {
		return err
	}
	command, err := events.DecodeCommand(events.CommandSubject(grant.Tenant, op.Name), nats.Header(r.Header), body)
	if err != nil {
		return err
	}
	keys := r.Header.Values(idempotencyHeader)
	if len(keys) > 1 {
		return contract.Errorf(contract.InvalidArgument, "%s must be sent once", idempotencyHeader).WithField(idempotencyHeader)
	}
	if len(keys) == 1 {
		// An empty one is refused: it is what an unset shell variable sends, and would make a retry unsafe.
		if err := contract.CheckID(idempotencyHeader, keys[0]); err != nil {
			return err
		}
		command.IdempotencyKey = keys[0]
	}
	if command.TraceParent != "" {
		w.Header().Set("traceparent", command.TraceParent)
	}

	ctx := r.Context()
	if op.Pool == events.PoolLasting {
		var cancel context.CancelFunc
		ctx, cancel = wait.Outlive(ctx, b.config.DrainTimeout)
		defer cancel()
	}
	reply, err := b.forward(ctx, grant, op, command)
	if err != nil {
		return err
	}
	writeJSON(w, http.StatusOK, reply)
	return nil
}

func readBody(w http.ResponseWriter, r *http.Request, limit int) ([]byte, error) {
	controller := http.NewResponseController(w)
	_ = controller.SetReadDeadline(time.Now().Add(ioTimeout))
	body, err := io.ReadAll(io.LimitReader(r.Body, int64(limit)+1))
	switch {
	case err != nil:
		return nil, contract.Errorf(contract.InvalidArgument, "the request's body ended early or came too slowly")
	case len(body) > limit:
		return nil, contract.Refusal(jsonx.Oversize("", limit))
	}
	_ = controller.SetReadDeadline(time.Time{})
	return body, nil
}

// requestable returns an operation that has a single reply.
func requestable(name string) (events.Operation, error) {
	op, err := events.Lookup(name)
	if err == nil && op.Streamed {
		err = contract.Errorf(contract.Unsupported,
			"%s exists on NATS only; use GET /v1/turns/<runId>/events, or a follow frame", op.Name)
	}
	return op, err
}

// forward carries out a command, if the grant allows it.
func (b *bridge) forward(
	ctx context.Context, grant token.Grant, op events.Operation, command events.Command,
) (json.RawMessage, error) {
	if err := b.authorize(ctx, grant, op, command.Data); err != nil {
		return nil, err
	}
	if op.Name == events.PortExpose && !grant.Whole() {
		var err error
		if command.Data, err = narrowExpose(grant, command.Data); err != nil {
			return nil, err
		}
	}
	if op.MaxWait > 0 { // A long poll must not return what happens after the token has expired.
		var cancel context.CancelFunc
		ctx, cancel = whileValid(ctx, grant)
		defer cancel()
	}
	ctx, cancel := context.WithTimeout(ctx, op.ReplyTimeout(command.Data, b.config.CreateWait))
	defer cancel()
	if command.Source == "" {
		command.Source = "/agentmesh/bridge"
	}
	reply, err := natsio.Request(ctx, b.db.JetStream.Conn(), command)
	if errors.Is(err, natsio.ErrNoReply) && op.Key.UnsafeWithout && command.IdempotencyKey == "" {
		if data, _ := jsonx.Parse(command.Data); !given(valueAt(data, op.Key.Field)) {
			err = natsio.ErrExecUnanswered
		}
	}
	if invalid := b.checkGrant(grant); invalid != nil && op.MaxWait > 0 {
		return nil, invalid
	}
	if err == nil && op.Name == events.EnvGet && !grant.Whole() {
		return withoutKey(reply)
	}
	return reply, err
}

// ask sends a command that the bridge has built itself, and decodes the reply.
func ask[Reply any](ctx context.Context, b *bridge, grant token.Grant, name string, data []byte) (reply Reply, _ error) {
	op, _ := events.Lookup(name)
	text, err := b.forward(ctx, grant, op, events.Command{Tenant: grant.Tenant, Op: name, Data: data})
	if err != nil {
		return reply, err
	}
	err = jsonx.Unmarshal(text, &reply)
	return reply, err
}
