// Package natsio sends commands over NATS, for the Go client and the bridge.
package natsio

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/util/wait"
)

var (
	// ErrNoCoordinator means that the command reached nobody, and so had no effect.
	ErrNoCoordinator = contract.Errorf(contract.Unavailable,
		"no coordinator answers for this tenant; start one or check the tenant's name, and send the request again")
	// ErrNoReply means that the command may or may not have been carried out.
	ErrNoReply = contract.Errorf(contract.Unavailable, "the mesh did not answer; send the request again with the same key")
	errNotSent = contract.Errorf(contract.Unavailable, "NATS cannot be reached, so the request was not sent; send it again")
	// ErrExecUnanswered is ErrNoReply for an exec, which must not be taken as safe to repeat.
	ErrExecUnanswered = contract.Errorf(contract.OutcomeUnknown,
		"no answer came, and the command may have run; a retry is safe only with an operationId")
)

// WhileConnected returns a context that ends when the connection is lost, since
// any reply that was on its way is lost with it.
func WhileConnected(ctx context.Context, conn *nats.Conn) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	lost := conn.StatusChanged(nats.RECONNECTING, nats.DISCONNECTED, nats.CLOSED)
	stop := wait.Go(ctx, func(ctx context.Context) {
		select {
		case <-lost:
			cancel()
		case <-ctx.Done():
		}
	})
	return ctx, func() {
		cancel()
		stop()
		conn.RemoveStatusListener(lost)
	}
}

// awaitConnection waits while the connection is reconnecting, and reports false if ctx ends first. During a
// reconnection the library would buffer a command, and send it later even if its caller had given up.
func awaitConnection(ctx context.Context, conn *nats.Conn) bool {
	const poll = 20 * time.Millisecond
	for conn.IsReconnecting() {
		if wait.Sleep(ctx, poll) != nil {
			return false
		}
	}
	return true
}

// Request sends a command once and returns its reply's data. ctx must have a deadline.
func Request(ctx context.Context, conn *nats.Conn, command events.Command) (json.RawMessage, error) {
	if !awaitConnection(ctx, conn) {
		return nil, errNotSent
	}
	ctx, cancel := WhileConnected(ctx, conn)
	defer cancel()
	reply, err := conn.RequestMsgWithContext(ctx, command.Message())
	switch {
	case err == nil:
		return events.DecodeReply(reply.Data)
	case errors.Is(err, nats.ErrNoResponders):
		return nil, ErrNoCoordinator
	case errors.Is(err, nats.ErrConnectionClosed):
		return nil, err
	default:
		return nil, ErrNoReply
	}
}

// ReconnectOptions returns the options of a connection that notices a dead server
// within seconds, and reconnects for as long as it takes.
func ReconnectOptions(name string) []nats.Option {
	return []nats.Option{
		nats.Name("agentmesh " + name),
		nats.MaxReconnects(-1),
		nats.ReconnectWait(250 * time.Millisecond),
		nats.PingInterval(5 * time.Second),
		nats.IgnoreAuthErrorAbort(),
	}
}
