//go:build integration || e2e

package programs

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/agentmesh/agentmesh/internal/app/dev"
	"github.com/agentmesh/agentmesh/internal/app/program"
	"github.com/agentmesh/agentmesh/internal/testutil/meshtest"
	"github.com/agentmesh/agentmesh/internal/testutil/sandboxtest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/providers/local"
)

// output is what a process has written so far.
type output struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (o *output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.Write(p)
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.String()
}

// process is a program that a test started, and that is killed when the test ends.
type process struct {
	cmd            *exec.Cmd
	stdout, stderr output
	ended          chan struct{}
}

// command prepares a program with a scratch home and only the given variables.
func command(t *testing.T, variables map[string]string, name string, args ...string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(binDir, name), args...)
	cmd.Dir = t.TempDir()
	cmd.Env = []string{"HOME=" + cmd.Dir, "PATH=" + os.Getenv("PATH")}
	for name, value := range variables {
		cmd.Env = append(cmd.Env, name+"="+value)
	}
	return cmd
}

func start(t *testing.T, cmd *exec.Cmd) *process {
	t.Helper()
	p := &process{cmd: cmd, ended: make(chan struct{})}
	if cmd.Stdout == nil {
		cmd.Stdout, cmd.Stderr = &p.stdout, &p.stderr
	}
	testkit.Must(t, cmd.Start())
	go func() {
		defer close(p.ended)
		_ = cmd.Wait() // The status is read from ProcessState.
	}()
	t.Cleanup(func() {
		p.signal(t, syscall.SIGKILL)
		<-p.ended
		if t.Failed() || strings.Contains(p.stderr.String(), "DATA RACE") {
			t.Errorf("%v said:\n%s", cmd.Args, p.lastWords())
		}
	})
	return p
}

// lastWords returns the end of what the program printed, which is where it says why it failed.
// On a terminal, errors are part of the standard output.
func (p *process) lastWords() string {
	said := cmp.Or(p.stderr.String(), p.stdout.String())
	return said[max(0, len(said)-4000):]
}

func (p *process) signal(t *testing.T, signal syscall.Signal) {
	if err := p.cmd.Process.Signal(signal); !errors.Is(err, os.ErrProcessDone) {
		testkit.Must(t, err)
	}
}

// wait returns the exit status.
func (p *process) wait(t *testing.T) int {
	t.Helper()
	return p.waitUpTo(t, testkit.Timeout)
}

func (p *process) waitUpTo(t *testing.T, limit time.Duration) int {
	t.Helper()
	select {
	case <-p.ended:
	case <-time.After(limit):
		t.Fatalf("%v has not ended", p.cmd.Args)
	}
	return p.cmd.ProcessState.ExitCode()
}

func (p *process) kill(t *testing.T) {
	p.signal(t, syscall.SIGKILL)
	p.wait(t)
}

// awaitOutput waits until the process has written a text to either stream.
func (p *process) awaitOutput(t *testing.T, text string) *process {
	t.Helper()
	said := func() bool { return strings.Contains(p.stdout.String()+p.stderr.String(), text) }
	testkit.Eventually(t, fmt.Sprintf("%v says %q", p.cmd.Args, text), func() bool {
		select {
		case <-p.ended:
			if !said() {
				t.Fatalf("%v ended without saying %q", p.cmd.Args, text)
			}
		default:
		}
		return said()
	})
	return p
}

// devMesh is a running "agentmesh dev".
type devMesh struct {
	meshtest.User
	*process
	dir  string
	info dev.Info
}

func startDev(t *testing.T, flags ...string) *devMesh {
	d := &devMesh{dir: sandboxtest.Dir(t)}
	d.run(t, flags...)
	d.User = meshtest.NewUser(t, d.info.Tenant, d.info.NATSURL, d.info.HTTPURL, d.info.Token)
	return d
}

// run starts dev on its directory, perhaps again.
func (d *devMesh) run(t *testing.T, flags ...string) {
	t.Helper()
	natsPort, httpPort := "0", "0" // These are the last run's.
	if d.process == nil {
		// Nothing else can take these ports during a restart, so clients always reconnect.
		natsPort, httpPort = strconv.Itoa(testkit.ReservePort(t)), strconv.Itoa(testkit.ReservePort(t))
	}
	args := append([]string{"dev", "--data", d.dir, "--nats-port", natsPort, "--http-port", httpPort}, flags...)
	if local.CheckHostConfinement() != nil && sandboxtest.Provider(t, t.TempDir()).Describe().Name == local.HostName {
		args = append(args, "--default-provider", local.HostName)
	}
	d.process = start(t, command(t, nil, "agentmesh", args...)).awaitOutput(t, "agentmesh is ready")
	var err error
	d.info, err = dev.ReadInfo(d.dir)
	testkit.Must(t, err)
}

// startWorker starts "adapter-worker", or the faulty one, on a data directory.
func (d *devMesh) startWorker(t *testing.T, name, dir string, flags ...string) *process {
	t.Helper()
	args := append([]string{"--data", dir, "--provider", d.info.ServiceEnv["AGENTMESH_DEFAULT_PROVIDER"], "--lease", "2s"}, flags...)
	return start(t, command(t, d.info.ServiceEnv, name, args...)).awaitOutput(t, "is ready")
}

// cli starts the command line, pointed at the mesh by its data directory alone.
func (d *devMesh) cli(t *testing.T, stdin string, args ...string) *process {
	variables := map[string]string{"AGENTMESH_DATA": d.dir, "AGENTMESH_KEY": "the deployment key is no idempotency key"}
	cmd := command(t, variables, "agentmesh", args...)
	cmd.Stdin = strings.NewReader(stdin)
	return start(t, cmd)
}

// stored returns a turn's log as JetStream holds it.
func (d *devMesh) stored(t *testing.T, runID string) meshtest.Transcript {
	t.Helper()
	return meshtest.Stored(t, d.jetStream(t), program.DefaultLogShards, d.Tenant, runID)
}

func (d *devMesh) jetStream(t *testing.T) jetstream.JetStream {
	t.Helper()
	conn, err := nats.Connect(d.info.ServiceEnv["AGENTMESH_NATS_URL"])
	testkit.Must(t, err)
	t.Cleanup(conn.Close)
	js, err := jetstream.New(conn)
	testkit.Must(t, err)
	return js
}

// victim waits until one of the faulty workers has reached the point at which it signals itself, and returns that worker.
func victim(t *testing.T, dir string, workers ...*process) (found *process) {
	t.Helper()
	testkit.Eventually(t, "a worker has reached its point", func() bool {
		pid, _ := os.Readlink(filepath.Join(dir, victimLink))
		for _, p := range workers {
			if fmt.Sprint(p.cmd.Process.Pid) == pid {
				found = p
			}
		}
		return found != nil
	})
	return found
}

// peakMB returns the most memory that a running process has had, or 0 once it has ended. It needs Linux.
func (p *process) peakMB() int {
	status, _ := os.ReadFile(filepath.Join("/proc", strconv.Itoa(p.cmd.Process.Pid), "status"))
	match := regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status)
	if match == nil {
		return 0
	}
	peakKB, _ := strconv.Atoi(string(match[1]))
	return peakKB / 1000
}
