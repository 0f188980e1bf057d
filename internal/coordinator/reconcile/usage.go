package reconcile

import (
	"context"
	"errors"
	"time"

	"github.com/rs/zerolog"

	"github.com/agentmesh/agentmesh/internal/util/wait"
)

const (
	ledgerPeriod = time.Hour
	ledgerRetry  = time.Minute
	// lateDays is for how many days a day's rollup is kept up to date. A day still gains entries while the turns and the stretches
	// that began on it go on. If one comes later than this, the next summary renews the rollup.
	lateDays = 7
)

// keepLedger tends the ledger at once, and then regularly until ctx ends.
func (r *Reconciler) keepLedger(ctx context.Context) {
	for pause := time.Duration(0); wait.Sleep(ctx, pause) == nil; {
		pause = ledgerPeriod
		if err := r.tendLedger(ctx); err != nil && ctx.Err() == nil {
			zerolog.Ctx(ctx).Warn().Err(err).Msg("could not bring the totals of usage up to date")
			pause = ledgerRetry
		}
	}
}

// tendLedger imports the usage from before an upgrade, and rolls up the last days that are over.
func (r *Reconciler) tendLedger(ctx context.Context) error {
	err := errors.Join(r.db.Once(ctx, "import-usage", r.steps.Usage.Import), r.db.Tenants.Refresh(ctx))
	today := r.now().Truncate(24 * time.Hour)
	for _, tenant := range r.db.Tenants.Names() {
		err = errors.Join(err, r.db.Ledger.RollUp(ctx, tenant, today.AddDate(0, 0, -lateDays), today))
	}
	return err
}
