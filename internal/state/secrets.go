package state

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/kv"
)

// MaxSecrets is how many secrets a tenant may store. It keeps their list within one reply.
const MaxSecrets = 256

type secret struct {
	About contract.Secret `json:"about"`
	Value string          `json:"value"`
}

func secretsOf(tenant string) string { return "secret." + tenant + ".*" }

func secretKey(tenant, name string) string {
	return "secret." + tenant + "." + kv.Hash(tenant, "secret", name)
}

// PutSecret stores or replaces one of a tenant's secrets.
func (s *Store) PutSecret(ctx context.Context, tenant, name, value string) (contract.Secret, error) {
	row, err := s.secrets.Upsert(ctx, secretKey(tenant, name), func(stored *secret, exists bool) error {
		*stored = secret{contract.Secret{Name: name, UpdatedAt: Now()}, value}
		if exists {
			return nil
		}
		// Counted by key, without opening anything. Racing puts can each take the last place.
		keys := map[string]bool{}
		for entry, err := range s.records.Scan(ctx, secretsOf(tenant), 0) {
			if err != nil {
				return err
			}
			keys[entry.Key] = true
		}
		if len(keys) >= MaxSecrets {
			return contract.Errorf(contract.FailedPrecondition, "the tenant has the limit of %d secrets; delete one first", MaxSecrets)
		}
		return nil
	})
	return row.Value.About, err
}

// DeleteSecret removes a secret, if it is stored.
func (s *Store) DeleteSecret(ctx context.Context, tenant, name string) error {
	return s.records.Delete(ctx, secretKey(tenant, name))
}

// Secrets lists a tenant's secrets by name.
func (s *Store) Secrets(ctx context.Context, tenant string) ([]contract.Secret, error) {
	// A scan can show a value that was just replaced, so the leader is asked about each.
	found := map[string]contract.Secret{}
	for seen, err := range s.secrets.Scan(ctx, secretsOf(tenant)) {
		if err == nil {
			seen, err = s.secrets.Get(ctx, secretKey(tenant, seen.Value.About.Name))
		}
		if err == nil {
			found[seen.Value.About.Name] = seen.Value.About
		} else if !errors.Is(err, kv.ErrNotFound) {
			return nil, err
		}
	}
	return slices.SortedFunc(maps.Values(found), func(a, b contract.Secret) int { return strings.Compare(a.Name, b.Name) }), nil
}

// SecretValue returns a secret's value, for a sandbox and never for a reply.
func (s *Store) SecretValue(ctx context.Context, tenant, name string) (value string, stored bool, _ error) {
	row, err := s.secrets.Get(ctx, secretKey(tenant, name))
	if errors.Is(err, kv.ErrNotFound) {
		return "", false, nil
	}
	return row.Value.Value, err == nil, err
}
