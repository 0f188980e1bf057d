package coordinator

import (
	"context"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
	"github.com/agentmesh/agentmesh/kv"
)

// command is a tenant's request, together with how it arrived.
type command struct {
	events.Command
	// received is when the command reached the mesh. For a submitted command that is when it was stored.
	received  time.Time
	submitted bool
	// unattended says that nobody waits for the reply, which therefore becomes a lifecycle event.
	unattended bool
	// keyField is where the operation's request holds its idempotency key.
	keyField string
	// send delivers an early reply of a streamed operation.
	send func(data []byte) error
}

// key returns the command's idempotency key, given the one in its data. The key may also be in the envelope.
// A submitted command can be delivered twice, so without a key it gets one that is made from its id.
func (c command) key(inData string) (string, error) {
	switch {
	case c.IdempotencyKey != "" && inData != "" && c.IdempotencyKey != inData:
		return "", contract.Errorf(contract.InvalidArgument,
			"%s and the Idempotency-Key differ; send one, or the same value in both", c.keyField).WithField(c.keyField)
	case inData != "":
		return inData, nil
	case c.IdempotencyKey != "":
		return c.IdempotencyKey, contract.CheckID("Idempotency-Key", c.IdempotencyKey)
	case c.submitted:
		return "submit-" + kv.Hash(c.Source, c.ID), nil
	default:
		return "", nil
	}
}

// retries reports whether the command is a new try at something that failed, given how often its claim has read the record.
// Only a command that came after the failure is. One that raced with it reads the record more than once,
// and one that was submitted before it is older. Both share the failure.
func (c command) retries(failedAt time.Time, reads int) bool {
	return reads == 1 && (!c.submitted || c.received.After(failedAt))
}

// refuseInlineSecret refuses a secret value in a submitted command, because submitted commands are stored unsealed.
func (c command) refuseInlineSecret(field string, present bool) error {
	if !c.submitted || !present {
		return nil
	}
	return contract.Errorf(contract.InvalidArgument,
		"%s holds a secret value, and submit stores commands unsealed; name a stored secret, or send this one on cmd or over HTTP", field).
		WithField(field)
}

// handler carries out one operation, and returns the data of its reply.
type handler func(context.Context, command) ([]byte, error)

// routes holds the handlers by operation.
type routes map[string]handler

// decoded makes a handler of a function that takes the operation's request. The request is validated by its type's rules.
func decoded[Request, Reply any](handle func(context.Context, command, Request) (Reply, error)) handler {
	return parsed(func(data []byte) (request Request, err error) {
		err = contract.Decode(data, &request)
		return request, err
	}, handle)
}

// parsed is like decoded, for a request that has a parser of its own.
func parsed[Request, Reply any](
	parse func([]byte) (Request, error), handle func(context.Context, command, Request) (Reply, error),
) handler {
	return func(ctx context.Context, cmd command) ([]byte, error) {
		request, err := parse(cmd.Data)
		if err != nil {
			return nil, err
		}
		reply, err := handle(ctx, cmd, request)
		if err != nil {
			return nil, err
		}
		return jsonx.Marshal(reply)
	}
}

// pollWait returns how long to wait for a request that gives a waitMs.
func pollWait(asked contract.Millis) time.Duration {
	return min(asked.Duration(), contract.MaxPollWait)
}

// jsonSize returns the number of bytes that a value takes in a message or a record.
func jsonSize(v any) int { return len(jsonx.MustMarshal(v)) }
