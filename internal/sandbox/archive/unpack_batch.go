package archive

import (
	"os"

	"golang.org/x/sync/errgroup"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/util/atomicfile"
)

const (
	// maxBatchFiles bounds the open files of one unpacking.
	maxBatchFiles = 128
	// maxBatchBytes bounds the space that new files take, beyond the last one, while the old ones still exist.
	maxBatchBytes = 32 << 20
	// concurrentSyncs is how many syncs wait together. Each takes a thread.
	concurrentSyncs = 32
)

// pending is a file or a hard link that does not have its name yet.
type pending struct {
	location
	// draft is nil for a hard link.
	draft  *atomicfile.Draft
	linkTo string
}

func (u *unpacker) enqueue(entry pending, size int64) {
	u.batch = append(u.batch, entry)
	u.batchBytes += size
	u.waiting[entry.location] = true
}

func (u *unpacker) batchIsFull() bool {
	return len(u.batch) >= maxBatchFiles || u.batchBytes >= maxBatchBytes
}

// dependsOnBatch reports whether an entry has the name of a pending one, or lies below it.
func (u *unpacker) dependsOnBatch(at location) bool {
	for ; at.name != "."; at = at.parent() {
		if u.waiting[at] {
			return true
		}
	}
	return false
}

// commitBatch syncs the pending files, and then names them in the archive's order.
func (u *unpacker) commitBatch() error {
	defer u.discardBatch()
	var syncs errgroup.Group
	syncs.SetLimit(concurrentSyncs)
	for _, entry := range u.batch {
		if entry.draft != nil {
			syncs.Go(func() error { return u.explain(entry.location, entry.draft.Sync()) })
		}
	}
	if err := syncs.Wait(); err != nil {
		return err
	}
	for _, entry := range u.batch {
		if err := u.commit(entry); err != nil {
			return u.explain(entry.location, err)
		}
	}
	return nil
}

func (u *unpacker) commit(entry pending) error {
	if entry.draft == nil {
		return u.commitHardLink(entry)
	}
	if err := u.removeEmptyDir(entry.location); err != nil {
		return err
	}
	return entry.draft.Commit()
}

func (u *unpacker) commitHardLink(entry pending) error {
	target, err := entry.folder.Lstat(entry.linkTo)
	if err != nil || target.IsDir() {
		const message = "the archive's entry %.256q is a hard link to %.256q, which is not a file in the folder"
		return contract.Errorf(contract.InvalidArgument, message, entry.name, entry.linkTo)
	}
	if existing, err := entry.folder.Lstat(entry.name); err == nil && os.SameFile(existing, target) {
		return nil // This is how tar writes a file that it was given twice.
	}
	if err := u.removeEmptyDir(entry.location); err != nil {
		return err
	}
	return atomicfile.Place(entry.folder, entry.name, func(name string) error { return entry.folder.Link(entry.linkTo, name) })
}

// discardBatch empties the batch. Files that have no name yet are deleted.
func (u *unpacker) discardBatch() {
	for _, entry := range u.batch {
		if entry.draft != nil {
			entry.draft.Close()
		}
	}
	u.batch, u.batchBytes = u.batch[:0], 0
	clear(u.waiting)
}
