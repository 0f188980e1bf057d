package coordinator

import (
	"context"
	"strconv"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/rs/zerolog"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/natsx/jsio"
	"github.com/agentmesh/agentmesh/internal/store"
	"github.com/agentmesh/agentmesh/internal/util/wait"
)

const (
	// submitStreamBytes bounds what one tenant can store while no coordinator runs.
	submitStreamBytes = 64 << 20
	// maxSubmitted bounds the submitted commands in progress for each tenant.
	maxSubmitted = 256
	// maxDeliveries is how often, a second apart, a command is tried while its environment starts or its session is full.
	maxDeliveries = 150
)

// intake carries out the commands that tenants have stored on their submit subjects.
type intake struct {
	db       *store.Store
	commands *dispatcher
	// tasks owns a goroutine for each tenant in served.
	tasks  *sync.WaitGroup
	served map[string]bool
}

// watchTenants keeps this process's copy of the tenants fresh, and serves each new one, until ctx ends.
func (in *intake) watchTenants(ctx context.Context) {
	for wait.Sleep(ctx, store.TenantRefresh) == nil {
		if err := in.serveNewTenants(ctx); err != nil && ctx.Err() == nil {
			zerolog.Ctx(ctx).Warn().Err(err).Msg("could not read the tenants")
		}
	}
}

func (in *intake) serveNewTenants(ctx context.Context) error {
	if err := in.db.Tenants.Refresh(ctx); err != nil {
		return err
	}
	for _, tenant := range in.db.Tenants.Names() {
		if in.served[tenant] {
			continue
		}
		queue, err := in.open(ctx, tenant)
		if err != nil {
			return err
		}
		in.served[tenant] = true
		in.tasks.Go(func() { queue.Serve(ctx, maxSubmitted, in.handle) })
	}
	return nil
}

// open returns a tenant's queue of submitted commands. Each tenant has a stream of its own, and every feature that a header
// could invoke is off. In a shared stream, a message id or a rollup could reach the commands of other tenants.
func (in *intake) open(ctx context.Context, tenant string) (*jsio.Queue, error) {
	stream, err := jsio.Ensure(ctx, in.db.JetStream, jetstream.StreamConfig{
		Name:        "AGENTMESH_SUBMIT_" + tenant,
		Description: "Commands that wait for a coordinator",
		Subjects:    []string{events.SubmitSubject(tenant, ">")},
		Retention:   jetstream.WorkQueuePolicy,
		Discard:     jetstream.DiscardNew,
		MaxBytes:    submitStreamBytes,
		Replicas:    in.db.Replicas,
		Duplicates:  100 * time.Millisecond, // This is the least allowed. Deduplication would hide conflicts.
	})
	if err != nil {
		return nil, err
	}
	return stream.Queue(ctx, jetstream.ConsumerConfig{Durable: queueGroup, AckWait: ackWait})
}

// handle carries out a submitted command. It returns nil, which removes the command, once the reply is stored as an event.
func (in *intake) handle(ctx context.Context, msg jetstream.Msg) error {
	stored, err := msg.Metadata()
	if err != nil {
		return err
	}
	decoded, err := events.DecodeCommand(msg.Subject(), msg.Headers(), msg.Data())
	if decoded.ID == "" {
		// The time keeps this unique even if the stream is created again and reuses the position.
		decoded.ID = strconv.FormatUint(stored.Sequence.Stream, 10)
		decoded.Source = stored.Timestamp.UTC().Format(time.RFC3339Nano)
	}
	var data []byte
	if err == nil {
		data, err = in.commands.execute(ctx, command{Command: decoded, received: stored.Timestamp, submitted: true, unattended: true})
	}
	if err != nil && worthRedelivering(contract.Public(err), stored.NumDelivered) {
		return jsio.ErrLater
	}
	return in.db.Events.PublishReply(ctx, decoded.Tenant, stored.Timestamp, decoded.Reply(data, err))
}

// worthRedelivering reports whether a refusal is likely to pass by itself.
func worthRedelivering(refusal *contract.Error, deliveries uint64) bool {
	switch refusal.Code {
	case contract.Unavailable:
		return true
	case contract.FailedPrecondition, contract.ResourceExhausted:
		return refusal.Retryable && deliveries < maxDeliveries
	default:
		return false
	}
}
