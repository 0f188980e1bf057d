package embedded

import (
	"os"

	"golang.org/x/sys/unix"
)

// allocatePastEnd reserves disk space for appends to a file, without changing its size.
func allocatePastEnd(path string, bytes int64) error {
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	return unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_KEEP_SIZE, info.Size(), bytes)
}
