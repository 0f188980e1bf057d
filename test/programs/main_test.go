//go:build integration || e2e

// Package programs tests the shipped programs as real processes, which it kills and freezes.
package programs

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/spf13/pflag"

	"github.com/agentmesh/agentmesh/internal/app/builtin"
	"github.com/agentmesh/agentmesh/internal/app/program"
	"github.com/agentmesh/agentmesh/internal/store"
	"github.com/agentmesh/agentmesh/internal/testutil/meshtest"
	"github.com/agentmesh/agentmesh/internal/worker"
	"github.com/agentmesh/agentmesh/providers/local"
)

// faultyWorker is the name under which the test binary acts as a worker.
const faultyWorker = "faulty-worker"

// binDir holds the programs, built once for all tests.
var binDir string

func TestMain(m *testing.M) {
	if filepath.Base(os.Args[0]) == faultyWorker {
		program.Main(faultyWorker, "An adapter-worker that kills or freezes itself at a chosen point.", defineFaultyWorker)
		return
	}
	if filepath.Base(os.Args[0]) == echoServer {
		fmt.Fprintln(os.Stderr, serveEcho())
		os.Exit(1)
	}
	if err := buildAndRun(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func buildAndRun(m *testing.M) (err error) {
	// A test that runs again in a process of its own uses what the first process has built.
	const built = "AGENTMESH_TEST_BIN"
	binDir = os.Getenv(built)
	if binDir != "" {
		m.Run()
		return nil
	}
	if binDir, err = os.MkdirTemp("", "agentmesh-bin"); err != nil {
		return err
	}
	defer os.RemoveAll(binDir)
	build := exec.Command("go", "build", "-trimpath", "-ldflags=-s", "-o", binDir, "../../cmd/...", "github.com/nats-io/nats-server/v2")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if output, err := build.CombinedOutput(); err != nil {
		return fmt.Errorf("build the programs: %w\n%s", err, output)
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	if err := errors.Join(os.Symlink(self, filepath.Join(binDir, faultyWorker)), os.Setenv(built, binDir)); err != nil {
		return err
	}
	m.Run()
	return nil
}

func defineFaultyWorker(flags *pflag.FlagSet) program.Role {
	name, data := flags.String("provider", "", ""), flags.String("data", "", "")
	point := flags.String("at", "", "where the first worker on the data directory to get there signals itself")
	sig := flags.Int("signal", int(syscall.SIGKILL), "")
	config, sandboxes := worker.Flags(flags), builtin.LocalFlags(flags)

	return func(ctx context.Context, db *store.Store, ready func()) error {
		config.Dir, sandboxes.Dir, sandboxes.Unconfined = filepath.Join(*data, "workers"), *data, *name == local.HostName
		provider, err := local.New(ctx, *sandboxes)
		if err != nil {
			return err
		}
		hooked := &meshtest.Provider{Provider: provider}
		hooked.On(meshtest.Point(*point), func(context.Context) error {
			// A link is made at most once, and says by whom.
			if os.Symlink(fmt.Sprint(os.Getpid()), filepath.Join(*data, victimLink)) == nil {
				return signalSelf(syscall.Signal(*sig))
			}
			return nil
		})
		return worker.Run(ctx, db, hooked, *config, ready)
	}
}

// signalSelf returns only after a SIGCONT: a signal may take effect after kill has returned.
func signalSelf(sig syscall.Signal) error {
	continued := make(chan os.Signal, 1)
	signal.Notify(continued, syscall.SIGCONT)
	err := syscall.Kill(os.Getpid(), sig)
	<-continued
	return err
}

// victimLink, in a data directory, points at the pid of the worker that reached its point.
const victimLink = "victim"
