package state

import (
	"context"
	"crypto/rand"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/agentmesh/agentmesh/kv"
)

// TenantRefresh is how often a role reads the tenants again, and so how soon a new limit or a revocation holds.
const TenantRefresh = time.Second

// MaxCountLimit bounds a limit on environments or turns, whose holders are all in one record.
const MaxCountLimit = 10_000

// Limits are a tenant's. 0 means none.
type Limits struct {
	Environments int `json:"environments,omitzero"`
	Turns        int `json:"turns,omitzero"`
	// Rate is in requests a second, at each coordinator.
	Rate        float64 `json:"rate,omitzero"`
	StoredBytes int64   `json:"storedBytes,omitzero"`
}

// Tenant is what the operator has set for one.
type Tenant struct {
	Name   string        `json:"name"`
	Limits Limits        `json:"limits,omitzero"`
	Tokens []BearerToken `json:"tokens,omitzero"`
	// Generation is that of the scoped tokens which are good. Raising it revokes them all.
	Generation int `json:"generation,omitzero"`
}

// BearerToken describes a tenant's own token, which is not stored.
type BearerToken struct {
	ID        string    `json:"id"`
	Digest    string    `json:"digest,omitzero"`
	CreatedAt time.Time `json:"createdAt"`
}

// Tenants is the registry of tenants, and this process's copy of it.
type Tenants struct {
	table   kv.Table[Tenant]
	keyring *kv.Keyring
	reading singleflight.Group

	mu       sync.RWMutex
	known    map[string]Tenant
	revision uint64
}

func newTenants(s *Store) *Tenants {
	return &Tenants{table: kv.NewTable[Tenant](s.registry, s.Keyring), keyring: s.Keyring, known: map[string]Tenant{}}
}

// Refresh brings the copy up to date. Callers at the same time share reads.
func (t *Tenants) Refresh(ctx context.Context) error {
	// A read that was already under way may miss what the caller has just stored.
	for asked := time.Now(); ; {
		// The read is every caller's, so it must not end with the one that began it. Its calls have deadlines of their own.
		read := t.reading.DoChan("", func() (any, error) {
			began := time.Now()
			return began, t.read(context.WithoutCancel(ctx))
		})
		select {
		case result := <-read:
			if began := result.Val.(time.Time); result.Err != nil || !began.Before(asked) {
				return result.Err
			}
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (t *Tenants) read(ctx context.Context) error {
	for row, err := range t.table.ScanAfter(ctx, "tenant.*", t.revision) {
		if err != nil {
			return err
		}
		t.mu.Lock()
		t.known[row.Value.Name], t.revision = row.Value, row.Revision
		t.mu.Unlock()
	}
	return nil
}

// Get returns a tenant from the copy. One that is not registered has no name and no limits.
func (t *Tenants) Get(name string) Tenant {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.known[name]
}

// Names lists the tenants in the copy.
func (t *Tenants) Names() []string {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return slices.Sorted(maps.Keys(t.known))
}

// Change registers a tenant if need be, and changes it.
func (t *Tenants) Change(ctx context.Context, name string, change func(tenant *Tenant, exists bool) error) (Tenant, error) {
	row, err := t.table.Upsert(ctx, "tenant."+name, func(tenant *Tenant, exists bool) error {
		tenant.Name = name
		return change(tenant, exists)
	})
	return row.Value, err
}

// Register makes a tenant known, unless it is.
func (t *Tenants) Register(ctx context.Context, name string) error {
	_, err := t.Change(ctx, name, func(_ *Tenant, exists bool) error {
		if exists {
			return kv.ErrUnchanged
		}
		return nil
	})
	return err
}

// A token is its prefix, its tenant's name, a tilde and a secret. The prefix lets a scanner of leaked secrets know it.
const tokenPrefix = "amt_"

// NewToken returns a token, and what to store of it.
func (t *Tenants) NewToken(name string) (string, BearerToken) {
	token := tokenPrefix + name + "~" + rand.Text() + rand.Text()
	digest := t.keyring.Digest("bearer token", token)
	return token, BearerToken{ID: digest[:8], Digest: digest, CreatedAt: Now()}
}

// Holder returns whose token it is by the copy, or "". It also reports whether the text has the form of such a token.
func (t *Tenants) Holder(token string) (name string, wellFormed bool) {
	rest, prefixed := strings.CutPrefix(token, tokenPrefix)
	name, _, _ = strings.Cut(rest, "~")
	digest := t.keyring.Digest("bearer token", token)
	if !slices.ContainsFunc(t.Get(name).Tokens, func(stored BearerToken) bool { return stored.Digest == digest }) {
		return "", prefixed
	}
	return name, true
}
