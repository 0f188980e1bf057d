package worker

import (
	"context"
	"errors"
	"maps"
	"time"

	"github.com/rs/zerolog"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/store"
	"github.com/agentmesh/agentmesh/kv"
	"github.com/agentmesh/agentmesh/providers"
)

// journal copies one turn's calls from the gateway beside its sandbox to its tally.
// The tally has the offset, so any number of workers can do so at once, and each entry is still taken in once.
type journal struct {
	*worker
	gateway   providers.MeteringGateway
	sandboxID string
	terms     model.Terms
}

// tallyReport is told of the tally each time that it has taken in some entries.
type tallyReport func(context.Context, model.Tally) error

func journalsOf(s *sandboxes) (_ providers.MeteringGateway, has bool) {
	gateway, _ := s.provider.(providers.MeteringGateway)
	return gateway, s.descriptor.Metering
}

// journalOf reports false for a turn that has no journal.
func journalOf(w *worker, turn model.Turn) (_ journal, has bool) {
	gateway, has := journalsOf(w.sandboxes)
	if !has || turn.Terms == nil || turn.SandboxID == "" {
		return journal{}, false
	}
	return journal{w, gateway, turn.SandboxID, *turn.Terms}, true
}

// follow takes in the calls as they come, and answers those that wait for a reservation. It returns only with an error.
func (j journal) follow(ctx context.Context, report tallyReport) error {
	const patience = 30 * time.Second
	tally, err := j.db.Tallies().Get(ctx, j.terms.Tenant, j.terms.RunID)
	answered := map[string]bool{}
	for err == nil {
		if tally, err = j.answer(ctx, tally, answered); err != nil {
			return err
		}
		if err := report(ctx, tally); err != nil {
			return err
		}
		tally, err = j.takeIn(ctx, tally, patience, false)
	}
	return err
}

// answer gives each call in flight its verdict, unless it is among those that are answered.
// The verdicts are in the records, so a worker that takes over gives the same ones again.
func (j journal) answer(ctx context.Context, tally model.Tally, answered map[string]bool) (_ model.Tally, err error) {
	if !j.terms.Budgeted() {
		return tally, nil
	}
	inFlight := tally.InFlight
	maps.DeleteFunc(answered, func(callID string, _ bool) bool { return !tally.Has(callID) })
	for callID := range inFlight {
		if answered[callID] {
			continue
		}
		if tally, err = j.steps.Spending.Verdict(ctx, tally, callID); err != nil {
			return tally, err
		}
		err = j.sandboxes.call(ctx, "answer_call", providerTimeout, func(ctx context.Context) error {
			return j.gateway.AnswerCall(ctx, j.sandboxID, callID, tally.Verdict(callID))
		})
		if err != nil {
			return tally, err
		}
		answered[callID] = true
	}
	return tally, nil
}

// takeIn adds the journal's next entries to the tally. shut says that the route is closed, so that no call can go out any more.
func (j journal) takeIn(ctx context.Context, tally model.Tally, patience time.Duration, shut bool) (model.Tally, error) {
	from := tally.Offset
	calls, next, err := j.gateway.ReadJournal(ctx, j.sandboxID, j.terms.RunID, from, patience)
	if err != nil || next == from {
		return tally, errors.Join(err, ctx.Err())
	}
	advance := func(tally *model.Tally) error {
		if tally.Offset != from {
			return kv.ErrUnchanged
		}
		tally.Offset, tally.Shut = next, tally.Shut || shut
		return nil
	}
	return j.steps.Spending.Record(ctx, j.terms, advance, calls...)
}

// drain closes the route, and takes in all that is left of its journal. report may be nil.
func (j journal) drain(ctx context.Context, report tallyReport) error {
	closing, cancel := context.WithTimeout(ctx, lastCallsTimeout)
	defer cancel()
	_ = j.gateway.CloseRoute(closing, j.sandboxID, j.terms.RunID) // If the proxy is gone, its calls count as cut.

	tally, err := j.db.Tallies().Get(ctx, j.terms.Tenant, j.terms.RunID)
	for err == nil && !tally.Closed {
		from := tally.Offset
		if tally, err = j.takeIn(ctx, tally, 0, true); err != nil || tally.Offset == from {
			break
		}
		if report != nil {
			err = report(ctx, tally)
		}
	}
	return err
}

// drainJournals saves the calls of a sandbox's turns before their journals are deleted with it.
// Only an outage of the store holds the deletion up.
func drainJournals(ctx context.Context, w *worker, tenant, sandboxID string) error {
	gateway, has := journalsOf(w.sandboxes)
	if !has {
		return nil
	}
	runIDs, err := gateway.Journals(ctx, sandboxID)
	for _, runID := range runIDs {
		row, problem := w.db.Turns.Get(ctx, tenant, runID)
		if journal, has := journalOf(w, row.Value); has && problem == nil {
			problem = journal.drain(ctx, nil)
		}
		if contract.CodeOf(problem) == contract.Unavailable {
			return problem
		}
		err = errors.Join(err, store.IgnoreMissing(problem))
	}
	if err != nil {
		zerolog.Ctx(ctx).Warn().Err(err).Msg("the usage of the sandbox's turns may lack their last calls")
	}
	return ctx.Err()
}
