package store

import (
	"context"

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
	return getOrZero(ctx, s.table, servicesKey(environmentID))
}

// Change changes an environment's record as [kv.Table.Upsert] does, and returns it as it then is.
func (s Services) Change(ctx context.Context, environmentID string, change func(*model.Services) error) (model.Services, error) {
	row, err := s.table.Upsert(ctx, servicesKey(environmentID), func(services *model.Services, _ bool) error { return change(services) })
	return row.Value, err
}

// Forget deletes the record of an environment that has ended. It is safe to repeat.
func (s Services) Forget(ctx context.Context, environmentID string) error {
	return deleteIfStored(ctx, s.table, servicesKey(environmentID))
}
