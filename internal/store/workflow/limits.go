package workflow

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/store"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
	"github.com/agentmesh/agentmesh/internal/util/wait"
)

// auditSize is how many holds are checked before a full limit refuses. The reconciler releases the others in time.
const auditSize = 32

// Limits keeps tenants within their limits on environments, turns and stored bytes. A tenant without limits costs no I/O here.
//
// Admitting takes a hold, so it must be the last check before a record is written: a refused request must claim nothing.
type Limits struct {
	db *store.Store
	// spending has the limits on what turns spend on models.
	spending *Spending
	// holding lets only one goroutine of this process change a tenant's holds at a time, which saves lost races.
	holding wait.Locks[string]
}

func sizeOf[T any](v T) int64 { return int64(len(jsonx.MustMarshal(v))) }

// AdmitInstance checks that the store and the tenant have room for an environment's new instance, and holds that room.
func (l *Limits) AdmitInstance(ctx context.Context, env model.Environment) error {
	if _, err := l.room(ctx, env.Tenant, env.Input); err != nil {
		return err
	}
	return l.hold(ctx, env.Tenant, env.ID, env.Instance.Generation)
}

// ChargeEnvironment counts a new environment's input as stored for a while, unless KeepEnvironment will count it.
func (l *Limits) ChargeEnvironment(ctx context.Context, env model.Environment, keptFor time.Duration) error {
	if env.Keeping != nil || l.db.Tenants.Get(env.Tenant).Limits.StoredBytes == 0 {
		return nil
	}
	return l.db.StoredBytes.Charge(ctx, env.Tenant, sizeOf(env.Input), keptFor)
}

// admitWake holds room for an instance of a stopped environment. The limit on stored bytes keeps nobody from their files.
func (l *Limits) admitWake(ctx context.Context, env model.Environment, generation int) error {
	return l.hold(ctx, env.Tenant, env.ID, generation)
}

// KeepEnvironment counts what an environment that outlives its sandbox stores: its input, its logs and its snapshots.
func (l *Limits) KeepEnvironment(ctx context.Context, env model.Environment, snapshotBytes int64) error {
	if l.db.Tenants.Get(env.Tenant).Limits.StoredBytes == 0 {
		return nil
	}
	return l.db.StoredBytes.Keep(ctx, env.Tenant, env.ID, sizeOf(env.Input)+env.LogBytes+snapshotBytes)
}

// ReleaseEnvironment undoes KeepEnvironment for one that has ended. Its logs count on for as long as they are kept.
// A crash in between leaves them uncharged, and they are never charged twice.
func (l *Limits) ReleaseEnvironment(ctx context.Context, env model.Environment, logRetention time.Duration) error {
	if err := l.db.StoredBytes.Keep(ctx, env.Tenant, env.ID, 0); err != nil || env.LogBytes == 0 {
		return err
	}
	var logBytes int64
	_, err := l.db.Environments.Update(ctx, env.Tenant, env.ID, func(current *model.Environment) error {
		logBytes, current.LogBytes = current.LogBytes, 0
		return nil
	})
	if err != nil {
		return err
	}
	return l.db.StoredBytes.Charge(ctx, env.Tenant, logBytes, logRetention)
}

// SnapshotBudget returns how many bytes a snapshot may add, or 0 if the tenant has no limit.
func (l *Limits) SnapshotBudget(ctx context.Context, tenant string) (int64, error) {
	room, err := l.db.StoredBytes.Room(ctx, tenant, 0)
	if contract.CodeOf(err) == contract.ResourceExhausted {
		return 1, nil // A snapshot that finds nothing changed still succeeds.
	}
	return room, err
}

// AdmitTurn checks that there is room for a new turn, holds that room, and gives the turn its budget for the log.
func (l *Limits) AdmitTurn(ctx context.Context, turn *model.Turn, logRetention time.Duration) (err error) {
	if turn.LogBudget, err = l.room(ctx, turn.Tenant, turn.Input); err != nil {
		return err
	}
	if turn.LogBudget > 0 {
		turn.ChargeFor = contract.ToMillis(logRetention)
	}
	return l.hold(ctx, turn.Tenant, turn.Ref.RunID, 0)
}

// AdmitCheckpoint checks that there is room for a checkpoint's new attempt.
func (l *Limits) AdmitCheckpoint(ctx context.Context, c model.Checkpoint) error {
	_, err := l.room(ctx, c.Tenant, c.Input)
	return err
}

// room returns the bytes that remain of a tenant's limit, or 0 if it has none. It refuses if the store is full or input does not fit.
func (l *Limits) room(ctx context.Context, tenant string, input any) (int64, error) {
	if err := l.db.Space.Check(); err != nil {
		return 0, err
	}
	if l.db.Tenants.Get(tenant).Limits.StoredBytes == 0 {
		return 0, nil
	}
	return l.db.StoredBytes.Room(ctx, tenant, sizeOf(input))
}

// Release frees the hold of a turn, whose generation is 0, or of an environment's instance. It is safe to repeat.
func (l *Limits) Release(ctx context.Context, tenant, id string, generation int) error {
	if limit, _ := l.limitFor(tenant, id); limit == 0 {
		return nil
	}
	return l.db.Holds.Update(ctx, tenant, model.KindOf(id), func(holds *model.Holds) error {
		return holds.Release(id, generation)
	})
}

// limitFor returns the tenant's limit on records like id, and the words that say what is full and how to make room.
func (l *Limits) limitFor(tenant, id string) (limit int, advice string) {
	limits := l.db.Tenants.Get(tenant).Limits
	if model.KindOf(id) == model.KindEnvironment {
		return limits.Environments, "environments that are awake; stop or destroy one"
	}
	return limits.Turns, "open turns; let one end"
}

// hold is safe to repeat, also with another id of the same key.
func (l *Limits) hold(ctx context.Context, tenant, id string, generation int) error {
	limit, advice := l.limitFor(tenant, id)
	if limit == 0 {
		return nil
	}
	unlock, err := l.holding.Lock(ctx, tenant)
	if err != nil {
		return err
	}
	defer unlock()
	kind := model.KindOf(id)
	return l.db.Holds.Update(ctx, tenant, kind, func(holds *model.Holds) error {
		if holds.Full(id, limit) {
			if err := l.audit(ctx, kind, *holds); err != nil {
				return err
			}
		}
		if holds.Full(id, limit) {
			return contract.Errorf(contract.ResourceExhausted,
				"the tenant has its limit of %d %s, and send the request again", limit, advice).
				WithRetryAfter(store.QuotaRetryAfter)
		}
		holds.Take(id, generation, store.Now())
		return nil
	})
}

// audit checks some holds at random, and drops those whose record has ended or was never written.
func (l *Limits) audit(ctx context.Context, kind model.Kind, holds model.Holds) error {
	unneeded := l.turnHoldUnneeded
	if kind == model.KindEnvironment {
		unneeded = l.environmentHoldUnneeded
	}
	keys := slices.Collect(maps.Keys(holds))
	for _, key := range keys[:min(len(keys), auditSize)] {
		drop, err := unneeded(ctx, key, holds[key])
		if err != nil {
			return err
		}
		if drop {
			delete(holds, key)
		}
	}
	return nil
}

func (l *Limits) environmentHoldUnneeded(ctx context.Context, key string, hold model.Hold) (bool, error) {
	row, err := l.db.Environments.AtKey(ctx, key)
	if store.IgnoreMissing(err) != nil {
		return false, err
	}
	switch {
	case err == nil && row.Value.Awake():
		return false, nil
	case store.IsMissing(err) || row.Value.Instance.Generation < hold.Generation:
		return hold.Leaked(time.Now()), nil
	default:
		return true, nil
	}
}

func (l *Limits) turnHoldUnneeded(ctx context.Context, key string, hold model.Hold) (bool, error) {
	row, err := l.db.Turns.AtKey(ctx, key)
	if store.IsMissing(err) {
		return hold.Leaked(time.Now()), nil
	}
	if err != nil {
		return false, err
	}
	row, _, err = Turns{l.db, l}.Settle(ctx, row)
	return err == nil && row.Value.Status().Ended(), err
}
