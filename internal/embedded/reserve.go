package embedded

import (
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"syscall"
)

const (
	reserveFile = "reserve"
	// The reserve is a sixteenth of the disk, within these bounds.
	minReserve, maxReserve = 4 << 20, 32 << 20
	// reserveSlice is how much is given up at a time. It is small because another writer may get it first.
	reserveSlice = 64 << 10
	// minFreeInodes is room for the files of some new message blocks.
	minFreeInodes = 64
)

// Reserve is a file that only takes up space. Sandboxes share the store's disk and can
// fill it, but cannot have this part, which the store spends to go on working meanwhile.
type Reserve struct{ path string }

// ReserveIn returns the reserve of a directory, which [Keeper] fills.
func ReserveIn(dir string) Reserve { return Reserve{filepath.Join(dir, reserveFile)} }

// Spend repeats a write that fails for lack of space, and gives up a slice of the reserve before each try.
func (r Reserve) Spend(write func() error) error {
	for {
		err := write()
		if !NoSpace(err) || !r.release(reserveSlice) {
			return err
		}
	}
}

// NoSpace reports whether an error says that a disk, or a user's quota of it, is full.
func NoSpace(err error) bool { return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) }

// release reports whether there was anything to give up.
func (r Reserve) release(bytes int64) bool {
	size := r.size()
	return size > 0 && os.Truncate(r.path, max(0, size-bytes)) == nil
}

func (r Reserve) size() int64 {
	info, err := os.Stat(r.path)
	if err != nil {
		return 0
	}
	return info.Size()
}

// replenish makes the reserve whole if as much again stays free beside it, and reports whether that is so.
func (r Reserve) replenish() (roomy bool, _ error) {
	var disk syscall.Statfs_t
	if err := syscall.Statfs(filepath.Dir(r.path), &disk); err != nil {
		return false, err
	}
	block := uint64(disk.Bsize)
	wanted := int64(min(max(disk.Blocks*block/16, minReserve), maxReserve))
	missing := max(0, wanted-r.size())
	// A file system without a limit on inodes reports none at all.
	if int64(disk.Bavail*block) < missing+wanted || (disk.Files > 0 && disk.Ffree < minFreeInodes) {
		return false, nil
	}
	if missing == 0 {
		return true, nil
	}
	file, err := os.OpenFile(r.path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err == nil {
		// Zeros would take up no space on a file system that compresses.
		_, err = io.CopyN(file, rand.NewChaCha8([32]byte{}), missing)
		err = errors.Join(err, file.Close())
	}
	if NoSpace(err) {
		return false, nil
	}
	return err == nil, err
}
