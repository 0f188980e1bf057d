package preview

import (
	"context"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/store"
	"github.com/agentmesh/agentmesh/internal/util/wait"
)

// An open connection is checked in each recheckPeriod, against records that are at most keepRecent old, and so newer than itself.
const (
	recheckPeriod = 2 * time.Second
	keepRecent    = recheckPeriod * 3 / 4
)

// watch looks after a connection to an environment's instance, until stop is called. It calls end once that instance is over, or
// the viewer is no longer allowed. A host that has been given up may still run the instance, and must then not be shown.
// It asks inUse once in each period, and records use if that says so.
func (s *Server) watch(
	ctx context.Context, env model.Environment, inUse func() bool, allowed func(context.Context) bool, end func(),
) (stop func()) {
	return wait.Every(ctx, recheckPeriod, func(ctx context.Context) {
		current, err := s.recentEnvironments.get(ctx, env.ID, keepRecent, func() (model.Environment, error) {
			row, err := s.db.Environments.Get(ctx, env.Tenant, env.ID)
			return row.Value, err
		})
		if store.IsMissing(err) || (err == nil && isOver(env.Instance, current)) || !allowed(ctx) {
			end()
			return
		}
		if err == nil && inUse() && current.Ready() {
			_, _ = s.gate.Request(ctx, current) // If this fails, the next period tries again.
		}
	})
}

// isOver goes by a record that may be older than the instance.
func isOver(instance model.Instance, env model.Environment) bool {
	if env.Instance.Generation != instance.Generation {
		return env.Instance.Generation > instance.Generation
	}
	return env.Status().Gone() || env.Status() == contract.EnvironmentStopped
}
