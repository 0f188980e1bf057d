package computesdk

import (
	"context"
	"errors"
	"time"

	"github.com/agentmesh/agentmesh/providers"
	"github.com/agentmesh/agentmesh/providers/internal/rest"
)

// Most packages report any error of a look-up as a missing sandbox, and hide the errors of a delete.
// So one miss proves nothing, and a sandbox counts as gone only once it has stayed missing.

// absenceAfterDelete is how long a sandbox must stay missing if it was seen just before its delete.
const absenceAfterDelete = 5 * time.Second

var errMissing = errors.New("the provider's package does not find the sandbox, which is either gone or cannot be reached")

// misses is a run of look-ups that did not find a sandbox.
type misses struct{ first, last time.Time }

// staysMissing records a miss, and reports whether the sandbox has now been missing for the whole period.
func (p *Provider) staysMissing(sandboxID string, period time.Duration) bool {
	run, _ := p.misses.Get(sandboxID)
	now := time.Now()
	if now.Sub(run.last) > max(period, time.Minute) { // Misses so far apart may belong to two outages.
		run.first = now
	}
	p.misses.Put(sandboxID, misses{run.first, now})
	return p.quirks.provesAbsence || now.Sub(run.first) >= period
}

// classify returns the error of a call about a sandbox, but errMissing in place of a miss that does not yet prove absence.
func (p *Provider) classify(sandboxID string, err error, period time.Duration) error {
	if _, missed := p.misses.Get(sandboxID); missed && err == nil {
		p.misses.Put(sandboxID, misses{})
	}
	if errors.Is(err, providers.ErrNotFound) && !p.staysMissing(sandboxID, period) {
		return errMissing
	}
	return err
}

// callAbout makes a call that needs a sandbox.
func (p *Provider) callAbout(ctx context.Context, sandboxID, method string, params, result any, secrets map[string]string) error {
	return p.classify(sandboxID, p.call(ctx, method, params, result, secrets), p.config.Absence.Duration())
}

// State implements [providers.Inspector]. ComputeSDK has three statuses: running, stopped and error.
func (p *Provider) State(ctx context.Context, sandboxID string) (providers.State, error) {
	var status string
	err := p.callAbout(ctx, sandboxID, "status", sandboxID, &status, nil)
	return rest.StateOf(status != "running", err)
}

// Destroy implements [providers.Provider]. It sends the delete for as long as the sandbox shows as running.
// Some packages go on showing a deleted sandbox, as stopped.
func (p *Provider) Destroy(ctx context.Context, sandboxID string) error {
	deleted, period := false, p.config.Absence.Duration()
	return rest.AwaitAbsence(ctx, func() error {
		var before string
		err := p.classify(sandboxID, p.call(ctx, "destroy", sandboxID, &before, nil), period)
		_, thrown := errors.AsType[*vendorError](err)
		switch {
		case errors.Is(err, errMissing):
			return nil
		case thrown && deleted: // A vendor may refuse a second delete, during the first or after it.
			if rest.KnownDown(ctx, p, sandboxID) {
				return providers.ErrNotFound
			}
			return nil
		case err != nil:
			return err
		case deleted && before != "running":
			return providers.ErrNotFound
		}
		deleted = true
		period = min(period, absenceAfterDelete)
		return nil
	})
}
