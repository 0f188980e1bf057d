package workflow

import (
	"context"

	"golang.org/x/sync/errgroup"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/store"
	"github.com/agentmesh/agentmesh/internal/store/ledger"
	"github.com/agentmesh/agentmesh/kv"
)

// parallelReads bounds the records that one summary reads at once.
const parallelReads = 16

// Usage has the steps that carry what records say into the ledger, and that sum it up.
type Usage struct {
	db     *store.Store
	limits *Limits
}

// count adds a turn that has its result to the ledger, by model if the gateway has seen its calls.
func (s Usage) count(ctx context.Context, turn model.Turn, result contract.Result) error {
	tally, err := s.limits.spending.Close(ctx, turn)
	if err != nil {
		return err
	}
	if len(tally.Spent) == 0 {
		return s.db.Ledger.AddTurn(ctx, turn, spentBy(turn, result))
	}
	return s.db.Ledger.AddTurn(ctx, turn, tally.Spent)
}

// spentBy returns what a result says that a turn spent, all under the turn's own model.
func spentBy(turn model.Turn, result contract.Result) map[string]model.Spent {
	spent := model.Spent{Calls: result.ModelCalls}
	if result.Usage != nil {
		spent.Usage = *result.Usage
	}
	if result.UsageIncomplete {
		spent.Incomplete = 1
	}
	return map[string]model.Spent{turn.Model: spent}
}

// Meter lists an environment's present stretch, and adds those that are over to the ledger.
// The record notes that last, so after a crash the steps are repeated.
func (s Usage) Meter(ctx context.Context, env model.Environment) error {
	over, present := model.UnmeteredStretches(env)
	if present != nil {
		if err := s.db.Awake.Add(ctx, env.Tenant, store.StretchID{EnvironmentID: env.ID, Number: present.Number}); err != nil {
			return err
		}
	}
	if len(over) == 0 {
		return nil
	}
	for _, stretch := range over {
		if err := s.db.Ledger.AddStretch(ctx, env, stretch); err != nil {
			return err
		}
		if err := s.db.Awake.Remove(ctx, env.Tenant, store.StretchID{EnvironmentID: env.ID, Number: stretch.Number}); err != nil {
			return err
		}
	}
	metered := over[len(over)-1].Number
	_, err := s.db.Environments.Update(ctx, env.Tenant, env.ID, func(env *model.Environment) error {
		if env.Metered >= metered {
			return kv.ErrUnchanged
		}
		env.Metered = metered
		return nil
	})
	return store.IgnoreMissing(err)
}

// Summarize answers usage.summary. It first takes the steps that the reconciler may still owe,
// so that a caller who has seen a turn's result or an environment's stop finds it counted.
func (s Usage) Summarize(ctx context.Context, tenant string, request contract.UsageSummaryRequest) (contract.UsageSummary, error) {
	if err := s.settleTurns(ctx, tenant); err != nil {
		return contract.UsageSummary{}, err
	}
	ongoing := ledger.OngoingAt(store.Now())
	if err := s.findOngoing(ctx, tenant, ongoing); err != nil {
		return contract.UsageSummary{}, err
	}
	return s.db.Ledger.Summarize(ctx, tenant, request, ongoing)
}

func (s Usage) settleTurns(ctx context.Context, tenant string) error {
	runIDs, err := s.db.Sessions.OpenTurns(ctx, tenant, "")
	if err != nil {
		return err
	}
	return inParallel(ctx, runIDs, func(ctx context.Context, runID string) error {
		row, err := s.db.Turns.Get(ctx, tenant, runID)
		if err == nil && !row.Value.Status().Ended() {
			_, _, err = Turns(s).Settle(ctx, row)
		}
		return store.IgnoreMissing(err)
	})
}

func (s Usage) findOngoing(ctx context.Context, tenant string, ongoing *ledger.Ongoing) error {
	var listed []store.StretchID
	for id, err := range s.db.Awake.Of(ctx, tenant) {
		if err != nil {
			return err
		}
		listed = append(listed, id)
	}
	return inParallel(ctx, listed, func(ctx context.Context, id store.StretchID) error {
		row, err := s.db.Environments.Get(ctx, tenant, id.EnvironmentID)
		if store.IgnoreMissing(err) != nil {
			return err
		}
		over, present := model.UnmeteredStretches(row.Value)
		if present != nil {
			ongoing.Add(row.Value, *present)
		}
		switch {
		case len(over) > 0:
			return s.Meter(ctx, row.Value)
		case present == nil || present.Number != id.Number:
			return s.db.Awake.Remove(ctx, tenant, id) // A slow process has listed it after it was metered.
		default:
			return nil
		}
	})
}

func inParallel[T any](ctx context.Context, items []T, step func(context.Context, T) error) error {
	steps, ctx := errgroup.WithContext(ctx)
	steps.SetLimit(parallelReads)
	for _, item := range items {
		steps.Go(func() error { return step(ctx, item) })
	}
	return steps.Wait()
}

// Import adds the turns and environments of a release that had no ledger, as far as their records still exist. It is safe to repeat.
func (s Usage) Import(ctx context.Context) error {
	for row, err := range s.db.Turns.All(ctx) {
		if turn := row.Value; err == nil && turn.Result != nil {
			err = s.db.Ledger.AddTurn(ctx, turn, spentBy(turn, *turn.Result))
		}
		if err != nil {
			return err
		}
	}
	for row, err := range s.db.Environments.All(ctx) {
		if err == nil {
			err = s.Meter(ctx, row.Value)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
