package workflow

import (
	"context"
	"slices"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/store"
)

// IndexFailures lists the failed turns of a release that kept no list of them. It is safe to repeat.
func (s Turns) IndexFailures(ctx context.Context) error {
	type failure struct {
		entry store.IndexKey
		at    time.Time
	}
	var failures []failure
	for row, err := range s.db.Turns.All(ctx) {
		if err != nil {
			return err
		}
		if turn := row.Value; turn.Status() == contract.TurnFailed {
			failures = append(failures, failure{store.FailureEntry(turn), turn.EndedAt()})
		}
	}
	// Records come in the order of their last writes, which need not be that of their ends.
	slices.SortStableFunc(failures, func(a, b failure) int { return a.at.Compare(b.at) })
	for _, failure := range failures {
		if err := s.db.Index.Add(ctx, failure.entry); err != nil {
			return err
		}
	}
	return nil
}
