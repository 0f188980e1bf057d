package service

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/providers"
)

// fixture is a sandbox that is only a few folders on this machine. Its processes are told from others by its home.
type fixture struct {
	Sandbox
	t                           *testing.T
	workspace, home, temp, path string
	record                      model.Services
}

func newFixture(t *testing.T) *fixture {
	f := &fixture{t: t, workspace: t.TempDir(), home: t.TempDir(), path: os.Getenv("PATH")}
	f.temp = filepath.Join(t.TempDir(), "a 'temp' folder")
	f.Sandbox = Sandbox{Exec: f.exec, EnvironmentID: "env_1", Generation: 1}
	t.Cleanup(func() {
		testkit.Eventually(t, "the test's processes have ended", func() bool {
			pids := f.processes("")
			for _, pid := range pids {
				_ = syscall.Kill(pid, syscall.SIGKILL)
			}
			return len(pids) == 0
		})
	})
	return f
}

func (f *fixture) exec(ctx context.Context, command providers.Command) (contract.ExecReply, error) {
	cmd := exec.CommandContext(ctx, "/bin/sh", "-c", command.Script)
	cmd.Dir, cmd.SysProcAttr = f.workspace, &syscall.SysProcAttr{Setsid: true}
	cmd.Env = []string{"HOME=" + f.home, "TMPDIR=" + f.temp, "PATH=" + f.path}
	for name, value := range command.Env {
		cmd.Env = append(cmd.Env, name+"="+value)
	}
	output, err := cmd.Output()
	return contract.ExecReply{Stdout: string(output)}, err
}

// processes returns those that this sandbox has started, and whose command line has a text.
func (f *fixture) processes(text string) (pids []int) {
	dirs, _ := filepath.Glob("/proc/[0-9]*")
	for _, dir := range dirs {
		variables, _ := os.ReadFile(dir + "/environ")
		if !strings.Contains(string(variables), "HOME="+f.home+"\x00") {
			continue
		}
		if line, _ := os.ReadFile(dir + "/cmdline"); strings.Contains(string(line), text) {
			pid, _ := strconv.Atoi(filepath.Base(dir))
			pids = append(pids, pid)
		}
	}
	return pids
}

func (f *fixture) sync() map[string]State {
	f.t.Helper()
	states, err := f.Sync(testkit.Context(f.t), f.record)
	testkit.Must(f.t, err)
	return states
}

func (f *fixture) put(request contract.PutServiceRequest) State {
	f.t.Helper()
	testkit.Must(f.t, f.record.Put(request, time.Now()))
	return f.sync()[request.Name]
}

func (f *fixture) run(name, command string) State {
	f.t.Helper()
	return f.put(contract.PutServiceRequest{Name: name, Command: command})
}

func (f *fixture) delete(name string) {
	f.t.Helper()
	testkit.Must(f.t, f.record.Delete(name, time.Now()))
	f.sync()
}

func (f *fixture) output(name string) string {
	f.t.Helper()
	service, _ := f.record.Named(name)
	output, err := f.Output(testkit.Context(f.t), service, nil)
	testkit.Must(f.t, err)
	return output
}

// awaitOutput returns a service's output once that has a text.
func (f *fixture) awaitOutput(name, text string) (output string) {
	f.t.Helper()
	testkit.Eventually(f.t, name+" has printed "+text, func() bool {
		output = f.output(name)
		return strings.Contains(output, text)
	})
	return output
}

// awaitPIDs returns the numbers in a file of the workspace, once it has so many.
func (f *fixture) awaitPIDs(file string, count int) (pids []int) {
	f.t.Helper()
	testkit.Eventually(f.t, file+" has its process ids", func() bool {
		text, _ := os.ReadFile(filepath.Join(f.workspace, file))
		pids = nil
		for _, field := range strings.Fields(string(text)) {
			pid, _ := strconv.Atoi(field)
			pids = append(pids, pid)
		}
		return len(pids) >= count
	})
	return pids
}

// living says which of the processes run. One that nobody has reaped does not.
func living(pids ...int) (alive []bool) {
	for _, pid := range pids {
		stat, err := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/stat")
		alive = append(alive, err == nil && !strings.Contains(string(stat), ") Z "))
	}
	return alive
}
