//go:build e2e

package programs

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/agentmesh/agentmesh/internal/app/dev"
	"github.com/agentmesh/agentmesh/internal/testutil/meshtest"
	"github.com/agentmesh/agentmesh/internal/testutil/sandboxtest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

// firstRelease is the commit that writes stored format 1.
const firstRelease = "63a8a67f9c2a9b8781cc967da72c6235335c2e2a"

// buildFirstRelease needs git, and the repository's history.
func buildFirstRelease(t *testing.T) (dir string) {
	dir = t.TempDir()
	mustRun(t, "../..", nil, "git", "archive", "--output", dir+"/source.tar", firstRelease)
	mustRun(t, dir, nil, "tar", "xf", "source.tar")
	env := append(os.Environ(), "CGO_ENABLED=0")
	mustRun(t, dir, env, "go", "build", "-trimpath", "-ldflags=-s", "-o", ".", "./cmd/agentmesh", "./cmd/adapter-worker")
	return dir
}

func TestE2EUpgradeKeepsTheFirstReleasesDataAndSandboxes(t *testing.T) {
	t.Parallel()
	released, d := buildFirstRelease(t), &devMesh{dir: sandboxtest.Dir(t)}
	old := func(stdin string, args ...string) *process {
		cmd := command(t, map[string]string{"AGENTMESH_DATA": d.dir}, "agentmesh", args...)
		cmd.Path, cmd.Stdin = filepath.Join(released, "agentmesh"), strings.NewReader(stdin)
		return start(t, cmd)
	}
	succeeds := func(p *process) string {
		t.Helper()
		testkit.Equal(t, strings.Join(p.cmd.Args, " "), p.wait(t), 0)
		return p.stdout.String()
	}
	oldDev := old("", "dev", "--nats-port", "0", "--http-port", "0").awaitOutput(t, "is ready")
	before, err := dev.ReadInfo(d.dir)
	testkit.Must(t, err)
	succeeds(old("a stored value", "secret", "put", "STORED"))
	create := []string{"env", "create", "--key", "k", "--secret", "STORED", "--env", "OLD-NAME=dropped"}
	id := succeeds(old("", create...))
	expiry := func(shown string) string { return regexp.MustCompile(`"expiresAt": ?"[^"]+"`).FindString(shown) }
	expiresAt := expiry(succeeds(old("", "env", "get", "k", "--json")))
	first := []string{"run", "k", "--turn-id", "first", "mkdir d; echo kept > d/file; echo one; sleep 600 >/dev/null 2>&1 & echo $! > pid"}
	succeeds(old("", first...))
	testkit.Equal(t, "a turn that fails", old("", "run", "k", "exit 7").wait(t), 7)
	succeeds(old("", "checkpoint", "create", "k", "--key", "c"))
	open := []string{"run", "k", "--turn-id", "open", "echo ran >> runs; echo before; " + meshtest.Gate("go") + "; echo after"}
	old("", open...).awaitOutput(t, "before").kill(t)
	oldWorker := func() *process {
		cmd := command(t, before.ServiceEnv, "adapter-worker", "--data", d.dir, "--lease", "5m")
		cmd.Path = filepath.Join(released, "adapter-worker")
		return start(t, cmd)
	}
	lingering := oldWorker().awaitOutput(t, "is ready")
	oldDev.kill(t)

	// An old worker would misread what a new one writes, so the two never serve together.
	d.process = start(t, command(t, nil, "agentmesh", "dev", "--data", d.dir, "--nats-port", "0", "--http-port", "0"))
	d.awaitOutput(t, "stop every such worker")
	lingering.stop(t)
	d.awaitOutput(t, "agentmesh is ready")
	testkit.Equal(t, "an old worker's exit status", oldWorker().awaitOutput(t, "newer release").wait(t), 1)
	d.info, err = dev.ReadInfo(d.dir)
	testkit.Must(t, err)
	testkit.Equal(t, "the token", d.info.Token, before.Token)
	testkit.Equal(t, "the key's environment", d.expect(t, 0, create...).stdout.String(), id)
	testkit.Contains(t, "the old expiry", expiresAt, "expiresAt")
	testkit.Equal(t, "the expiry", expiry(d.printed(t, "env", "get", "k", "--json")), expiresAt)
	testkit.Equal(t, "the ended turn", d.expect(t, 0, first...).stdout.String(), "one\n")
	testkit.Eventually(t, "the failed turn is listed", func() bool {
		return strings.Contains(d.printed(t, "turns", "--status", "failed", "--newest-first"), "exit 7")
	})
	d.expect(t, 0, "env", "write", "k", "go", os.DevNull)
	testkit.Equal(t, "the open turn", d.expect(t, 0, open...).stdout.String(), "before\nafter\n")
	inside := d.expect(t, 0, "env", "exec", "k", `kill -0 $(cat pid) && cat runs d/file && echo "$STORED"`)
	testkit.Equal(t, "its process, files and secret", inside.stdout.String(), "ran\nkept\na stored value\n")
	testkit.Equal(t, "a new turn", d.expect(t, 0, "run", "k", "cat d/file").stdout.String(), "kept\n")

	folder := t.TempDir()
	d.expect(t, 0, "cp", "k:d", folder)
	d.expect(t, 0, "cp", folder+"/.", "k:copy")
	// The first checkpoint is an archive. This one is a snapshot, of a sandbox whose supervisor knows nothing of those.
	d.expect(t, 0, "checkpoint", "create", "k", "--key", "later")
	d.expect(t, 0, "env", "exec", "k", "kill -0 $(cat pid)")
	for checkpoint, file := range map[string]string{"c": "d/file", "later": "copy/file"} {
		d.expect(t, 0, "fork", "create", checkpoint, "--key", "of-"+checkpoint)
		d.expect(t, 0, "env", "stop", "of-"+checkpoint) // A fork is a new environment, whatever it comes from.
		forked := d.expect(t, 0, "run", "of-"+checkpoint, "cat "+file+`; test "$STORED" = 'a stored value'`)
		testkit.Equal(t, "the fork of "+checkpoint, forked.stdout.String(), "kept\n")
	}
	// The first release's client goes on working too.
	testkit.Equal(t, "the old client's turn", succeeds(old("", "run", "k", "echo old client")), "old client\n")
	d.expect(t, 0, "env", "rm", "k")
	testkit.Equal(t, "sandboxes", len(sandboxtest.Sandboxes(t, d.dir)), 2)
}
