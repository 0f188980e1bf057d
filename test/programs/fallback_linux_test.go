package programs

import (
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/agentmesh/agentmesh/internal/dev"
	"github.com/agentmesh/agentmesh/internal/sandboxtest"
	"github.com/agentmesh/agentmesh/internal/testkit"
	"github.com/agentmesh/agentmesh/providers/local"
)

func TestWithoutNamespaces(t *testing.T) {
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
	d.awaitOutput(t, "UNCONFINED").awaitOutput(t, local.Remedy)
	if created := d.expect(t, 0, "env", "create", "--key", "k").stderr.String(); !strings.Contains(created, "running on host") {
		t.Errorf("the create said %q", created)
	}
	testkit.Equal(t, "output", d.expect(t, 0, "run", "k", "echo ok").stdout.String(), "ok\n")

	info, err := dev.ReadInfo(d.dir)
	testkit.Must(t, err)
	worker := restricted(command(t, info.ServiceEnv, "adapter-worker")).awaitOutput(t, local.Remedy)
	testkit.Equal(t, "exit status of a worker that was not told to run unconfined", worker.wait(t), 1)
}
