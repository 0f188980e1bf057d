package volume

import (
	"context"
	"errors"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

const (
	// maxSyncedApart is how many entries Sync takes one by one, so as not to wait for what other sandboxes have written.
	// For more, it syncs the file system.
	maxSyncedApart = 256
	// concurrentSyncs is how many syncs wait together, and so can share a commit of the file system's journal. Each takes a thread.
	concurrentSyncs = 16
)

// Sync is [providers.Syncer.SyncFiles].
func (v Volume) Sync(ctx context.Context, paths []string) error {
	root, err := v.open()
	if err != nil {
		return err
	}
	defer root.close()
	if canSyncAll && len(paths) > maxSyncedApart {
		return v.explain(".", syncAll(root.fd))
	}
	at := cursor{root: root}
	defer at.close()
	var syncs errgroup.Group
	syncs.SetLimit(concurrentSyncs)
	for _, path := range paths {
		var fd int
		err := openEntryAt(ctx, &at, path, func(parent folder, name string) (err error) {
			fd, err = parent.open(name, 0)
			return err
		})
		if isGone(err) {
			continue
		}
		if err != nil {
			return errors.Join(v.explain(path, err), syncs.Wait())
		}
		syncs.Go(func() error {
			defer unix.Close(fd)
			// This error says that an entry cannot be synced: a pipe has taken its place, or its file system has no such call.
			if err := unix.Fsync(fd); !errors.Is(err, unix.EINVAL) {
				return v.explain(path, err)
			}
			return nil
		})
	}
	return syncs.Wait()
}
