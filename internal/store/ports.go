package store

import (
	"context"

	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/kv"
)

// SiteLength is the number of hex digits in a site.
const SiteLength = 24

// Ports holds each environment's exposed ports. A record is stored under its environment's site, which is part of
// the host name of each of its previews. So a bridge finds it from a request alone.
type Ports struct {
	table   kv.Table[model.Ports]
	keyring *kv.Keyring
}

// Ports returns the exposed ports of all environments.
func (s *Store) Ports() Ports { return Ports{table[model.Ports](s), s.Keyring} }

// Site returns an environment's site, which only the mesh can derive from the id.
func (s Ports) Site(environmentID string) string {
	return s.keyring.Digest("preview site", environmentID)[:SiteLength]
}

func portsKey(site string) string { return "ports." + site }

// At returns a site's record, which is empty if no port was ever exposed.
func (s Ports) At(ctx context.Context, site string) (model.Ports, error) {
	return getOrZero(ctx, s.table, portsKey(site))
}

// Change changes an environment's record as [kv.Table.Upsert] does, and returns it as it then is.
func (s Ports) Change(ctx context.Context, env model.Environment, change func(*model.Ports) error) (model.Ports, error) {
	row, err := s.table.Upsert(ctx, portsKey(s.Site(env.ID)), func(ports *model.Ports, _ bool) error {
		ports.Tenant, ports.EnvironmentID = env.Tenant, env.ID
		return change(ports)
	})
	return row.Value, err
}

// Clear removes the record of an environment that has ended. It is safe to repeat.
func (s Ports) Clear(ctx context.Context, env model.Environment) error {
	return deleteIfStored(ctx, s.table, portsKey(s.Site(env.ID)))
}
