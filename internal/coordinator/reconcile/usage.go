package reconcile

import (
	"context"
	"errors"
	"time"

	"github.com/rs/zerolog"

	"github.com/agentmesh/agentmesh/internal/util/wait"
)

// keepLedger tends the ledger at once, and then every 15 to 30 minutes until ctx ends. The pauses vary, so that coordinators
// which start together do not replace each other's rollups. After a failure they are shorter for a while.
func (r *Reconciler) keepLedger(ctx context.Context) {
	const period = 30 * time.Minute
	regular, retry := wait.Backoff{Min: period, Max: period}, wait.Backoff{Min: 10 * time.Second, Max: period}
	for {
		pause := &regular
		if err := r.tendLedger(ctx); err == nil {
			retry.Reset()
		} else if ctx.Err() == nil {
			zerolog.Ctx(ctx).Warn().Err(err).Msg("could not bring the totals of usage up to date")
			pause = &retry
		}
		if pause.Wait(ctx) != nil {
			return
		}
	}
}

// tendLedger imports the failures and the usage from before an upgrade, and renews the rollups.
func (r *Reconciler) tendLedger(ctx context.Context) error {
	err := errors.Join(
		r.db.Once(ctx, "index-failures", r.steps.Turns.IndexFailures),
		r.db.Once(ctx, "import-usage", r.steps.Usage.Import),
		r.db.Tenants.Refresh(ctx),
	)
	for _, tenant := range r.db.Tenants.Names() {
		err = errors.Join(err, r.db.Ledger.RollUp(ctx, tenant, r.now()))
	}
	return err
}
