//go:build !linux

package confine

import (
	"errors"
	"os/exec"
)

var errNotLinux = errors.New("namespaces exist on Linux only")

// Start always fails, since it needs Linux.
func Start(*exec.Cmd, string, Config) error { return errNotLinux }

// AwaitEntry always fails, since it needs Linux.
func AwaitEntry(string) error { return errNotLinux }

// CheckLandlock always fails, since it needs Linux.
func CheckLandlock() error { return errors.New("only Linux has Landlock") }

// Restrict always fails, since it needs Linux.
func Restrict(Access) error { return CheckLandlock() }
