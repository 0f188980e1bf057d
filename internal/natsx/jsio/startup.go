package jsio

import (
	"context"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/rs/zerolog"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/util/wait"
)

const startupPatience = 5 * time.Minute

// Await repeats a step of a role's start while JetStream is unavailable, since a role that is running outlasts that too.
func Await(ctx context.Context, step func() error) error {
	ctx, cancel := context.WithTimeout(ctx, startupPatience)
	defer cancel()
	for backoff := (wait.Backoff{Min: 100 * time.Millisecond, Max: 4 * time.Second}); ; {
		err := step()
		if contract.CodeOf(err) != contract.Unavailable || ctx.Err() != nil {
			return err
		}
		if zerolog.Ctx(ctx).Warn().Err(err).Msg("waiting to start"); backoff.Wait(ctx) != nil {
			return err
		}
	}
}

// AwaitSubscriptions returns once the server has a connection's subscriptions. A reconnect fails
// the flush that asks, with the error of a closed connection, and then subscribes again.
func AwaitSubscriptions(ctx context.Context, conn *nats.Conn) error {
	return Await(ctx, func() error {
		err := conn.Flush()
		if err == nil || conn.IsClosed() {
			return err
		}
		return fmt.Errorf("%w (%w)", contract.Errorf(contract.Unavailable, "NATS did not confirm the subscriptions; check that it is reachable"), err)
	})
}
