package worker

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/rs/zerolog"
	"golang.org/x/sync/errgroup"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/agents/acp"
	"github.com/agentmesh/agentmesh/internal/app/telemetry"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/store"
	"github.com/agentmesh/agentmesh/internal/store/workflow"
	"github.com/agentmesh/agentmesh/internal/util/wait"
	"github.com/agentmesh/agentmesh/providers"
)

// maxReviewPeriod is how late a warm agent may be ended, and how long one counts against the limit after its sandbox is lost.
const maxReviewPeriod = 15 * time.Second

// warmAgents keeps the agents that wait between turns within their time and their number. It goes by their records alone,
// and takes over those of a worker that has died. So any worker can hand any of them to a turn.
type warmAgents struct {
	*worker
	records store.Agents
	// changed asks for a review now.
	changed chan struct{}
	// created holds the new environments that are to get a spare.
	created chan model.Environment
	// asks holds, by tenant, the [contract.BackendInteractions] of its latest turn with an agent.
	asks sync.Map
}

func newWarmAgents(w *worker) *warmAgents {
	return &warmAgents{
		worker: w, records: w.db.AgentsOn(w.sandboxes.route),
		changed: make(chan struct{}, 1), created: make(chan model.Environment, w.config.MaxWarm),
	}
}

func (a *warmAgents) keeper() (_ model.Keeper, keeps bool) {
	return model.Keeper{Worker: a.id, Until: store.Now().Add(a.config.KeepWarm)}, a.config.KeepWarm > 0 && a.config.MaxWarm > 0
}

// serve reviews the agents, and starts spares, until ctx ends. The agents stay in their sandboxes after that.
func (a *warmAgents) serve(ctx context.Context) {
	if !a.sandboxes.descriptor.Input {
		return
	}
	spares := wait.NewPool(a.config.MaxWarm)
	defer spares.Close()
	stop := wait.Go(ctx, func(ctx context.Context) { a.serveSpares(ctx, spares) })
	defer stop()
	for period := min(cmp.Or(a.config.KeepWarm/4, maxReviewPeriod), maxReviewPeriod); ctx.Err() == nil; {
		if err := a.review(ctx); err != nil && ctx.Err() == nil {
			zerolog.Ctx(ctx).Warn().Err(err).Msg("could not review the warm agents")
		}
		_ = wait.For(ctx, a.changed, period) // The loop ends with ctx.
	}
}

// afterTurn is called when a turn with an agent has ended, and may have left that warm.
func (a *warmAgents) afterTurn(turn model.Turn) {
	a.asks.Store(turn.Tenant, *turn.Input.Options().Interactions)
	wait.Signal(a.changed)
}

// warmAgent is an agent together with the record that lists it.
type warmAgent struct {
	model.Agent
	in model.Agents
}

// review ends the agents that are of no more use, and then those that have been idle the longest, until the rest fit the limit.
func (a *warmAgents) review(ctx context.Context) error {
	idle, spent, err := a.survey(ctx)
	if err != nil {
		return err
	}
	slices.SortFunc(idle, func(x, y warmAgent) int { return x.Until.Compare(y.Until) })
	excess := max(0, len(idle)-a.config.MaxWarm)
	telemetry.WarmAgents.WithLabelValues(a.sandboxes.route.Provider).Set(float64(len(idle) - excess))
	return a.endAll(ctx, append(spent, idle[:excess]...))
}

// survey returns this worker's agents that could serve another turn, and those that never will unless a turn still has them.
func (a *warmAgents) survey(ctx context.Context) (idle, spent []warmAgent, _ error) {
	mine := map[string]bool{a.id: true}
	for row, err := range a.records.All(ctx) {
		if err != nil {
			return nil, nil, err
		}
		for _, listed := range row.Value.Processes {
			if _, known := mine[listed.Worker]; !known {
				alive, err := a.db.Workers.Alive(ctx, listed.Worker)
				mine[listed.Worker] = !alive && err == nil
			}
			agent := warmAgent{listed, row.Value}
			switch {
			case !mine[agent.Worker]:
			case agent.Ending || time.Now().After(agent.Until) || (agent.Idle() && a.instanceHasEnded(ctx, agent)):
				spent = append(spent, agent)
			case agent.Idle():
				idle = append(idle, agent)
			}
		}
	}
	return idle, spent, nil
}

func (a *warmAgents) instanceHasEnded(ctx context.Context, agent warmAgent) bool {
	row, err := a.db.Environments.Get(ctx, agent.in.Tenant, agent.in.EnvironmentID)
	if err != nil {
		return store.IsMissing(err)
	}
	env := row.Value
	return env.Status().Gone() || env.Status() == contract.EnvironmentStopped || env.Instance.Generation != agent.Generation
}

// endIn ends the agents of an instance that is about to stop, or to be captured.
func (a *warmAgents) endIn(ctx context.Context, instance providers.Instance) error {
	if !a.sandboxes.descriptor.Input {
		return nil
	}
	listed, err := a.records.Get(ctx, instance.SandboxID)
	var ending []warmAgent
	for _, agent := range listed.Processes {
		if agent.Generation <= instance.Generation {
			ending = append(ending, warmAgent{agent, listed})
		}
	}
	return errors.Join(err, a.endAll(ctx, ending))
}

func (a *warmAgents) endAll(ctx context.Context, ending []warmAgent) error {
	const atOnce = 16
	var group errgroup.Group
	group.SetLimit(atOnce)
	for _, agent := range ending {
		group.Go(func() error { return a.end(ctx, agent) })
	}
	return group.Wait()
}

// end ends an agent, unless a turn has it. Until that turn's log has ended, a successor may need the agent's output.
func (a *warmAgents) end(ctx context.Context, agent warmAgent) error {
	if open, err := a.turnIsOpen(ctx, agent); open || err != nil {
		return err
	}
	sandboxID := agent.in.SandboxID
	listed, err := a.records.Change(ctx, sandboxID, func(listed *model.Agents) error { return listed.Evict(agent.Agent) })
	if err != nil || !listed.IsEnding(agent.Agent) {
		return err
	}
	err = a.sandboxes.call(ctx, "end_agent", providerTimeout, func(ctx context.Context) error {
		return acp.End(ctx, a.sandboxes.provider.(acp.Sandboxes), sandboxID, agent.Agent)
	})
	if ignoreRefusal(err) != nil && !errors.Is(err, providers.ErrNotFound) && !a.instanceHasEnded(ctx, agent) {
		return err
	}
	_, err = a.records.Change(ctx, sandboxID, func(listed *model.Agents) error { return listed.Forget(agent.Name) })
	return err
}

func (a *warmAgents) turnIsOpen(ctx context.Context, agent warmAgent) (bool, error) {
	if agent.Run == "" {
		return false, nil
	}
	row, err := a.db.Turns.Get(ctx, agent.in.Tenant, agent.Run)
	if err != nil || row.Value.Status().Ended() {
		return false, store.IgnoreMissing(err)
	}
	result, err := a.db.Log.Result(ctx, workflow.LogOf(row.Value))
	return result == nil, err
}
