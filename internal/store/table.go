package store

import (
	"context"
	"errors"

	"github.com/agentmesh/agentmesh/kv"
)

func table[T any](s *Store) kv.Table[T] { return kv.NewTable[T](s.records, s.Keyring) }

// getOrZero returns a record, or its zero value if there is none.
func getOrZero[T any](ctx context.Context, from kv.Table[T], key string) (zero T, _ error) {
	row, err := from.Get(ctx, key)
	if errors.Is(err, kv.ErrNotFound) {
		return zero, nil
	}
	return row.Value, err
}

// deleteIfStored deletes a record, and writes nothing if there is none.
func deleteIfStored[T any](ctx context.Context, from kv.Table[T], key string) error {
	_, err := from.Update(ctx, key, func(*T) error { return kv.ErrDelete })
	if errors.Is(err, kv.ErrNotFound) {
		return nil
	}
	return err
}
