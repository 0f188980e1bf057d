package coordinator

import (
	"context"
	"encoding/json"
	"strconv"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/natsx/jsio"
)

const (
	// submitStreamBytes bounds what one tenant can store while no coordinator runs.
	submitStreamBytes = 64 << 20
	// submitPatience is how many deliveries, a second apart, a command may wait
	// for its environment to start or its session to have room.
	submitPatience = 150
)

// serveNewTenants reads the tenants again, and serves the intake of each that is new.
func (c *Coordinator) serveNewTenants(ctx context.Context, served map[string]bool, tasks *sync.WaitGroup) error {
	if err := c.store.Tenants.Refresh(ctx); err != nil {
		return err
	}
	for _, tenant := range c.store.Tenants.Names() {
		if served[tenant] {
			continue
		}
		queue, err := c.openSubmissions(ctx, tenant)
		if err != nil {
			return err
		}
		served[tenant] = true
		tasks.Go(func() { queue.Serve(ctx, maxSubmitted, c.handleSubmitted) })
	}
	return nil
}

// openSubmissions returns a tenant's durable intake. Each tenant has a stream
// of its own, with every feature off that a header could invoke: in a shared
// one, a message id or a rollup would reach other tenants' commands.
func (c *Coordinator) openSubmissions(ctx context.Context, tenant string) (*jsio.Queue, error) {
	stream, err := jsio.Ensure(ctx, c.store.JetStream, jetstream.StreamConfig{
		Name:        "AGENTMESH_SUBMIT_" + tenant,
		Description: "Commands that wait for a coordinator",
		Subjects:    []string{events.SubmitSubject(tenant, ">")},
		Retention:   jetstream.WorkQueuePolicy,
		Discard:     jetstream.DiscardNew,
		MaxBytes:    submitStreamBytes,
		Replicas:    c.store.Replicas,
		Duplicates:  100 * time.Millisecond, // The least allowed: deduplication would hide conflicts.
	})
	if err != nil {
		return nil, err
	}
	return stream.Queue(ctx, jetstream.ConsumerConfig{Durable: queueGroup, AckWait: ackWait})
}

// handleSubmitted removes a command from the intake once its reply is stored as an event.
func (c *Coordinator) handleSubmitted(ctx context.Context, msg jetstream.Msg) error {
	stored, err := msg.Metadata()
	if err != nil {
		return err
	}
	command, err := events.DecodeCommand(msg.Subject(), msg.Headers(), msg.Data())
	if command.ID == "" {
		// The time keeps the position unique if the stream is ever made anew.
		command.ID, command.Source = strconv.FormatUint(stored.Sequence.Stream, 10), stored.Timestamp.UTC().Format(time.RFC3339Nano)
	}
	var data json.RawMessage
	if err == nil {
		data, err = c.execute(ctx, call{Command: command, received: stored.Timestamp, submitted: true, unattended: true})
	}
	if err != nil {
		refusal := contract.Public(err)
		notYet := refusal.Retryable && (refusal.Code == contract.FailedPrecondition || refusal.Code == contract.ResourceExhausted)
		if refusal.Code == contract.Unavailable || (notYet && stored.NumDelivered < submitPatience) {
			return jsio.ErrLater
		}
	}
	return c.store.Events.PublishReply(ctx, command.Tenant, stored.Timestamp, command.Reply(data, err))
}
