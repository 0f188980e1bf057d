package state

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/kv"
)

// holds are the environments, or the turns, that count against a tenant's limit, by the key of their record.
// A hold is taken before its record is written, so a crash between the two can only leave one too many, which is found and dropped.
type holds map[string]hold

type hold struct {
	// Attempt keeps the release of a failed attempt from dropping the hold of the next.
	Attempt int   `json:"n,omitzero"`
	TakenAt int64 `json:"t"`
}

const (
	// claimPatience outlasts the command that takes a hold and then writes its record.
	claimPatience = time.Minute
	// auditSize is how many holds a full quota checks before it refuses. The reconciler releases the others in time.
	auditSize = 32
	fullPause = 5 * time.Second
)

func holdsKey(tenant, id string) string {
	kind, _, _ := strings.Cut(id, "_")
	return "holds." + tenant + "." + kind
}

// Hold counts an environment's attempt, or a turn, against a limit. It is safe to repeat, also under another id of the same key.
func (s *Store) Hold(ctx context.Context, tenant, id string, attempt, limit int) error {
	if limit == 0 {
		return nil
	}
	_, err := s.holds.Upsert(ctx, holdsKey(tenant, id), func(all *holds, _ bool) error {
		key := recordKey(id)
		if *all == nil {
			*all = holds{}
		}
		if _, held := (*all)[key]; !held && len(*all) >= limit {
			if err := s.audit(ctx, *all); err != nil {
				return err
			}
			if len(*all) >= limit {
				what := map[bool]string{true: "live environments; destroy one", false: "open turns; let one end"}[strings.HasPrefix(id, environmentPrefix)]
				return contract.Errorf(contract.ResourceExhausted, "the tenant has its limit of %d %s, and send the request again", limit, what).WithRetryAfter(fullPause)
			}
		}
		(*all)[key] = hold{attempt, Now().Unix()}
		return nil
	})
	return err
}

// audit drops, of some holds taken at random, those whose record has ended or never came.
func (s *Store) audit(ctx context.Context, all holds) error {
	keys := slices.Collect(maps.Keys(all))
	for _, key := range keys[:min(len(keys), auditSize)] {
		claimed, ended, err := s.standing(ctx, key, all[key].Attempt)
		if err != nil && !errors.Is(err, kv.ErrNotFound) {
			return err
		}
		if ended || (!claimed && time.Since(time.Unix(all[key].TakenAt, 0)) > claimPatience) {
			delete(all, key)
		}
	}
	return nil
}

func (s *Store) standing(ctx context.Context, key string, attempt int) (claimed, ended bool, _ error) {
	if strings.HasPrefix(key, "env.") {
		row, err := s.environments.Get(ctx, key)
		claimed = err == nil && row.Value.Attempt.Number >= attempt
		return claimed, claimed && !row.Value.CountsAsLive(), err
	}
	row, err := s.turns.Get(ctx, key)
	if err != nil {
		return false, false, err
	}
	row, _, err = s.SettleTurn(ctx, row)
	return true, err == nil && row.Value.Status().Ended(), err
}

// CountsAsLive reports whether the environment has a sandbox, or may yet.
func (e Environment) CountsAsLive() bool {
	return !e.Status().Ended() && e.Status() != contract.EnvironmentFailed
}

// Release undoes Hold.
func (s *Store) Release(ctx context.Context, tenant, id string, attempt int) error {
	_, err := s.holds.Upsert(ctx, holdsKey(tenant, id), func(all *holds, _ bool) error {
		if held, exists := (*all)[recordKey(id)]; !exists || held.Attempt > attempt {
			return kv.ErrUnchanged
		}
		delete(*all, recordKey(id))
		return nil
	})
	return err
}

// charges are a tenant's stored bytes, by the Unix time at which retention frees them. So they need no release.
type charges map[int64]int64

// Charge counts bytes as stored for a while.
func (s *Store) Charge(ctx context.Context, tenant string, bytes int64, kept time.Duration) error {
	const steps = 100 // Rounding the times keeps the record small.
	step := max(kept/steps, time.Second)
	_, err := s.charges.Upsert(ctx, "charges."+tenant, func(all *charges, _ bool) error {
		current := charges{Now().Add(kept).Truncate(step).Add(step).Unix(): bytes}
		for until, earlier := range *all {
			if until > Now().Unix() {
				current[until] += earlier
			}
		}
		*all = current
		return nil
	})
	return err
}

// kept are the bytes of a tenant's checkpoints and images, which count until they are deleted, by owner.
type kept map[string]int64

// keep sets how many bytes count for an owner. It is safe to repeat.
func (s *Store) keep(ctx context.Context, tenant, owner string, bytes int64) error {
	if s.Tenants.Get(tenant).Limits.StoredBytes == 0 {
		bytes = 0
	}
	_, err := s.kept.Upsert(ctx, "kept."+tenant, func(all *kept, _ bool) error {
		switch {
		case (*all)[owner] == bytes:
			return kv.ErrUnchanged
		case bytes == 0:
			delete(*all, owner)
		case *all == nil:
			*all = kept{owner: bytes}
		default:
			(*all)[owner] = bytes
		}
		return nil
	})
	return err
}

// Room returns how many more bytes a tenant may store, which is more than needed, or else a refusal. With no limit it returns 0.
func (s *Store) Room(ctx context.Context, tenant string, needed int64) (int64, error) {
	limit := s.Tenants.Get(tenant).Limits.StoredBytes
	if limit == 0 {
		return 0, nil
	}
	if needed >= limit {
		return 0, contract.Errorf(contract.TooLarge, "the request alone is past the tenant's limit of %d stored bytes", limit)
	}
	row, err := s.charges.Get(ctx, "charges."+tenant)
	if err != nil && !errors.Is(err, kv.ErrNotFound) {
		return 0, err
	}
	lasting, err := s.kept.Get(ctx, "kept."+tenant)
	if err != nil && !errors.Is(err, kv.ErrNotFound) {
		return 0, err
	}
	room := limit
	for _, bytes := range lasting.Value {
		room -= bytes
	}
	if room <= needed || len(lasting.Value) >= MaxCountLimit {
		return 0, contract.Errorf(contract.ResourceExhausted, "checkpoints and images take up the tenant's limit of %d stored bytes; delete some", limit).WithRetryAfter(fullPause)
	}
	for _, until := range slices.Backward(slices.Sorted(maps.Keys(row.Value))) {
		if freed := time.Until(time.Unix(until, 0)); freed > 0 {
			if room -= row.Value[until]; room <= needed {
				return 0, contract.Errorf(contract.ResourceExhausted, "the tenant has its limit of %d stored bytes; send the request again once retention has freed some", limit).WithRetryAfter(freed)
			}
		}
	}
	return room, nil
}
