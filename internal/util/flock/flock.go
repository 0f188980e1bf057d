// Package flock provides file locks, which the kernel drops when their last holder dies. A lock that is held therefore
// proves that a process is alive.
package flock

import (
	"errors"
	"fmt"
	"os"
	"syscall"
)

// ErrLocked means that another open file holds the lock.
var ErrLocked = errors.New("the file is locked")

// Acquire creates a file if need be and locks it, without waiting. Closing the
// file, and every inherited copy of it, releases the lock.
func Acquire(path string) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		file.Close()
		if errors.Is(err, syscall.EWOULDBLOCK) {
			return nil, ErrLocked
		}
		return nil, fmt.Errorf("lock %s: %w", path, err)
	}
	return file, nil
}

// Held reports whether a file exists and is locked by Acquire. Concurrent calls of Held do not count as holding it.
func Held(path string) (bool, error) {
	file, err := os.Open(path)
	if errors.Is(err, os.ErrNotExist) {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	defer file.Close()
	err = syscall.Flock(int(file.Fd()), syscall.LOCK_SH|syscall.LOCK_NB)
	if errors.Is(err, syscall.EWOULDBLOCK) {
		return true, nil
	}
	return false, err
}
