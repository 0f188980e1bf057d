package local_test

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/agentmesh/agentmesh/internal/testutil/sandboxtest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/providers/local"
)

// install puts a program that prints text into dir's bin.
func install(t *testing.T, dir, name, text string) {
	testkit.WriteProgram(t, filepath.Join(dir, "bin", name), []byte("#!/bin/sh\necho "+text+"\n"))
}

func TestAgentsInstalledLaterComeFirstOnThePath(t *testing.T) {
	t.Parallel()
	onBoth(t, func(t *testing.T, b box) {
		agents := local.AgentsDir(local.Config{Dir: b.dir})
		install(t, agents, "uname", "agent")
		if b.Describe().Name == local.Name {
			agents = "/opt/agents"
		}
		testkit.Equal(t, "output", b.exec(t, `uname; echo "$AGENTMESH_AGENTS"`).Stdout, "agent\n"+agents+"\n")
	})
}

func TestSharedDirectoriesAreReadOnlyAndHideTheData(t *testing.T) {
	t.Parallel()
	// Their parent is closed to the spare uid, as every test's directory is.
	shared, agents := sandboxtest.Dir(t), filepath.Join(t.TempDir(), "new")
	install(t, shared, "tool", "shared")
	config := local.Config{Dir: filepath.Join(shared, "data"), AgentsDir: agents, Share: []string{shared}}
	b := create(t, sandboxtest.Confined(t, config), config.Dir, spec())
	defer func() { testkit.Must(t, b.Destroy(testkit.Context(t), b.id)) }()
	install(t, agents, "agent", "installed")
	testkit.Must(t, errors.Join(os.Chmod(shared, 0o777), os.Chmod(agents, 0o777)))

	testkit.Equal(t, "programs", b.exec(t, "tool; agent").Stdout, "shared\ninstalled\n")
	testkit.Equal(t, "the data directory's entries", b.exec(t, "ls -A '"+config.Dir+"' && echo none").Stdout, "none\n")
	for _, dir := range []string{shared, "/opt/agents"} {
		if reply := b.exec(t, "touch '"+dir+"/file'"); !strings.Contains(reply.Stderr, "Read-only") {
			t.Errorf("writing to %s: %+v", dir, reply)
		}
	}
	_, err := os.Stat(filepath.Join(config.Dir, "host-id")) // The cover must not reach the host.
	testkit.Must(t, err)
}

func TestUnusableDirectoriesAreRefused(t *testing.T) {
	t.Parallel()
	dir := sandboxtest.Dir(t)
	for want, config := range map[string]local.Config{
		"absolute path":               {Share: []string{"relative"}},
		"no such file":                {Share: []string{filepath.Join(dir, "missing")}},
		"not a directory":             {Share: []string{filepath.Join(dir, "host-id")}},
		"is in the data directory":    {Share: []string{filepath.Join(dir, "sandboxes")}},
		"would cover":                 {Share: []string{"/"}},
		"not hold the data directory": {AgentsDir: dir},
	} {
		config.Dir = dir
		if _, err := local.New(testkit.Context(t), config); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v gave %v, want %q", config, err, want)
		}
	}
}
