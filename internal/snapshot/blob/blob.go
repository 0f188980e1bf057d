// Package blob keeps the packs of snapshots, in JetStream or in an S3-compatible store. It knows nothing of what is in them.
package blob

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/agentmesh/agentmesh/internal/natsx/jsio"
)

var (
	// ErrMissing means that the store has answered, and does not have the bytes that were asked for.
	ErrMissing = errors.New("the blob is missing or cut short")
	// ErrFull means that the store has no room for a blob.
	ErrFull = errors.New("there is no room for snapshots")
	// ErrRefused means that the store's address or credentials are wrong, so that trying again does not help.
	ErrRefused = errors.New("the blob store refused a request")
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
	// Location says where the store is. It holds no secret.
	Location() string
	// Close releases idle connections.
	Close()
}

// Config chooses a store.
type Config struct {
	// URL is that of an S3-compatible store, as [ParseS3] takes it. Without one, blobs are kept in JetStream.
	URL string
	// MaxBytes, if set, replaces the default bound of the blobs in JetStream.
	MaxBytes int64
	// DiskHasRoom is set by a process that can see the disk of its NATS server. It is asked before each message is stored there.
	DiskHasRoom func() bool
}

// Check returns an error that names the flag at fault.
func (c Config) Check() error {
	if c.MaxBytes < 0 {
		return errors.New("--blob-max-bytes must not be negative")
	}
	if c.URL == "" {
		return nil
	}
	if c.MaxBytes != 0 {
		return errors.New("--blob-max-bytes bounds only JetStream; with --blob-url, leave it out and give the bucket a quota")
	}
	if _, err := ParseS3(c.URL, os.Getenv); err != nil {
		return fmt.Errorf("--blob-url: %w", err)
	}
	return nil
}

// Open returns the store that a checked Config chooses. It makes no request to an S3-compatible one.
func Open(ctx context.Context, config Config, js jetstream.JetStream, space *jsio.Space, replicas int) (Store, error) {
	if config.URL == "" {
		return openJetStream(ctx, config, js, space, replicas)
	}
	s3, err := ParseS3(config.URL, os.Getenv)
	return NewS3(s3), err
}
