// Package blob keeps the packs of snapshots, in JetStream or in an S3-compatible store. It knows nothing of what is in them.
package blob

import (
	"context"
	"errors"
)

var (
	// ErrMissing means that the store has answered, and does not have the bytes that were asked for.
	ErrMissing = errors.New("the blob is missing or cut short")
	// ErrFull means that the store has no room for a blob.
	ErrFull = errors.New("there is no room for snapshots")
)

// Store holds blobs that never change. A name is a folder, a slash and a file, each of letters, digits and hyphens.
// A call that has returned is seen by every later call, in any process. Each call has a time limit of its own.
type Store interface {
	// Put returns once the blob is durable. If it fails, it may leave a part that List shows and Delete removes.
	Put(ctx context.Context, name string, data []byte) error
	// Get fills a buffer with the bytes at an offset.
	Get(ctx context.Context, name string, offset int64, into []byte) error
	// List returns the names of the blobs in a folder.
	List(ctx context.Context, folder string) ([]string, error)
	// Delete removes a blob, if it is there.
	Delete(ctx context.Context, name string) error
}
