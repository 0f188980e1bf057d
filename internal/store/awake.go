package store

import (
	"context"
	"iter"
	"strconv"
	"strings"

	"github.com/agentmesh/agentmesh/kv"
)

// Awake lists the stretches that are not in the ledger yet, so that a summary of usage need not read every environment.
// Each stretch has a key of its own. So a slow process that takes one off the list cannot take off a later one.
type Awake struct{ bucket *kv.Bucket }

// StretchID names a [model.Stretch] of one of a tenant's environments.
type StretchID struct {
	EnvironmentID string
	Number        uint64
}

func awakePrefix(tenant string) string { return tenant + ".awake." }

func (id StretchID) key(tenant string) string {
	return awakePrefix(tenant) + id.EnvironmentID + "." + strconv.FormatUint(id.Number, 10)
}

// Add lists a stretch. It is safe to repeat, and does not bring back one that was just removed.
func (a Awake) Add(ctx context.Context, tenant string, id StretchID) error {
	return a.bucket.Insert(ctx, id.key(tenant), indexValue)
}

// Remove takes a stretch off the list.
func (a Awake) Remove(ctx context.Context, tenant string, id StretchID) error {
	return a.bucket.Delete(ctx, id.key(tenant))
}

// Of yields a tenant's stretches.
func (a Awake) Of(ctx context.Context, tenant string) iter.Seq2[StretchID, error] {
	return func(yield func(StretchID, error) bool) {
		for entry, err := range a.bucket.Scan(ctx, awakePrefix(tenant)+"*.*", 0) {
			environmentID, number, _ := strings.Cut(strings.TrimPrefix(entry.Key, awakePrefix(tenant)), ".")
			id := StretchID{EnvironmentID: environmentID}
			if err == nil {
				id.Number, err = strconv.ParseUint(number, 10, 64)
			}
			if !yield(id, err) {
				return
			}
		}
	}
}
