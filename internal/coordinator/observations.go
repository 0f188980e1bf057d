package coordinator

import (
	"context"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/natsx/workercall"
	"github.com/agentmesh/agentmesh/internal/store"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
	"github.com/agentmesh/agentmesh/providers"
)

// observationHandlers say where an environment runs and what it uses. Each value comes with its source, or is marked as unknown.
type observationHandlers struct {
	environments environmentHandlers
	turns        turnHandlers
	providers    providerDirectory
	workers      workercall.Caller
}

func (h observationHandlers) addRoutes(r routes) {
	r[events.EnvObserve] = decoded(h.observe)
	r[events.EnvPlacement] = decoded(h.placement)
}

func (h observationHandlers) placement(ctx context.Context, cmd command, request contract.EnvironmentRequest) (contract.Placement, error) {
	row, err := h.environments.records.Get(ctx, cmd.Tenant, request.EnvironmentID)
	if err != nil {
		return contract.Placement{}, err
	}
	return placementOf(row.Value.Instance), row.Value.RequireRunning()
}

// placementOf never gives a host-bound sandbox's id. That is the name of its directory, and of no use elsewhere.
func placementOf(instance model.Instance) contract.Placement {
	switch {
	case instance.Host != "":
		return contract.Placement{Kind: contract.PlacementLocal, MachineID: instance.Host}
	case instance.Inspectable:
		return contract.Placement{Kind: contract.PlacementSandbox, SandboxID: instance.SandboxID}
	default:
		return contract.Placement{Kind: contract.PlacementProvider}
	}
}

func (h observationHandlers) observe(ctx context.Context, cmd command, request contract.EnvironmentRequest) (contract.Observation, error) {
	row, err := h.environments.records.Get(ctx, cmd.Tenant, request.EnvironmentID)
	if err != nil {
		return contract.Observation{}, err
	}
	env := h.environments.refresh(ctx, row.Value)
	provider, err := h.providers.describe(ctx, env.Provider)
	if err != nil {
		return contract.Observation{}, err
	}
	o := observeRecord(env)
	if claimed := provider.Capabilities.Observation; claimed != nil && claimed.ResourceUse {
		h.addMeasurement(ctx, env, &o)
	}
	o.ModelUsage, err = h.modelUsage(ctx, cmd, env.ID)
	return o, err
}

// observeRecord returns what the record alone says.
func observeRecord(env model.Environment) contract.Observation {
	const source = "the mesh's record"
	subject := contract.Subject{Provider: env.Provider, EnvironmentID: env.ID, Backend: env.Input.Backend}
	unmeasured := contract.Unmeasured{State: contract.StateUnknown}
	o := contract.Observation{
		Subject: subject, CapturedAt: store.Now(), Endpoint: unmeasured, ComputeBilling: unmeasured,
		Identity:     known(subject, contract.Reported, source),
		Lifecycle:    known(contract.Lifecycle{Status: env.Status()}, contract.Reported, source),
		Placement:    contract.PlacementObservation{Verified: known(placementOf(env.Instance), contract.Reported, source)},
		Resources:    contract.ResourceObservation{Requested: requestedAmounts(env.Spec), Effective: unknown[contract.Amounts]()},
		ResourceUse:  contract.ResourceUse{Current: unknown[contract.Amounts](), Peak: unknown[contract.Amounts]()},
		AccountUsage: contract.AccountUsage{Plan: unmeasured, Credits: unmeasured, Quota: unmeasured, Period: unmeasured},
	}
	if env.Fork != nil {
		o.Placement.Requested = &env.Fork.Ref.Placement
	}
	if env.Status() != contract.EnvironmentRunning {
		o.Placement.Verified = unavailable[contract.Placement]("the environment is " + string(env.Status()))
	} else if env.Exact != nil {
		o.Resources.Effective = known(o.Resources.Requested, contract.Reported, "the limits that the sandbox enforces")
	}
	return o
}

func requestedAmounts(spec model.Spec) contract.Amounts {
	asked := spec.Input.Resources
	if exact := spec.Exact; exact != nil {
		asked = contract.Resources{CPU: exact.Resources.CPU, MemoryMB: exact.Resources.MemoryMB, DiskMB: exact.Resources.DiskMB}
	}
	return asked.Amounts()
}

// addMeasurement adds what the sandbox itself says. Only it knows its limits, since they have its host's defaults.
func (h observationHandlers) addMeasurement(ctx context.Context, env model.Environment, o *contract.Observation) {
	measurement, err := h.measure(ctx, env)
	observed := func(amounts contract.Amounts) contract.Observed[contract.Amounts] {
		if err != nil {
			return unavailable[contract.Amounts](contract.Public(err).Message)
		}
		if amounts == (contract.Amounts{}) {
			return unknown[contract.Amounts]()
		}
		return known(amounts, contract.Measured, "the sandbox")
	}
	o.ResourceUse = contract.ResourceUse{Current: observed(measurement.Current), Peak: observed(measurement.Peak)}
	if measurement.Enforcement != "" {
		source := "the limits that the sandbox enforces, by " + string(measurement.Enforcement)
		o.Resources.Effective = known(measurement.Limits, contract.Reported, source)
	}
}

// measure asks a worker. Looking at a sandbox is not use, so this does not pass the gate.
func (h observationHandlers) measure(ctx context.Context, env model.Environment) (measurement providers.Measurement, _ error) {
	if err := env.RequireRunning(); err != nil {
		return measurement, err
	}
	ctx, cancel := context.WithTimeout(ctx, providerCheckTimeout)
	defer cancel()
	reply, err := h.workers.Call(ctx, env, workercall.Measure, 0, jsonx.MustMarshal(contract.EnvironmentRequest{EnvironmentID: env.ID}))
	if err != nil {
		return measurement, err
	}
	err = jsonx.Unmarshal(reply, &measurement)
	return measurement, err
}

func (h observationHandlers) modelUsage(ctx context.Context, cmd command, environmentID string) (contract.Observed[contract.Usage], error) {
	page, err := h.turns.listUsage(ctx, cmd, contract.ListUsageRequest{EnvironmentID: environmentID, Limit: maxExamined})
	if page.NextCursor != "" {
		return unavailable[contract.Usage]("the environment has too many turns to add up here; see usage.list"), nil
	}
	total := unknown[contract.Usage]()
	for _, turn := range page.Usage {
		switch {
		case turn.Usage == nil:
		case total.Value == nil:
			total = known(*turn.Usage, contract.Reported, "the agent")
		default:
			*total.Value = total.Value.Plus(*turn.Usage)
		}
	}
	return total, err
}

func known[T any](value T, origin contract.Origin, source string) contract.Observed[T] {
	provenance := &contract.Provenance{Origin: origin, ObservedAt: store.Now(), Source: source}
	return contract.Observed[T]{State: contract.StateKnown, Value: &value, Provenance: provenance}
}

func unknown[T any]() contract.Observed[T] { return contract.Observed[T]{State: contract.StateUnknown} }

func unavailable[T any](reason string) contract.Observed[T] {
	return contract.Observed[T]{State: contract.StateUnavailable, Reason: reason}
}
