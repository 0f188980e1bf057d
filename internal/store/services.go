package store

import (
	"context"
	"errors"

	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/kv"
)

// Services holds the services of environments, in one record for each. The caller must have read the environment as its tenant's.
type Services struct{ table kv.Table[model.Services] }

// Services returns that part of the store. It does no I/O.
func (s *Store) Services() Services { return Services{table[model.Services](s)} }

func servicesKey(environmentID string) string { return "services." + environmentID }

// Get returns an environment's record, which is empty if it has never had a service.
func (s Services) Get(ctx context.Context, environmentID string) (model.Services, error) {
	row, err := s.table.Get(ctx, servicesKey(environmentID))
	if errors.Is(err, kv.ErrNotFound) {
		return model.Services{}, nil
	}
	return row.Value, err
}

// Change changes an environment's record as [kv.Table.Upsert] does, and returns it as it then is.
func (s Services) Change(ctx context.Context, environmentID string, change func(*model.Services) error) (model.Services, error) {
	row, err := s.table.Upsert(ctx, servicesKey(environmentID), func(services *model.Services, _ bool) error { return change(services) })
	return row.Value, err
}

// Forget deletes the record of an environment that has ended. It is safe to repeat.
func (s Services) Forget(ctx context.Context, environmentID string) error {
	_, err := s.table.Update(ctx, servicesKey(environmentID), func(*model.Services) error { return kv.ErrDelete })
	if errors.Is(err, kv.ErrNotFound) {
		return nil
	}
	return err
}
