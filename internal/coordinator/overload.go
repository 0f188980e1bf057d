package coordinator

import (
	"context"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/rs/zerolog"
	"golang.org/x/time/rate"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/app/telemetry"
	"github.com/agentmesh/agentmesh/internal/natsx/jsio"
	"github.com/agentmesh/agentmesh/internal/util/wait"
)

const (
	// maxRefusals bounds the refusals in progress for each tenant.
	maxRefusals = 4096
	// maxStoreCalls bounds the calls to the store that each tenant's commands have in flight.
	maxStoreCalls = 128
)

// asTenant returns a context whose calls to the store wait for those of the same tenant, and for no other's.
func (c *Coordinator) asTenant(ctx context.Context, tenant string) context.Context {
	share, known := c.shares.Load(tenant)
	if !known {
		share, _ = c.shares.LoadOrStore(tenant, jsio.NewShare(maxStoreCalls))
	}
	return share.(*jsio.Share).Limit(ctx)
}

// overload refuses the commands for which their tenant has no free slot.
type overload struct {
	coordinator *Coordinator
	refusals    *wait.Pools[string]
	warnings    rate.Sometimes
}

func newOverload(c *Coordinator) *overload {
	return &overload{coordinator: c, refusals: wait.NewPools[string](maxRefusals), warnings: rate.Sometimes{Interval: 10 * time.Second}}
}

// refuse never blocks, because it runs in a NATS callback that all tenants share.
// Even decoding the command, to name it in the reply, is left to another goroutine.
func (o *overload) refuse(ctx context.Context, msg *nats.Msg, tenant, op string) {
	received := time.Now()
	refusal := contract.Errorf(contract.ResourceExhausted, "this coordinator has %d such commands in progress; send it again shortly", maxCommands)
	telemetry.Commands.WithLabelValues(tenant, op, string(refusal.Code)).Inc()
	answered := o.refusals.Of(tenant).TryGo(func() {
		command, _ := events.DecodeCommand(msg.Subject, msg.Header, msg.Data)
		o.coordinator.report(ctx, msg, newCall(command, msg, received), nil, refusal)
	})
	if answered {
		return
	}
	if msg.Reply != "" {
		_ = o.coordinator.respond(msg, events.Command{Op: op}.Reply(nil, refusal)) // The caller handles silence.
		return
	}
	o.warnings.Do(func() {
		zerolog.Ctx(ctx).Warn().Str("tenant", tenant).Str("op", op).Msg("commands without a reply subject are refused faster than that can be reported; use submit for bursts")
	})
}

// close waits for the refusals in progress.
func (o *overload) close() { o.refusals.Close() }
