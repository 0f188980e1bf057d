//go:build !linux

package cgroup

import (
	"errors"
	"os/exec"
)

var errNotLinux = errors.New("only Linux has cgroups")

// Tree exists only on Linux.
type Tree struct{}

// Open always fails, since it needs Linux.
func Open() (*Tree, error) { return nil, errNotLinux }

// Start always fails, since it needs Linux.
func (*Tree) Start(string, Bounds, *exec.Cmd, func() error) error { return errNotLinux }

// Remove does nothing.
func (*Tree) Remove(string) {}

// Prune does nothing.
func (*Tree) Prune() {}
