package store

import (
	"context"
	"iter"
	"strings"

	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/kv"
)

// Live lists the environments that have a sandbox, by route. With it a worker compares its provider's list with the
// records, and the reconciler finds the environments of a lost host. Neither has to read all records.
//
// An environment is listed if its provider can be inspected or is host-bound. The list may hold some that have ended,
// stopped or moved, until a sweep takes them off.
type Live struct{ bucket *kv.Bucket }

// RecordID names a record of any tenant.
type RecordID struct{ Tenant, ID string }

// recordIDIn returns the last two tokens of a key or a subject.
func recordIDIn(subject string) RecordID {
	tokens := strings.Split(subject, ".")
	return RecordID{Tenant: tokens[len(tokens)-2], ID: tokens[len(tokens)-1]}
}

// liveKey begins with an underscore, which no tenant's name does, because the keys share a bucket with the Index.
func liveKey(route model.Route, env RecordID) string {
	return "_live." + route.Tokens() + "." + env.Tenant + "." + env.ID
}

// Add lists an environment. It is safe to repeat.
func (l Live) Add(ctx context.Context, env model.Environment) error {
	key := liveKey(env.Route(), RecordID{env.Tenant, env.ID})
	if entry, err := l.bucket.Get(ctx, key); entry.Value != nil || err != nil {
		return err
	}
	return l.bucket.Put(ctx, key, indexValue, 0)
}

// Remove takes an environment off the list.
func (l Live) Remove(ctx context.Context, route model.Route, env RecordID) error {
	return l.bucket.Delete(ctx, liveKey(route, env))
}

// On yields the environments of a route.
func (l Live) On(ctx context.Context, route model.Route) iter.Seq2[RecordID, error] {
	return func(yield func(RecordID, error) bool) {
		for entry, err := range l.bucket.Scan(ctx, liveKey(route, RecordID{"*", "*"}), 0) {
			if err != nil {
				yield(RecordID{}, err)
				return
			}
			if !yield(recordIDIn(entry.Key), nil) {
				return
			}
		}
	}
}
