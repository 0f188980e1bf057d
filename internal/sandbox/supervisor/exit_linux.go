package supervisor

import (
	"errors"
	"os"
	"os/exec"

	"golang.org/x/sys/unix"
)

// awaitExit returns once a child has ended, and reaps it. It waits in the runtime's
// poller, because a blocking wait would hold a thread for the sandbox's whole life.
func awaitExit(cmd *exec.Cmd) {
	defer cmd.Wait() //nolint:errcheck // The child's log says why it ended.
	fd, err := unix.PidfdOpen(cmd.Process.Pid, unix.PIDFD_NONBLOCK)
	if err != nil {
		return // Linux before 5.10, on which only "host" runs, has no such descriptor. The deferred wait blocks instead.
	}
	child := os.NewFile(uintptr(fd), "pidfd")
	defer child.Close()
	raw, err := child.SyscallConn()
	if err != nil {
		return
	}
	_ = raw.Read(func(fd uintptr) (ended bool) {
		return !errors.Is(unix.Waitid(unix.P_PIDFD, int(fd), new(unix.Siginfo), unix.WEXITED|unix.WNOWAIT, nil), unix.EAGAIN)
	})
}
