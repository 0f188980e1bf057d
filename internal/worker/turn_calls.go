package worker

import (
	"context"
	"time"

	"github.com/rs/zerolog"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/agents/catalog"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/util/wait"
)

const (
	// lastCallsTimeout is how long the end of a turn waits for a gateway to tell the end of the calls that it has cut.
	lastCallsTimeout = 3 * time.Second
	// eventsPerDrop is how many logged events a tally keeps before a write of its own drops them.
	eventsPerDrop = 16
)

// turnCalls is a turn job's part in the turn's calls of its model. It copies the events of their tally to the log,
// stops the turn when a budget has refused one, and gives the result their totals. It does nothing for a turn that is not metered.
type turnCalls struct{ *turnJob }

// enforceable reports whether this worker can hold the turn to its budgets, as the one whose claims it was admitted by could.
func (c turnCalls) enforceable(env model.Environment) bool {
	provider, terms := c.sandboxes.descriptor, c.record.Terms
	return terms == nil || !terms.Budgeted() || provider.Metering || catalog.UsesBridges(provider, env)
}

// follow attends to the calls until stop is called.
func (c turnCalls) follow(ctx context.Context) (stop func()) {
	if c.record.Terms == nil {
		return func() {}
	}
	attend := c.watchTally
	if journal, has := journalOf(c.worker, c.record); has {
		attend = func(ctx context.Context) error { return journal.follow(ctx, c.report) }
	}
	return wait.Go(ctx, func(ctx context.Context) {
		for backoff := (wait.Backoff{Min: 50 * time.Millisecond, Max: 2 * time.Second}); ; {
			err := attend(ctx)
			if backoff.Wait(ctx) != nil {
				return
			}
			zerolog.Ctx(ctx).Debug().Err(err).Msg("could not attend to the turn's calls of its model")
		}
	})
}

// watchTally reports what the bridges write to the tally. It returns only with an error.
func (c turnCalls) watchTally(ctx context.Context) error {
	var seen model.Tally
	for {
		tally, err := c.db.Tallies().Await(ctx, *c.record.Terms, func(tally model.Tally) bool {
			return len(tally.After(seen.Logged+len(seen.Events))) > 0 || tally.Exceeded != seen.Exceeded
		})
		if err != nil {
			return err
		}
		if err := c.report(ctx, tally); err != nil {
			return err
		}
		seen = tally
	}
}

func (c turnCalls) report(ctx context.Context, tally model.Tally) error {
	if tally.Exceeded != "" && !tally.Shut {
		stop := model.Stop{Reason: contract.ReasonBudgetExceeded, Note: tally.Exceeded}
		if _, _, err := c.steps.Turns.Stop(ctx, tally.Tenant, tally.RunID, stop); err != nil {
			return err
		}
	}
	if err := c.output.copyTally(ctx, tally); err != nil {
		return err
	}
	stored := c.output.tallyEventsStored()
	if stored-tally.Logged < eventsPerDrop {
		return nil
	}
	_, err := c.db.Tallies().Change(ctx, tally.Terms, func(tally *model.Tally) error {
		tally.DropLogged(stored)
		return nil
	})
	return err
}

// finish closes the turn's route and its tally, and returns its outcome with their totals.
func (c turnCalls) finish(ctx context.Context, result contract.Result) (contract.Result, error) {
	if c.record.Terms == nil {
		return result, nil
	}
	if err := c.awaitLastCalls(ctx); err != nil {
		return result, err
	}
	tally, err := c.steps.Spending.Close(ctx, c.record)
	if err != nil {
		return result, err
	}
	return tally.Into(result), c.output.copyTally(ctx, tally)
}

func (c turnCalls) awaitLastCalls(ctx context.Context) error {
	if journal, has := journalOf(c.worker, c.record); has {
		return journal.drain(ctx, c.report)
	}
	idle := func(tally model.Tally) bool { return len(tally.InFlight) == 0 }
	tally, err := c.db.Tallies().Change(ctx, *c.record.Terms, (*model.Tally).ShutRoute)
	if err != nil || idle(tally) {
		return err
	}
	waiting, cancel := context.WithTimeout(ctx, lastCallsTimeout)
	defer cancel()
	_, _ = c.db.Tallies().Await(waiting, tally.Terms, idle) // The calls of a bridge that has died count as cut.
	return ctx.Err()
}
