// Package sandboxtest gives tests real sandboxes, and leaves none behind.
package sandboxtest

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"

	"github.com/agentmesh/agentmesh/internal/sandbox/supervisor"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/providers/local"
)

// Dir returns a data directory whose sandboxes are removed when the test ends.
func Dir(t testing.TB) string {
	dir := t.TempDir()
	removeSandboxesAtEnd(t, dir)
	return dir
}

func removeSandboxesAtEnd(t testing.TB, dir string) {
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), testkit.Timeout)
		defer cancel()
		for _, sandbox := range Sandboxes(t, dir) {
			testkit.Must(t, supervisor.Sandbox(sandbox).Remove(ctx))
		}
	})
}

// Sandboxes returns the directories of the sandboxes that exist under a data directory.
func Sandboxes(t testing.TB, dir string) []string {
	entries, err := os.ReadDir(filepath.Join(dir, "sandboxes"))
	if !errors.Is(err, os.ErrNotExist) {
		testkit.Must(t, err)
	}
	paths := make([]string, len(entries))
	for i, entry := range entries {
		paths[i] = filepath.Join(dir, "sandboxes", entry.Name())
	}
	return paths
}

// Signal sends a signal to the supervisor of a sandbox that the test made.
func Signal(t testing.TB, sandbox string, signal syscall.Signal) {
	testkit.Must(t, syscall.Kill(readPID(t, filepath.Join(sandbox, "pid")), signal))
}

// ProxyPID returns the process id of the last proxy of a sandbox that the test made.
func ProxyPID(t testing.TB, sandbox string) int {
	return readPID(t, filepath.Join(sandbox, "proxy.pid"))
}

func readPID(t testing.TB, path string) int {
	text, err := os.ReadFile(path)
	testkit.Must(t, err)
	pid, err := strconv.Atoi(string(text))
	testkit.Must(t, err)
	return pid
}

// Confined is Configured for a test that is skipped without namespaces.
func Confined(t testing.TB, config local.Config) *local.Provider {
	provider := Configured(t, config)
	if provider.Describe().Name != local.Name {
		t.Skip("this machine cannot create namespaces")
	}
	return provider
}

// Provider returns the provider "local" or, on a machine without namespaces,
// "host". In CI the lack of namespaces is a failure instead.
func Provider(t testing.TB, dir string) *local.Provider {
	return Configured(t, local.Config{Dir: dir})
}

// Configured is Provider with more settings than the directory.
// Unless config has variables of its own, sandboxes get none of this machine's proxies, authorities or toolchains.
func Configured(t testing.TB, config local.Config) *local.Provider {
	if config.Getenv == nil {
		config.Getenv = func(string) string { return "" }
	}
	provider, err := local.New(testkit.Context(t), config)
	if errors.Is(err, local.ErrNoNamespaces) && os.Getenv("CI") == "" {
		config.Unconfined = true
		provider, err = local.New(testkit.Context(t), config)
	}
	testkit.Must(t, err)
	return provider
}
