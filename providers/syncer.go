package providers

import "context"

// Syncer is a [Volume] whose sandboxes can wake on their own files after a power cut, which loses what was not synced.
// Before the mesh commits a snapshot, it syncs all that has changed since the one before.
type Syncer interface {
	// SyncFiles returns once the given entries are on the sandbox's disk: the content and attributes of a regular file,
	// and the names and attributes of a folder. It skips the others, and those that are gone.
	SyncFiles(ctx context.Context, instance Instance, paths []string) error
}
