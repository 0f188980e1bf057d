package limits

import (
	"fmt"

	"golang.org/x/sys/unix"
)

// TaskBound has the kernel bound a sandbox's processes and threads by RLIMIT_NPROC, which needs no cgroup.
//
// The kernel counts all of the sandbox's tasks, and compares that with the limit of whoever asks for another.
// Commands get a lower limit than the supervisor, because a Go program that is refused a thread dies.
// The zero value bounds nothing.
type TaskBound struct{ command, supervisor uint64 }

// BoundTasks bounds the calling supervisor.
func BoundTasks(limits Limits) (TaskBound, error) {
	var inherited unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NPROC, &inherited); err != nil {
		return TaskBound{}, fmt.Errorf("read the limit on processes: %w", err)
	}
	bound := TaskBound{command: uint64(limits.CommandTasks()), supervisor: uint64(limits.SandboxTasks())}
	if limits.Processes == 0 || bound.supervisor > inherited.Max || !countsByNamespace() {
		return TaskBound{}, nil
	}
	if err := bound.setOwn(bound.supervisor); err != nil {
		return TaskBound{}, fmt.Errorf("limit the sandbox's processes: %w", err)
	}
	return bound, nil
}

// countsByNamespace is false before Linux 5.14, which counted all sandboxes together, since they have one user on the host.
func countsByNamespace() bool {
	var name unix.Utsname
	var major, minor int
	if unix.Uname(&name) != nil {
		return false
	}
	_, _ = fmt.Sscanf(unix.ByteSliceToString(name.Release[:]), "%d.%d", &major, &minor)
	return major > 5 || (major == 5 && minor >= 14)
}

func (b TaskBound) setOwn(soft uint64) error {
	return unix.Setrlimit(unix.RLIMIT_NPROC, &unix.Rlimit{Cur: soft, Max: b.supervisor})
}

// Start calls fork, and gives the child that it makes the commands' limit. Calls must not overlap.
func (b TaskBound) Start(fork func() (pid int, _ error)) (pid int, err error) {
	if b == (TaskBound{}) {
		return fork()
	}
	// The child inherits the lower limit, so that it never runs without it. The runtime waits out a refusal that is this brief.
	if err := b.setOwn(b.command); err != nil {
		return 0, err
	}
	pid, err = fork()
	_ = b.setOwn(b.supervisor) // A soft limit can always be raised to the hard one.
	if err == nil {
		_ = unix.Prlimit(pid, unix.RLIMIT_NPROC, &unix.Rlimit{Cur: b.command, Max: b.command}, nil) // It may have ended already.
	}
	return pid, err
}
