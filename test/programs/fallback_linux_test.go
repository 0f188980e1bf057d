//go:build integration || e2e

package programs

import (
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/agentmesh/agentmesh/internal/app/dev"
	"github.com/agentmesh/agentmesh/internal/testutil/sandboxtest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/providers/local"
)

func TestWithoutNamespaces(t *testing.T) {
	t.Parallel()
	d := &devMesh{dir: sandboxtest.Dir(t)}
	haveNamespaces := sandboxtest.Provider(t, d.dir).Describe().Name == local.Name
	restricted := func(cmd *exec.Cmd) *process {
		if haveNamespaces {
			// A process whose uid is not mapped in its own user namespace cannot create another.
			cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWUSER}
		}
		return start(t, cmd)
	}

	d.process = restricted(command(t, nil, "agentmesh", "dev", "--data", d.dir, "--nats-port", "0", "--http-port", "0"))
	d.awaitOutput(t, "NO SANDBOX").awaitOutput(t, local.Remedy)
	create := []string{"env", "create", "--key", "k"}
	if local.CheckHostConfinement() != nil {
		create = append(create, "--provider", local.HostName)
	}
	if created := d.expect(t, 0, create...).stderr.String(); !strings.Contains(created, "running on host") {
		t.Errorf("the create said %q", created)
	}
	testkit.Equal(t, "output", d.expect(t, 0, "run", "k", "echo ok").stdout.String(), "ok\n")

	info, err := dev.ReadInfo(d.dir)
	testkit.Must(t, err)
	worker := restricted(command(t, info.ServiceEnv, "adapter-worker")).awaitOutput(t, local.Remedy)
	testkit.Equal(t, "exit status of a worker that was not told to run unconfined", worker.wait(t), 1)
}

// denyLandlock makes the kernel seem to lack Landlock, to this process and those that it starts.
func denyLandlock(t *testing.T) {
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS}, // The number of the system call.
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: unix.SYS_LANDLOCK_CREATE_RULESET, Jf: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ERRNO | uint32(unix.ENOSYS)},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW},
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	_, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_TSYNC,
		uintptr(unsafe.Pointer(&program)))
	if errno != 0 {
		t.Fatal(errno)
	}
}

func TestWhereNothingConfinesACreateMustNameHost(t *testing.T) {
	if !sandboxtest.Isolated(t) {
		return
	}
	denyLandlock(t)
	d := &devMesh{dir: sandboxtest.Dir(t)}
	startWith := func(flags ...string) {
		cmd := command(t, nil, "agentmesh", append([]string{"dev", "--data", d.dir}, flags...)...)
		cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWUSER}
		d.process = start(t, cmd).awaitOutput(t, "UNCONFINED")
	}
	startWith()
	refusal := d.expect(t, 1, "env", "create", "--key", "k").stderr.String()
	if !strings.Contains(refusal, "apparmor_restrict_unprivileged_userns") || !strings.Contains(refusal, "--default-provider host") {
		t.Errorf("the create said %q", refusal)
	}
	testkit.Equal(t, "sandboxes", len(sandboxtest.Sandboxes(t, d.dir)), 0)
	d.expect(t, 0, "env", "create", "--key", "k", "--provider", "host")

	d.stop(t)
	startWith("--default-provider", "host")
	d.expect(t, 0, "env", "create", "--key", "by default")
}
