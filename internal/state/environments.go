package state

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/app/telemetry"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
	"github.com/agentmesh/agentmesh/kv"
)

// EnvironmentRow is an environment's record at one revision.
type EnvironmentRow = kv.Row[Environment]

// Environments returns a tenant's view of the environments.
func (s *Store) Environments(tenant string) Records[Environment] {
	return Records[Environment]{
		table: s.environments, prefix: environmentPrefix, tenant: tenant,
		owner: func(e Environment) (string, string) { return e.Tenant, e.ID },
		missing: func() error {
			return contract.Errorf(contract.NotFound, "there is no such environment; env.list shows those that exist")
		},
	}
}

// EnvironmentByKey returns the environment that an idempotency key has claimed: a create's, or else a fork's, or else an exact one's.
func (s *Store) EnvironmentByKey(ctx context.Context, tenant, key string) (row EnvironmentRow, err error) {
	for _, mint := range []func(tenant, key string) string{NewEnvironmentID, NewForkID, NewExactID} {
		if row, err = s.Environments(tenant).Claimed(ctx, mint(tenant, key)); contract.CodeOf(err) != contract.NotFound {
			break
		}
	}
	return row, err
}

// FailedAt returns when the last attempt failed, if that is all that has happened: the
// environment was never ready, has no sandbox, and has at most expired or been destroyed since.
func (e Environment) FailedAt() (_ time.Time, failed bool) {
	if status := e.Status(); status != contract.EnvironmentFailed && !status.Ended() {
		return time.Time{}, false
	}
	for _, transition := range slices.Backward(e.History) {
		if !transition.Status.Gone() {
			return transition.At, transition.Status == contract.EnvironmentFailed
		}
	}
	return time.Time{}, false
}

// WakeEnvironment queues a job for an environment that needs a worker and has none.
func (s *Store) WakeEnvironment(ctx context.Context, row EnvironmentRow) error {
	env := row.Value
	if !env.NeedsWorker() {
		return nil
	}
	return s.enqueue(ctx, Job{Route{env.Provider, env.Attempt.Host}, EnvironmentJob, env.Tenant, env.ID}, env.Lease, row.Revision)
}

// EndEnvironment sets the irreversible status destroying, and starts what follows from it.
func (s *Store) EndEnvironment(ctx context.Context, tenant, id string, reason contract.Reason) (EnvironmentRow, error) {
	row, err := s.Environments(tenant).Update(ctx, id, func(env *Environment) error {
		if reason == contract.ReasonSandboxLost && env.MayBePaused() {
			return contract.Errorf(contract.Unavailable, "the sandbox is being checkpointed; send the request again")
		}
		return env.BeginEnding(reason)
	})
	if err != nil {
		return row, err
	}
	return row, s.DriveEnvironment(ctx, row)
}

// DriveEnvironment takes the steps that follow from an environment's status.
func (s *Store) DriveEnvironment(ctx context.Context, row EnvironmentRow) error {
	env := row.Value
	if env.Status().Gone() {
		for open, err := range s.sessions.Scan(ctx, sessionsOf(env.ID)) {
			if err != nil {
				return err
			}
			// From the back, so that ending one turn does not start the next.
			for i := len(open.Value.Queue) - 1; i >= 0; i-- {
				_, _, err := s.StopTurn(ctx, env.Tenant, open.Value.Queue[i], env.TurnStop())
				if err != nil && contract.CodeOf(err) != contract.NotFound {
					return err
				}
			}
		}
	}
	return s.WakeEnvironment(ctx, row)
}

// HasOpenTurns reports whether any turn of an environment is queued or running.
func (s *Store) HasOpenTurns(ctx context.Context, environmentID string) (bool, error) {
	for _, err := range s.sessions.Scan(ctx, sessionsOf(environmentID)) {
		return err == nil, err
	}
	return false, nil
}

// AnnounceEnvironment publishes the status events that are still owed.
func (s *Store) AnnounceEnvironment(ctx context.Context, env Environment) error {
	return announce(ctx, s, env.Tenant, env.ID, env.History, func(t Transition[contract.EnvironmentStatus]) events.Envelope {
		event := events.New(events.TypeEnvironmentStatus, jsonx.MustMarshal(contract.EnvironmentReply{Environment: env.viewAt(t)}))
		event.TraceParent = env.TraceParent
		return event
	}, func() error { return s.IndexEnvironment(ctx, env) })
}

// announce publishes the part of a history that the event log lacks. A record
// is indexed before its first event, which makes that event the proof of it.
func announce[S Status[S]](ctx context.Context, s *Store, tenant, id string, history History[S],
	describe func(Transition[S]) events.Envelope, index func() error,
) error {
	topic, err := s.Events.Topic(ctx, tenant, id)
	if err != nil {
		return err
	}
	for _, t := range history {
		if t.Number <= topic.Published() || !s.Events.Keeps(t.At) {
			continue
		}
		if topic.Published() == 0 {
			if err := index(); err != nil {
				return err
			}
		}
		event := describe(t)
		event.Time = t.At
		if err := topic.Publish(ctx, t.Number, event); err != nil {
			return err
		}
		kind, _, _ := strings.Cut(id, "_")
		telemetry.Statuses.WithLabelValues(tenant, kind, string(t.Status)).Inc()
	}
	return nil
}
