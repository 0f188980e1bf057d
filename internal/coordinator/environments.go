package coordinator

import (
	"context"
	"iter"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/natsx/workercall"
	"github.com/agentmesh/agentmesh/internal/store"
	"github.com/agentmesh/agentmesh/internal/store/workflow"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

// providerCheckTimeout is the timeout for optional checks of a provider. If one takes longer, the reply goes by the record.
const providerCheckTimeout = 5 * time.Second

// environmentHandlers read, extend and destroy environments. createHandler makes them.
type environmentHandlers struct {
	records store.Records[model.Environment]
	index   store.Index
	steps   workflow.Environments
	gate    workflow.Gate
	workers workercall.Caller
}

func (h environmentHandlers) addRoutes(r routes) {
	r[events.EnvGet] = decoded(h.get)
	r[events.EnvList] = decoded(h.list)
	r[events.EnvExtend] = decoded(h.extend)
	r[events.EnvDestroy] = decoded(h.destroy)
}

func (h environmentHandlers) get(
	ctx context.Context, cmd command, request contract.GetEnvironmentRequest,
) (contract.EnvironmentReply, error) {
	row, err := h.find(ctx, cmd.Tenant, request)
	if err != nil {
		return contract.EnvironmentReply{}, err
	}
	env, err := h.records.AwaitFor(ctx, h.refresh(ctx, row.Value), pollWait(request.Wait), isSteady)
	return contract.EnvironmentReply{Environment: viewWithKey(env)}, err
}

// viewWithKey is for the replies that are never stored. Lifecycle events are not sealed, and so have no key.
func viewWithKey(env model.Environment) contract.Environment {
	view := env.View()
	view.IdempotencyKey = env.Key
	return view
}

// find reads an environment by its id or by its key. The key may be that of a create, a fork or an exact create, in that order.
func (h environmentHandlers) find(
	ctx context.Context, tenant string, request contract.GetEnvironmentRequest,
) (row store.EnvironmentRow, err error) {
	if request.EnvironmentID != "" {
		return h.records.Get(ctx, tenant, request.EnvironmentID)
	}
	for _, newID := range []func(tenant, key string) string{model.NewEnvironmentID, model.NewForkID, model.NewExactID} {
		if row, err = h.records.Claimed(ctx, newID(tenant, request.IdempotencyKey)); !store.IsMissing(err) {
			break
		}
	}
	return row, err
}

func hasStarted(env model.Environment) bool { return !env.Status().Starting() }

// isSteady reports whether the environment is not on its way from one status to another.
func isSteady(env model.Environment) bool {
	return hasStarted(env) && model.Settled(env)
}

// refresh has a worker ask the provider whether a running environment's sandbox is still there, and returns
// the environment as it then is. If nobody answers, the record is the best that is known.
func (h environmentHandlers) refresh(ctx context.Context, env model.Environment) model.Environment {
	if env.Status() != contract.EnvironmentRunning || !env.Instance.Inspectable {
		return env
	}
	asking, cancel := context.WithTimeout(ctx, providerCheckTimeout)
	defer cancel()
	request := jsonx.MustMarshal(contract.EnvironmentRequest{EnvironmentID: env.ID})
	_, err := h.workers.Call(asking, env, workercall.Inspect, 0, request)
	if contract.CodeOf(err) != contract.Gone && !workercall.IsAsleep(err) {
		return env
	}
	row, err := h.records.Get(ctx, env.Tenant, env.ID)
	if err != nil {
		return env
	}
	return row.Value
}

func (h environmentHandlers) list(
	ctx context.Context, cmd command, request contract.ListEnvironmentsRequest,
) (contract.ListEnvironmentsReply, error) {
	return h.page(ctx, cmd.Tenant, request, func(model.Environment) bool { return true })
}

// page lists the environments that match both the request and a further filter.
func (h environmentHandlers) page(
	ctx context.Context, tenant string, request contract.ListEnvironmentsRequest, wanted func(model.Environment) bool,
) (reply contract.ListEnvironmentsReply, err error) {
	reply.Environments, reply.NextCursor, err = listing[contract.Environment]{
		entries: func(after uint64) iter.Seq2[store.Entry, error] {
			return h.index.Environments(ctx, tenant, store.Walk{Past: after, NewestFirst: request.NewestFirst})
		},
		load: func(id string) (contract.Environment, bool, error) {
			row, err := h.records.Get(ctx, tenant, id)
			view := viewWithKey(row.Value)
			return view, wanted(row.Value) && request.Matches(view), err
		},
	}.page(request.Cursor, request.Limit)
	return reply, err
}

func (h environmentHandlers) extend(ctx context.Context, cmd command, request contract.ExtendRequest) (contract.EnvironmentReply, error) {
	row, err := h.steps.Change(ctx, cmd.Tenant, request.EnvironmentID, func(env *model.Environment) error {
		if err := env.RequireOrdinary(cmd.Op); err != nil {
			return err
		}
		// An environment whose sandbox does not answer counts as ready, so that it can be kept from expiring meanwhile.
		if !env.Ready() && !env.Status().Asleep() {
			return env.RequireRunning()
		}
		now := store.Now()
		if err := checkExtension(*env, request.TTL, now); err != nil {
			return err
		}
		env.ExtendTo(now.Add(request.TTL.Duration()))
		return nil
	})
	if err != nil {
		return contract.EnvironmentReply{}, err
	}
	if env := row.Value; env.ExpiresAt.IsZero() && env.Status().Asleep() {
		if row.Value, err = h.gate.Request(ctx, env); err != nil {
			return contract.EnvironmentReply{}, err
		}
	}
	// The provider may grant less, which the reply should show. The extension is stored even if this wait fails.
	env, _ := h.records.AwaitFor(ctx, row.Value, providerCheckTimeout, func(env model.Environment) bool {
		work := env.Next(store.Now()).Work
		return work == model.NoWork || work == model.WorkSave
	})
	return contract.EnvironmentReply{Environment: env.View()}, nil
}

// checkExtension refuses an extension past the maximum lifetime.
func checkExtension(env model.Environment, ttl contract.Millis, now time.Time) error {
	limit := model.ScheduleOf(env).ExpiryLimit()
	longest, why := limit.Sub(now), "the environment's maximum lifetime ends at "+limit.Format(time.RFC3339)
	if env.ExpiresAt.IsZero() {
		longest = env.Keeping.MaxLifetime.Duration()
		why = "the environment never expires, and is kept awake for at most that long at a time"
	}
	if ttl.Duration() <= longest {
		return nil
	}
	return contract.Errorf(contract.InvalidArgument, "ttlMs must be at most %d: %s", max(0, longest.Milliseconds()), why).
		WithField("ttlMs").WithEnvironment(env.ID)
}

func (h environmentHandlers) destroy(ctx context.Context, cmd command, request contract.DestroyRequest) (contract.EnvironmentReply, error) {
	env, err := h.destroyAndWait(ctx, cmd.Tenant, request.EnvironmentID)
	return contract.EnvironmentReply{Environment: env}, err
}

// destroyAndWait returns the environment once its sandbox is gone, or as it is after [events.DestroyWait].
func (h environmentHandlers) destroyAndWait(ctx context.Context, tenant, id string) (contract.Environment, error) {
	row, err := h.steps.Destroy(ctx, tenant, id)
	if err != nil {
		return contract.Environment{}, err
	}
	env, err := h.records.AwaitFor(ctx, row.Value, events.DestroyWait, func(env model.Environment) bool { return env.Status().Ended() })
	return env.View(), err
}
