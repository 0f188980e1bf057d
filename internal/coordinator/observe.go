package coordinator

import (
	"context"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/state"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
	"github.com/agentmesh/agentmesh/providers"
)

// placementOf never gives a host-bound sandbox's id, which is the name of its directory and of no use elsewhere.
func placementOf(env state.Environment) contract.Placement {
	switch attempt := env.Attempt; {
	case attempt.Host != "":
		return contract.Placement{Kind: contract.PlacementLocal, MachineID: attempt.Host}
	case attempt.Inspectable:
		return contract.Placement{Kind: contract.PlacementSandbox, SandboxID: attempt.SandboxID}
	default:
		return contract.Placement{Kind: contract.PlacementProvider}
	}
}

func (c *Coordinator) placement(ctx context.Context, cmd call, request contract.EnvironmentRequest) (contract.Placement, error) {
	row, err := c.store.Environments(cmd.Tenant).Get(ctx, request.EnvironmentID)
	if err != nil {
		return contract.Placement{}, err
	}
	return placementOf(row.Value), row.Value.RequireRunning()
}

func known[T any](value T, origin contract.Origin, source string) contract.Observed[T] {
	return contract.Observed[T]{State: contract.StateKnown, Value: &value, Provenance: &contract.Provenance{Origin: origin, ObservedAt: state.Now(), Source: source}}
}

func unknown[T any]() contract.Observed[T] { return contract.Observed[T]{State: contract.StateUnknown} }

func unavailable[T any](reason string) contract.Observed[T] {
	return contract.Observed[T]{State: contract.StateUnavailable, Reason: reason}
}

func (c *Coordinator) observe(ctx context.Context, cmd call, request contract.EnvironmentRequest) (contract.Observation, error) {
	row, err := c.store.Environments(cmd.Tenant).Get(ctx, request.EnvironmentID)
	if err != nil {
		return contract.Observation{}, err
	}
	env := c.confirm(ctx, row.Value)
	provider, err := c.describe(ctx, env.Provider)
	if err != nil {
		return contract.Observation{}, err
	}
	const record = "the mesh's record"
	subject, nothing := contract.Subject{Provider: env.Provider, EnvironmentID: env.ID, Backend: env.Input.Backend}, contract.Unmeasured{State: contract.StateUnknown}
	o := contract.Observation{
		Subject: subject, CapturedAt: state.Now(), Endpoint: nothing, ComputeBilling: nothing,
		Identity:     known(subject, contract.Reported, record),
		Lifecycle:    known(contract.Lifecycle{Status: env.Status()}, contract.Reported, record),
		Placement:    contract.PlacementObservation{Verified: known(placementOf(env), contract.Reported, record)},
		Resources:    contract.ResourceObservation{Requested: requestedAmounts(env), Effective: unknown[contract.Amounts]()},
		ResourceUse:  contract.ResourceUse{Current: unknown[contract.Amounts](), Peak: unknown[contract.Amounts]()},
		AccountUsage: contract.AccountUsage{Plan: nothing, Credits: nothing, Quota: nothing, Period: nothing},
	}
	if env.Fork != nil {
		o.Placement.Requested = &env.Fork.Ref.Placement
	}
	if env.Status() != contract.EnvironmentRunning {
		o.Placement.Verified = unavailable[contract.Placement]("the environment is " + string(env.Status()))
	} else if env.Exact != nil {
		o.Resources.Effective = known(o.Resources.Requested, contract.Reported, "the limits that the sandbox enforces")
	}
	if claimed := provider.Capabilities.Observation; claimed != nil && claimed.ResourceUse {
		o.ResourceUse = c.measure(ctx, env)
	}
	o.ModelUsage, err = c.modelUsage(ctx, env)
	return o, err
}

func requestedAmounts(env state.Environment) contract.Amounts {
	asked := env.Input.Resources
	if env.Exact != nil {
		asked = contract.Resources{CPU: env.Exact.Resources.CPU, MemoryMB: env.Exact.Resources.MemoryMB, DiskMB: env.Exact.Resources.DiskMB}
	}
	ifAsked := func(amount float64) *float64 {
		if amount == 0 {
			return nil
		}
		return &amount
	}
	return contract.Amounts{CPU: ifAsked(asked.CPU), MemoryMB: ifAsked(float64(asked.MemoryMB)), DiskMB: ifAsked(float64(asked.DiskMB)), Accelerator: asked.GPU}
}

func (c *Coordinator) measure(ctx context.Context, env state.Environment) contract.ResourceUse {
	ctx, cancel := context.WithTimeout(ctx, providerPatience)
	defer cancel()
	var measurement providers.Measurement
	reply, err := c.store.Call(ctx, env, state.OpMeasure, 0, jsonx.MustMarshal(contract.EnvironmentRequest{EnvironmentID: env.ID}))
	if err == nil {
		err = jsonx.Unmarshal(reply, &measurement)
	}
	observed := func(amounts contract.Amounts) contract.Observed[contract.Amounts] {
		if err != nil {
			return unavailable[contract.Amounts](contract.Public(err).Message)
		}
		if amounts == (contract.Amounts{}) {
			return unknown[contract.Amounts]()
		}
		return known(amounts, contract.Measured, "the sandbox")
	}
	return contract.ResourceUse{Current: observed(measurement.Current), Peak: observed(measurement.Peak)}
}

func (c *Coordinator) modelUsage(ctx context.Context, env state.Environment) (contract.Observed[contract.Usage], error) {
	page, err := c.listUsage(ctx, call{Command: events.Command{Tenant: env.Tenant}}, contract.ListUsageRequest{EnvironmentID: env.ID, Limit: maxExamined})
	if page.NextCursor != "" {
		return unavailable[contract.Usage]("the environment has too many turns to add up here; see usage.list"), nil
	}
	total := unknown[contract.Usage]()
	for _, turn := range page.Usage {
		if turn.Usage != nil && total.Value != nil {
			*total.Value = total.Value.Plus(*turn.Usage)
		} else if turn.Usage != nil {
			total = known(*turn.Usage, contract.Reported, "the agent")
		}
	}
	return total, err
}
