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
	"github.com/agentmesh/agentmesh/internal/natsio"
)

const idempotencyHeader = "Idempotency-Key"

// serveCommand takes an operation's bare data, or a CloudEvent that wraps it.
func (b *bridge) serveCommand(w http.ResponseWriter, r *http.Request) error {
	controller := http.NewResponseController(w)
	_ = controller.SetReadDeadline(time.Now().Add(ioTimeout))
	tenant, err := b.tokens.tenant(bearer(r))
	if err != nil {
		return err
	}
	op, err := requestable(r.PathValue("op"))
	if err != nil {
		return err
	}
	// One byte past the limit is enough for it to be refused by name.
	body, err := io.ReadAll(io.LimitReader(r.Body, contract.MaxMessageBytes+1))
	if err != nil {
		return contract.Errorf(contract.InvalidArgument, "the request's body ended early or came too slowly")
	}
	command, err := events.DecodeCommand(events.CommandSubject(tenant, op.Name), nats.Header(r.Header), body)
	if err != nil {
		return err
	}
	_ = controller.SetReadDeadline(time.Time{})
	if keys := r.Header.Values(idempotencyHeader); len(keys) > 1 {
		return contract.Errorf(contract.InvalidArgument, "%s must be sent once", idempotencyHeader).WithField(idempotencyHeader)
	} else if len(keys) == 1 {
		// An empty one is refused: it is what an unset shell variable sends, and would make a retry unsafe.
		if err := contract.CheckID(idempotencyHeader, keys[0]); err != nil {
			return err
		}
		command.IdempotencyKey = keys[0]
	}
	if command.TraceParent != "" {
		w.Header().Set("traceparent", command.TraceParent)
	}

	reply, err := b.forward(r.Context(), op, command)
	if err == nil {
		writeJSON(w, http.StatusOK, reply)
	}
	return err
}

// requestable returns an operation that has a single reply.
func requestable(name string) (events.Operation, error) {
	op, err := events.Lookup(name)
	if err == nil && op.Streamed {
		err = contract.Errorf(contract.Unsupported, "%s exists on NATS only; use GET /v1/turns/<runId>/events, or a follow frame", op.Name)
	}
	return op, err
}

func (b *bridge) forward(ctx context.Context, op events.Operation, command events.Command) (json.RawMessage, error) {
	ctx, cancel := context.WithTimeout(ctx, op.ReplyTimeout(command.Data, b.config.CreateWait))
	defer cancel()
	if command.Source == "" {
		command.Source = "/agentmesh/bridge"
	}
	reply, err := natsio.Request(ctx, b.store.JetStream.Conn(), command)
	if errors.Is(err, natsio.ErrNoReply) && op.Name == events.EnvExec && command.IdempotencyKey == "" {
		var exec contract.ExecRequest
		if contract.Decode(command.Data, &exec) == nil && exec.OperationID == "" {
			err = natsio.ErrExecUnanswered
		}
	}
	return reply, err
}
