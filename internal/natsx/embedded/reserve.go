package embedded

import (
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"syscall"

	"github.com/agentmesh/agentmesh/internal/util/atomicfile"
)

const (
	reserveFile = "reserve"
	// The reserve is a sixteenth of the disk, within these bounds.
	minReserve, maxReserve = 4 << 20, 32 << 20
	// reserveSlice is how much is given up at a time. It is enough for a server to start.
	reserveSlice = 256 << 10
	// minFreeInodes is room for the files of some new message blocks.
	minFreeInodes = 64
)

// Reserve is a file that only takes up space. Sandboxes share the store's disk and can fill it. The reserve is then
// released in slices, so that the store goes on working.
type Reserve struct {
	// Dir holds the file, which a [Keeper] fills.
	Dir string
	// Pause stops the disk's other writers, which would otherwise take the released space. Calls must be able to nest.
	Pause func() (resume func())
}

func (r Reserve) path() string { return filepath.Join(r.Dir, reserveFile) }

// Spend repeats a write that fails for lack of space, and gives up a slice of the reserve before each try.
func (r Reserve) Spend(write func() error) error {
	err := write()
	if !atomicfile.IsDiskFull(err) || r.size() == 0 {
		return err
	}
	resume := r.Pause()
	defer resume()
	for atomicfile.IsDiskFull(err) && r.release() {
		err = write()
	}
	return err
}

// Borrow prepares for steps that, unlike those of Spend, cannot be repeated. If the disk is nearly full, it pauses the
// other writers and makes sure that one slice is free. The caller calls done after the steps.
func (r Reserve) Borrow() (done func()) {
	if disk, err := r.disk(); err != nil || disk.free >= disk.reserve {
		return func() {}
	}
	resume := r.Pause()
	if disk, err := r.disk(); err == nil && disk.free < reserveSlice {
		r.release()
	}
	return resume
}

// HasRoomToSpare reports whether the disk is well clear of being nearly full. Writes that can wait, such as those of snapshots,
// stop when it is not, and so never make the store refuse other work.
func (r Reserve) HasRoomToSpare() bool {
	disk, err := r.disk()
	return err != nil || disk.free >= 2*disk.reserve+max(0, disk.reserve-r.size())
}

// release gives up a slice, and reports whether there was anything to give up.
func (r Reserve) release() bool {
	size := r.size()
	return size > 0 && os.Truncate(r.path(), max(0, size-reserveSlice)) == nil
}

func (r Reserve) size() int64 {
	info, err := os.Stat(r.path())
	if err != nil {
		return 0
	}
	return info.Size()
}

// diskState is the free space, and the size that the reserve should have, in bytes. A disk that is out of inodes counts
// as having no free space.
type diskState struct{ free, reserve int64 }

func (r Reserve) disk() (diskState, error) {
	var stat syscall.Statfs_t
	if err := syscall.Statfs(r.Dir, &stat); err != nil {
		return diskState{}, err
	}
	block := uint64(stat.Bsize)
	disk := diskState{free: int64(stat.Bavail * block), reserve: int64(min(max(stat.Blocks*block/16, minReserve), maxReserve))}
	if stat.Files > 0 && stat.Ffree < minFreeInodes { // A file system without a limit on inodes reports none at all.
		disk.free = 0
	}
	return disk, nil
}

// replenish refills the reserve if the disk would then still have as much free space as the reserve's size. It reports
// whether the disk has that much room.
func (r Reserve) replenish() (roomy bool, _ error) {
	disk, err := r.disk()
	missing := max(0, disk.reserve-r.size())
	if err != nil || disk.free < missing+disk.reserve {
		return false, err
	}
	if missing == 0 {
		return true, nil
	}
	file, err := os.OpenFile(r.path(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err == nil {
		// Zeros would take up no space on a file system that compresses.
		_, err = io.CopyN(file, rand.NewChaCha8([32]byte{}), missing)
		err = errors.Join(err, file.Close())
	}
	if atomicfile.IsDiskFull(err) {
		return false, nil
	}
	return err == nil, err
}
