package snapshot

import (
	"context"
	"errors"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/kv"
)

// Timeline is the snapshots of one environment or checkpoint.
//
// The errors of a sandbox's Volume come back as they are. No other error has the code contract.NotFound or contract.Gone,
// except that for the id of a snapshot which the timeline does not have.
type Timeline struct {
	store  *Store
	tenant string
	// name is the folder of the packs that this timeline writes. It does not reveal the tenant or the owner.
	name string
}

func (t Timeline) key() string { return "timeline." + t.name }

// named returns another timeline of the same tenant.
func (t Timeline) named(name string) Timeline {
	t.name = name
	return t
}

// read returns the record, which is empty if there is none.
func (t Timeline) read(ctx context.Context) (*record, error) {
	row, err := t.store.records.Get(ctx, t.key())
	if errors.Is(err, kv.ErrNotFound) {
		return &record{}, nil
	}
	return &row.Value, err
}

// change updates the record, and makes it if there is none. It returns ErrFenced if the timeline has been deleted.
// As with [kv.Table.Upsert], the function may run again and then see its own effect.
func (t Timeline) change(ctx context.Context, change func(*record) error) error {
	_, err := t.store.records.Upsert(ctx, t.key(), func(r *record, _ bool) error {
		if r.Deleted {
			return ErrFenced
		}
		return change(r)
	})
	return err
}

// Fence makes the timeline if there is none, refuses from now on the commits of lower generations, and returns the
// latest snapshot, which is zero if there is none. It returns ErrFenced if the fence is higher already.
func (t Timeline) Fence(ctx context.Context, generation int) (latest contract.Snapshot, _ error) {
	err := t.change(ctx, func(r *record) error {
		if err := r.admit(generation); err != nil {
			return err
		}
		if found := r.find(r.Latest); found != nil {
			latest = found.About
		}
		if generation == r.Fence {
			return kv.ErrUnchanged
		}
		r.raiseFence(generation)
		return nil
	})
	return latest, err
}

// List returns all kept snapshots, oldest first.
func (t Timeline) List(ctx context.Context) ([]contract.Snapshot, error) {
	r, err := t.read(ctx)
	if err != nil {
		return nil, err
	}
	list := make([]contract.Snapshot, 0, len(r.Snapshots))
	for _, each := range r.Snapshots {
		if !each.Hidden {
			list = append(list, each.About)
		}
	}
	return list, nil
}

// Get returns a snapshot, or contract.NotFound for any id that List does not show.
func (t Timeline) Get(ctx context.Context, id string) (contract.Snapshot, error) {
	found, err := t.get(ctx, id)
	return found.About, err
}

func (t Timeline) get(ctx context.Context, id string) (kept, error) {
	r, err := t.read(ctx)
	if err != nil {
		return kept{}, err
	}
	found, err := r.listed(id)
	if err != nil {
		return kept{}, err
	}
	return *found, nil
}

// Pin keeps a snapshot from being pruned while a checkpoint names it. It is safe to repeat.
func (t Timeline) Pin(ctx context.Context, id, checkpointID string) error {
	return t.change(ctx, func(r *record) error {
		if _, err := r.listed(id); err != nil {
			return err
		}
		if r.Pins[checkpointID] == id {
			return kv.ErrUnchanged
		}
		if len(r.Pins) >= maxPins {
			return contract.Errorf(contract.FailedPrecondition, "the environment has %d checkpoints; delete some of them", maxPins)
		}
		if r.Pins == nil {
			r.Pins = map[string]string{}
		}
		r.Pins[checkpointID] = id
		return nil
	})
}

// Unpin undoes Pin. It is safe to repeat, also after Delete. The next commit prunes the snapshot, if it is old.
func (t Timeline) Unpin(ctx context.Context, checkpointID string) error {
	err := t.change(ctx, func(r *record) error {
		if _, pinned := r.Pins[checkpointID]; !pinned {
			return kv.ErrUnchanged
		}
		delete(r.Pins, checkpointID)
		return nil
	})
	if errors.Is(err, ErrFenced) {
		return nil
	}
	return err
}
