package relay

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/agentmesh/agentmesh/internal/gateway"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/store/workflow"
	"github.com/agentmesh/agentmesh/internal/util/wait"
	"github.com/agentmesh/agentmesh/providers"
)

// storeTimeout is how long a call's beginning or end is tried to be stored. It outlasts an election of the store's leader.
const storeTimeout = 30 * time.Second

var errTooManyCalls = errors.New("the turn has too many calls in flight")

// meter is the [gateway.Meter] of one request. It writes to the turn's tally.
type meter struct {
	// ctx has the request's values, and never ends: a call is in the books even if its sandbox has hung up.
	ctx      context.Context
	spending *workflow.Spending
	// found is the tally as the request found it.
	found model.Tally
	// beginning is the write that goes on beside a call without a budget.
	beginning sync.WaitGroup
	// unstored is the call's beginning, if that write has failed.
	unstored *providers.Call
}

func newMeter(ctx context.Context, spending *workflow.Spending, found model.Tally) *meter {
	return &meter{ctx: context.WithoutCancel(ctx), spending: spending, found: found}
}

func (m *meter) Begin(ctx context.Context, call providers.Call) error {
	if len(m.found.InFlight) >= model.MaxInFlight {
		return errTooManyCalls
	}
	if !m.found.Budgeted() {
		m.beginning.Go(func() {
			if _, err := m.record(call); err != nil {
				m.unstored = &call
			}
		})
		return nil
	}
	tally, err := m.record(call)
	if err != nil {
		return err
	}
	if tally, err = m.spending.Verdict(ctx, tally, call.ID); err != nil {
		return err
	}
	if refusal := tally.Verdict(call.ID); refusal != "" {
		return gateway.Refusal(refusal)
	}
	return nil
}

func (m *meter) End(call providers.Call) {
	m.beginning.Wait()
	if m.unstored != nil { // The reply may have outlasted an outage of the store.
		_, _ = m.record(*m.unstored) // It logs a failure.
	}
	_, _ = m.record(call) // It logs a failure, and the call then counts as one that was cut.
}

func (m *meter) record(call providers.Call) (model.Tally, error) {
	ctx, cancel := context.WithTimeout(m.ctx, storeTimeout)
	defer cancel()
	for backoff := (wait.Backoff{Min: 50 * time.Millisecond, Max: time.Second}); ; {
		tally, err := m.spending.Record(ctx, m.found.Terms, nil, call)
		if err == nil {
			return tally, nil
		}
		if backoff.Wait(ctx) != nil {
			zerolog.Ctx(ctx).Error().Err(err).Str("run", m.found.RunID).Msg("could not record a call of a model")
			return tally, err
		}
	}
}
