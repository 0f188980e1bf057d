package coordinator

import (
	"context"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/kv"
)

// retryHandler answers env.retry. A failed create has left no sandbox, and keeps its whole input until the environment ends.
type retryHandler struct{ keys environmentKeys }

func (h retryHandler) addRoutes(r routes) { r[events.EnvRetry] = decoded(h.retry) }

func (h retryHandler) retry(ctx context.Context, cmd command, request contract.EnvironmentRequest) (contract.EnvironmentReply, error) {
	// Only the failure that the call finds first is retried. Calls that race thus share one attempt, however soon that fails.
	var found uint64
	row, err := h.keys.steps.Environments.Change(ctx, cmd.Tenant, request.EnvironmentID, func(env *model.Environment) error {
		if err := env.RequireLive(); err != nil {
			return err
		}
		current := env.History.Current()
		if found == 0 {
			found = current.Number
		}
		if current.Status != contract.EnvironmentFailed || current.Number != found {
			return kv.ErrUnchanged
		}
		return h.keys.beginInstance(ctx, env, h.termsOf(*env))
	})
	if err != nil {
		return contract.EnvironmentReply{}, err
	}
	return contract.EnvironmentReply{Environment: row.Value.View()}, nil
}

// termsOf returns what an environment's last create asked for beside its input.
func (h retryHandler) termsOf(env model.Environment) keyRequest {
	request := keyRequest{budget: env.Budget}
	if ttl := env.TTL.Duration(); ttl != h.keys.defaultTTL { // The default may be more than this provider can be asked for.
		request.ttl = ttl
	}
	if env.Keeping == nil {
		return request
	}
	request.idle = env.Keeping.Idle.Duration()
	if !env.Keeping.Snapshots { // True may be the default, which a provider without snapshots refuses to be asked for.
		request.snapshots = new(false)
	}
	return request
}
