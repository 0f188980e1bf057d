package workflow

import (
	"cmp"
	"context"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/store"
	"github.com/agentmesh/agentmesh/kv"
)

// Tenancy counts the environments that still have a sandbox on a host.
type Tenancy struct {
	// Leaving are on their way off it. Those that are running leave once their turns have ended.
	Leaving int
	// Staying cannot leave, because they end with their sandbox.
	Staying []store.RecordID
	// Vacated says that none is leaving, and that the host's worker has found no sandbox besides those that stay.
	// So it has also saved the files of the sandboxes that environments had left behind there.
	Vacated bool
	// Problem, if set, is why one of those that are leaving has failed to so far.
	Problem *contract.Error
}

// Vacate has every environment on a host save its files and give up its sandbox. Each wakes elsewhere at its next use.
// It does not wait for that, and is called again until the host is vacated.
func (s Environments) Vacate(ctx context.Context, host model.Route) (tenancy Tenancy, _ error) {
	// A record that is written during the scan comes again at its end.
	seen := map[string]bool{}
	for row, err := range s.db.Environments.All(ctx) {
		if err != nil {
			return tenancy, err
		}
		env := row.Value
		if env.Route() != host || !env.CountsAsLive() || env.Instance.HostLost || seen[env.ID] {
			continue
		}
		seen[env.ID] = true
		if !env.Status().Gone() && (env.Keeping == nil || (env.Instance.Sent && !env.Instance.Can.Snapshot)) {
			tenancy.Staying = append(tenancy.Staying, store.RecordID{Tenant: env.Tenant, ID: env.ID})
			continue
		}
		tenancy.Leaving++
		if env.Order.Reason == contract.ReasonMoving {
			tenancy.Problem = cmp.Or(tenancy.Problem, env.Order.Error)
		}
		_, err = s.Change(ctx, env.Tenant, env.ID, func(env *model.Environment) error {
			if env.Route() != host {
				return kv.ErrUnchanged
			}
			return model.StopOf(env).Vacate(store.Now())
		})
		if store.IgnoreMissing(err) != nil {
			return tenancy, err
		}
	}
	left, err := s.db.Hosts.LeftOn(ctx, host)
	tenancy.Vacated = err == nil && tenancy.Leaving == 0 && left <= len(tenancy.Staying)
	return tenancy, err
}
