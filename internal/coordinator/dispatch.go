package coordinator

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/app/telemetry"
	"github.com/agentmesh/agentmesh/internal/natsx/jsio"
	"github.com/agentmesh/agentmesh/internal/store"
)

// maxStoreCalls bounds the calls to the store that each tenant's commands have in flight.
const maxStoreCalls = 128

// dispatcher applies an operation's policy to a command, and calls its handler.
type dispatcher struct {
	routes  routes
	tenants *store.Tenants
	rates   rateLimits
	// shares holds a *jsio.Share for each tenant.
	shares sync.Map
}

func newDispatcher(tenants *store.Tenants, routes routes) *dispatcher {
	return &dispatcher{routes: routes, tenants: tenants}
}

// execute carries out a command within its operation's deadline, and returns the data of its reply.
func (d *dispatcher) execute(ctx context.Context, cmd command) ([]byte, error) {
	if err := events.CheckTenant(cmd.Tenant); err != nil {
		return nil, contract.Errorf(contract.InvalidArgument, "%v", err)
	}
	op, err := events.Lookup(cmd.Op)
	if err != nil {
		return nil, err
	}
	if cmd.submitted && !op.Durable {
		return nil, contract.Errorf(contract.Unsupported,
			"%s cannot be submitted; request it on %s", op.Name, events.CommandSubject(cmd.Tenant, op.Name))
	}
	ctx, cancel := context.WithTimeout(d.asTenant(ctx, cmd.Tenant), op.Deadline())
	defer cancel()
	ctx, span := telemetry.Start(telemetry.Continue(ctx, cmd.TraceParent), op.Name, "tenant", cmd.Tenant)
	cmd.TraceParent = cmp.Or(telemetry.Parent(ctx), cmd.TraceParent)
	cmd.keyField = op.Key.Field

	began := time.Now()
	data, err := d.handle(ctx, op, cmd)
	var failure string
	if err != nil {
		failure = string(contract.Public(err).Code)
	}
	span.End(failure)
	telemetry.Commands.WithLabelValues(cmd.Tenant, op.Name, cmp.Or(failure, "ok")).Inc()
	telemetry.CommandTime.WithLabelValues(op.Name).Observe(telemetry.Since(began))
	if isMeshFault(err) {
		zerolog.Ctx(ctx).Warn().Err(err).Str("tenant", cmd.Tenant).Str("op", op.Name).Msg("command failed")
	}
	return data, err
}

func (d *dispatcher) handle(ctx context.Context, op events.Operation, cmd command) ([]byte, error) {
	if err := d.rates.take(cmd.Tenant, op.Rate, d.tenants.Get(cmd.Tenant).Limits.Rate, time.Now()); err != nil {
		return nil, err
	}
	data, err := d.routes[op.Name](ctx, cmd)
	if op.Rate == events.RateStopping && errors.Is(err, jsio.ErrFull) {
		// This command would make room. The error has no retry hint, so that a client sends it again by itself.
		return nil, contract.Errorf(contract.Unavailable,
			"the disk of the mesh's store is full, and this could not be recorded yet; send the request again")
	}
	return data, err
}

// isMeshFault reports whether an error is one for the operator's log, and not a refusal of what the caller sent.
func isMeshFault(err error) bool {
	if err == nil || errors.Is(err, context.Canceled) {
		return false
	}
	code := contract.CodeOf(err)
	return code == "" || code == contract.Unavailable
}

// asTenant returns a context whose calls to the store queue behind those of the same tenant, and behind no other tenant's.
func (d *dispatcher) asTenant(ctx context.Context, tenant string) context.Context {
	share, known := d.shares.Load(tenant)
	if !known {
		share, _ = d.shares.LoadOrStore(tenant, jsio.NewShare(maxStoreCalls))
	}
	return share.(*jsio.Share).Limit(ctx)
}
