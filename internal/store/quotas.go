package store

import (
	"context"
	"errors"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/kv"
)

// QuotaRetryAfter is the pause that a caller is advised to take when a limit has no room.
const QuotaRetryAfter = 5 * time.Second

// Holds keeps what counts against each tenant's limits on live environments and on open turns.
type Holds struct{ table kv.Table[model.Holds] }

// Update changes a tenant's holds on one kind of record, as [kv.Table.Upsert] does.
func (h Holds) Update(ctx context.Context, tenant string, kind model.Kind, change func(*model.Holds) error) error {
	_, err := h.table.Upsert(ctx, "holds."+tenant+"."+string(kind), func(holds *model.Holds, _ bool) error { return change(holds) })
	return err
}

// StoredBytes counts what each tenant stores against its limit.
type StoredBytes struct {
	tenants *Tenants
	charges kv.Table[model.Charges]
	kept    kv.Table[keptBytes]
}

// keptBytes are the sizes of a tenant's environments, checkpoints and images, by owner. They count until they are deleted.
type keptBytes map[string]int64

// Charge counts bytes that retention will free after a while.
func (s StoredBytes) Charge(ctx context.Context, tenant string, size int64, keptFor time.Duration) error {
	_, err := s.charges.Upsert(ctx, "charges."+tenant, func(charges *model.Charges, _ bool) error {
		*charges = charges.With(size, keptFor, Now())
		return nil
	})
	return err
}

// Keep sets how many bytes count for an environment, a checkpoint or an image. Zero frees them. It is safe to repeat.
func (s StoredBytes) Keep(ctx context.Context, tenant, owner string, size int64) error {
	if s.tenants.Get(tenant).Limits.StoredBytes == 0 {
		size = 0
	}
	_, err := s.kept.Upsert(ctx, "kept."+tenant, func(kept *keptBytes, _ bool) error {
		switch {
		case (*kept)[owner] == size:
			return kv.ErrUnchanged
		case size == 0:
			delete(*kept, owner)
		case *kept == nil:
			*kept = keptBytes{owner: size}
		default:
			(*kept)[owner] = size
		}
		return nil
	})
	return err
}

// Room returns the bytes that remain of a tenant's limit, or an error if needed does not fit. It returns 0 if there is no limit.
func (s StoredBytes) Room(ctx context.Context, tenant string, needed int64) (int64, error) {
	limit := s.tenants.Get(tenant).Limits.StoredBytes
	if limit == 0 {
		return 0, nil
	}
	if needed >= limit {
		return 0, contract.Errorf(contract.TooLarge, "the request alone is past the tenant's limit of %d stored bytes", limit)
	}
	charges, err := s.charges.Get(ctx, "charges."+tenant)
	if err != nil && !errors.Is(err, kv.ErrNotFound) {
		return 0, err
	}
	kept, err := s.kept.Get(ctx, "kept."+tenant)
	if err != nil && !errors.Is(err, kv.ErrNotFound) {
		return 0, err
	}
	available := limit
	for _, size := range kept.Value {
		available -= size
	}
	if available <= needed || len(kept.Value) >= model.MaxCountLimit {
		return 0, contract.Errorf(contract.ResourceExhausted,
			"environments, checkpoints and images take up the tenant's limit of %d stored bytes; delete some", limit).
			WithRetryAfter(QuotaRetryAfter)
	}
	room, freedIn := charges.Value.Deduct(available, needed, time.Now())
	if freedIn > 0 {
		return 0, contract.Errorf(contract.ResourceExhausted,
			"the tenant has its limit of %d stored bytes; send the request again once retention has freed some", limit).
			WithRetryAfter(freedIn)
	}
	return room, nil
}
