package confine

import (
	"fmt"

	llsyscall "github.com/landlock-lsm/go-landlock/landlock/syscall"
)

// minLandlockABI is the first version that lets a file be renamed into another directory, which most build tools do.
const minLandlockABI = 2

// CheckLandlock returns nil if this kernel's Landlock can confine a process's files, and otherwise why it cannot.
func CheckLandlock() error {
	abi, err := llsyscall.LandlockGetABIVersion()
	if err != nil {
		return fmt.Errorf("the kernel does not offer Landlock: %w", err)
	}
	if abi < minLandlockABI {
		return fmt.Errorf("the kernel has Landlock %d, and version %d (Linux 5.19) is needed", abi, minLandlockABI)
	}
	return nil
}
