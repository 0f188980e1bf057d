package store

import (
	"context"
	"crypto/rand"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/kv"
)

// TenantRefresh is how often a role reads the tenants again. A new limit or a revocation takes effect within that time.
const TenantRefresh = time.Second

// Tenants is the registry of tenants, together with this process's copy of it.
type Tenants struct {
	table   kv.Table[model.Tenant]
	keyring *kv.Keyring
	reading singleflight.Group

	mu       sync.RWMutex
	known    map[string]model.Tenant
	revision uint64
}

func newTenants(registry *kv.Bucket, keyring *kv.Keyring) *Tenants {
	return &Tenants{table: kv.NewTable[model.Tenant](registry, keyring), keyring: keyring, known: map[string]model.Tenant{}}
}

// Refresh brings the copy up to date. Concurrent callers share one read.
func (t *Tenants) Refresh(ctx context.Context) error {
	asked := time.Now()
	for {
		// Other callers may depend on the read, so it must not end with this caller's context. Its calls have their own deadlines.
		read := t.reading.DoChan("", func() (any, error) {
			began := time.Now()
			return began, t.read(context.WithoutCancel(ctx))
		})
		select {
		case result := <-read:
			// A read that began before this call may have missed what the caller just stored, so another follows it.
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

// Get returns a tenant from the copy. A tenant that is not registered has no name and no limits.
func (t *Tenants) Get(name string) model.Tenant {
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

// Change changes a tenant, and registers it if it is new.
func (t *Tenants) Change(ctx context.Context, name string, change func(tenant *model.Tenant, exists bool) error) (model.Tenant, error) {
	row, err := t.table.Upsert(ctx, "tenant."+name, func(tenant *model.Tenant, exists bool) error {
		tenant.Name = name
		return change(tenant, exists)
	})
	return row.Value, err
}

// Register makes a tenant known. It is safe to repeat.
func (t *Tenants) Register(ctx context.Context, name string) error {
	_, err := t.Change(ctx, name, func(_ *model.Tenant, exists bool) error {
		if exists {
			return kv.ErrUnchanged
		}
		return nil
	})
	return err
}

// A bearer token is this prefix, the tenant's name, a tilde and a secret. The prefix lets a scanner for leaked secrets recognize it.
const tokenPrefix = "amt_"

// NewToken returns a new bearer token for a tenant, and the description of it that may be stored.
func (t *Tenants) NewToken(name string) (string, model.BearerToken) {
	text := tokenPrefix + name + "~" + rand.Text() + rand.Text()
	digest := t.keyring.Digest("bearer token", text)
	return text, model.BearerToken{ID: digest[:8], Digest: digest, CreatedAt: Now()}
}

// Holder returns the tenant that has a bearer token according to the copy, or "".
// It also reports whether the text has the form of such a token, in which case a refresh may find it.
func (t *Tenants) Holder(text string) (name string, wellFormed bool) {
	rest, prefixed := strings.CutPrefix(text, tokenPrefix)
	name, _, _ = strings.Cut(rest, "~")
	digest := t.keyring.Digest("bearer token", text)
	if !slices.ContainsFunc(t.Get(name).Tokens, func(stored model.BearerToken) bool { return stored.Digest == digest }) {
		return "", prefixed
	}
	return name, true
}
