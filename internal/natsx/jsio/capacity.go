package jsio

import (
	"context"
	"errors"
	"strings"

	"github.com/nats-io/nats.go/jetstream"
)

// trialStream exists only for a moment. If a process dies in that moment, the next trial removes it.
const trialStream = "AGENTMESH_CAPACITY_TRIAL"

// HasCapacity reports whether the limits of the servers and of the account allow for a stream of some size.
// Only the system account can ask for a server's limit, so this tries to create such a stream, and deletes it again.
func HasCapacity(ctx context.Context, js jetstream.JetStream, replicas int, bytes int64) (has bool, _ error) {
	remove := func(ctx context.Context) error {
		if err := js.DeleteStream(ctx, trialStream); !errors.Is(err, jetstream.ErrStreamNotFound) {
			return err
		}
		return nil
	}
	err := retry(ctx, callTimeout, callTimeout/2, func(ctx context.Context) error {
		if err := remove(ctx); err != nil {
			return err
		}
		_, err := js.CreateStream(ctx, jetstream.StreamConfig{Name: trialStream, MaxBytes: bytes, Replicas: replicas})
		has = err == nil
		switch {
		case has:
			return remove(ctx)
		case errors.Is(err, jetstream.ErrStreamNameAlreadyInUse):
			return jetstream.ErrNoStreamResponse // Another process is trying too, so this is tried again.
		case codeOf(err) != 0 && strings.Contains(err.Error(), "insufficient storage"):
			return nil // One server and a cluster say so with different codes.
		default:
			return err
		}
	})
	return has, err
}
