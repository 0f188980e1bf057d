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

const startupTimeout = 5 * time.Minute

// Await repeats a step of a role's start while JetStream is unavailable. A role that is already running survives such
// an outage, so one that is starting should too.
func Await(ctx context.Context, step func() error) error {
	ctx, cancel := context.WithTimeout(ctx, startupTimeout)
	defer cancel()
	backoff := wait.Backoff{Min: 100 * time.Millisecond, Max: 4 * time.Second}
	for {
		err := step()
		if contract.CodeOf(err) != contract.Unavailable || ctx.Err() != nil {
			return err
		}
		zerolog.Ctx(ctx).Warn().Err(err).Msg("waiting to start")
		if backoff.Wait(ctx) != nil {
			return err
		}
	}
}

// AwaitSubscriptions returns once the server has a connection's subscriptions. It asks by a flush, and retries: a
// reconnect fails the flush with the error of a closed connection, and then subscribes again.
func AwaitSubscriptions(ctx context.Context, conn *nats.Conn) error {
	return Await(ctx, func() error {
		err := conn.Flush()
		if err == nil || conn.IsClosed() {
			return err
		}
		refusal := contract.Errorf(contract.Unavailable, "NATS did not confirm the subscriptions; check that it is reachable")
		return fmt.Errorf("%w (%w)", refusal, err)
	})
}
