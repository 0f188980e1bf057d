package main

import (
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/sandbox/seccomp"
)

// benchLimits measures what limits and the filter of system calls add to a create. No flag takes the filter
// away, so the time that it takes to install is measured by itself, and subtracted from a create without limits.
func benchLimits(l *lab) error {
	const limited, unlimited, filter = "Create with the default limits", "Create with no limits", "Installing the filter"
	// This comes first. It ends threads, and the kernel kills a process of the lab when the thread that started it ends.
	if err := l.latency(filter, sandboxesPerRound, filterOneThread); err != nil {
		return err
	}
	with, err := l.startLocalMesh(syncAlways)
	if err != nil {
		return err
	}
	defer with.destroyAll()
	err = l.isolated(func(l *lab) error {
		without, err := l.startLocalMesh(syncAlways, "--sandbox-memory=-1", "--sandbox-processes=-1", "--disk-floor=-1")
		if err != nil {
			return err
		}
		defer without.destroyAll()
		return l.alternate(sandboxesPerRound, contender{limited, with.createEmpty}, contender{unlimited, without.createEmpty})
	})
	if err != nil {
		return err
	}
	bare := l.median(unlimited) - l.median(filter)
	l.judge("A create with limits and the filter, against one with neither", l.median(limited)/bare, atMost, 1.1, "×")
	return nil
}

func (m *localMesh) createEmpty() error {
	_, err := m.createLocal(contract.Workspace{})
	return err
}

// filterOneThread installs the filter on a thread that then ends.
func filterOneThread() error {
	installed := make(chan error, 1)
	go func() {
		runtime.LockOSThread() // It is never unlocked, so the thread ends with this goroutine.
		if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
			installed <- err
			return
		}
		installed <- seccomp.Install()
	}()
	return <-installed
}
