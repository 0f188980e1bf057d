//go:build e2e

package programs

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/agentmesh/agentmesh/internal/app/program"
	"github.com/agentmesh/agentmesh/internal/natsx/jsio"
	"github.com/agentmesh/agentmesh/internal/testutil/meshtest"
	"github.com/agentmesh/agentmesh/internal/testutil/sandboxtest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

func mustRun(t *testing.T, dir string, env []string, name string, args ...string) {
	t.Helper()
	cmd := exec.Command(name, args...)
	cmd.Dir, cmd.Env = dir, env
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%s %v: %v\n%s", name, args, err, output)
	}
}

// It needs the nats CLI, and follows docs/operating/backup.md.
func TestE2EBackupRestoresToANewCluster(t *testing.T) {
	t.Parallel()
	d := newDeployment(t, 3)
	d.startRoles(t)
	acme := sourced(t, d.operate(t, "tenant", "add", "acme"))
	id := agentmesh(t, acme, 0, "env", "create", "--key", "k")
	turn := []string{"run", "k", "--turn-id", "t", "echo ran >> runs; echo one; " + meshtest.Gate("go") + "; echo two"}
	start(t, command(t, acme, "agentmesh", turn...)).awaitOutput(t, "one").kill(t)
	for _, p := range d.roles {
		p.stop(t)
	}
	backup := filepath.Join(t.TempDir(), "backup")
	account := []string{
		"--server", d.variables["AGENTMESH_NATS_URL"], "--nkey", d.variables["AGENTMESH_NATS_CREDS"],
		"--tlsca", d.variables["AGENTMESH_NATS_CA"], "account",
	}
	env := command(t, nil, "").Env
	mustRun(t, "", env, "nats", append(account, "backup", "--force", "--check", backup)...)

	testkit.Eventually(t, "the backup is restored", func() bool {
		for _, node := range d.nodes {
			node.kill(t)
		}
		testkit.Must(t, os.RemoveAll(d.dir+"/data"))
		d.startNodes(t, 3)
		d.awaitPlacement(t)
		restore := exec.Command("nats", append(account, "restore", backup)...)
		restore.Env = env
		output, err := restore.CombinedOutput()
		t.Logf("%s", output)
		// The CLI does not resend a chunk that finds no responder, so the manual says to start over.
		if !strings.Contains(string(output), "no responders") {
			testkit.Must(t, err)
		}
		return err == nil
	})
	d.startRoles(t)

	testkit.Equal(t, "the key's environment", agentmesh(t, acme, 0, "env", "create", "--key", "k"), id)
	overHTTP := map[string]string{"AGENTMESH_URL": d.httpURL(), "AGENTMESH_TOKEN": acme["AGENTMESH_TOKEN"]}
	agentmesh(t, overHTTP, 0, "env", "write", "k", "go", os.DevNull)
	got := agentmesh(t, acme, 0, turn...) + agentmesh(t, acme, 0, "env", "read", "k", "runs")
	testkit.Equal(t, "the turn and its runs", got, "one\ntwo\nran\n")
}

// awaitPlacement returns once a stream can have three replicas. A cluster has a leader before that.
func (d *deployment) awaitPlacement(t *testing.T) {
	ctx := testkit.Context(t)
	connection := program.Connection{
		URL:   d.variables["AGENTMESH_NATS_URL"],
		Creds: d.variables["AGENTMESH_NATS_CREDS"],
		CA:    d.variables["AGENTMESH_NATS_CA"],
	}
	conn, err := connection.Dial(ctx, "test")
	testkit.Must(t, err)
	defer conn.Close()
	js, err := jetstream.New(conn)
	testkit.Must(t, err)
	trial, err := jsio.Ensure(ctx, js, jetstream.StreamConfig{Name: "trial", Replicas: 3})
	testkit.Must(t, err)
	testkit.Must(t, js.DeleteStream(ctx, trial.Name()))
}

// runsMainJob uses only the programs in a directory.
func runsMainJob(t *testing.T, bin string) {
	variables := map[string]string{"AGENTMESH_DATA": sandboxtest.Dir(t)}
	installed := func(name string, args ...string) *process {
		cmd := command(t, variables, name, args...)
		cmd.Path = filepath.Join(bin, name)
		return start(t, cmd)
	}
	for _, name := range roles {
		installed(name, "--version").awaitOutput(t, name+" ")
	}
	installed("agentmesh", "dev", "--nats-port", "0", "--http-port", "0").awaitOutput(t, "is ready")
	testkit.Equal(t, "create", installed("agentmesh", "env", "create", "--key", "k").wait(t), 0)
	installed("agentmesh", "run", "k", "echo installed").awaitOutput(t, "installed")
}

// It needs Node, and the Python that "make e2e-tools" installs.
func TestE2EArchiveInstalls(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	mustRun(t, "../..", nil, "make", "dist", "VERSION=test", "DIST="+dir, "PLATFORMS="+runtime.GOOS+"/"+runtime.GOARCH)
	name := "agentmesh-test-" + runtime.GOOS + "-" + runtime.GOARCH
	mustRun(t, dir, nil, "tar", "xzf", name+".tar.gz")
	runsMainJob(t, filepath.Join(dir, name, "bin"))

	// Each client is installed in an empty folder, and runs a turn from there.
	d := startDev(t)
	for client, script := range map[string]string{"npm": npmUser, "wheel": wheelUser} {
		variables := map[string]string{"DIST": dir, "PYTHON": toolsPython(t), "AGENTMESH_URL": d.info.HTTPURL, "AGENTMESH_TOKEN": d.Token}
		scratch, shell := command(t, variables, ""), exec.Command("sh", "-ec", script)
		shell.Dir, shell.Env = scratch.Dir, scratch.Env
		p := start(t, shell)
		testkit.Equal(t, client+"'s exit status", p.wait(t), 0)
		testkit.Equal(t, client+"'s output", p.stdout.String(), "installed\n")
	}
}

const npmUser = `
	npm install --prefix . --offline --silent "$DIST"/agentmesh-client-*.tgz
	test -f node_modules/@agentmesh/client/dist/index.d.ts
	node --input-type=module -e '
		import { Mesh, textOf } from "@agentmesh/client";
		const mesh = new Mesh({ url: process.env.AGENTMESH_URL, token: process.env.AGENTMESH_TOKEN });
		const { environment } = await mesh.create({ input: {} });
		for await (const event of mesh.stream(environment.id, { prompt: "echo installed" })) process.stdout.write(textOf(event));'`

// The virtual environment sees the packages of its Python, so pip finds the wheel's dependencies met, and fetches nothing.
const wheelUser = `
	"$PYTHON" -m venv --system-site-packages --without-pip venv
	venv/bin/python -m pip install --quiet --no-index "$DIST"/agentmesh-*.whl
	test -f venv/lib/python*/site-packages/agentmesh/py.typed
	venv/bin/python -c 'if True:
		from agentmesh import Mesh
		with Mesh() as mesh:
			print(mesh.turn.start(mesh.env.create().environment.id, "echo installed").result().text, end="")'`

// It installs the last commit, from a clone that stands for the module's URL.
func TestE2EGoInstallFromGit(t *testing.T) {
	t.Parallel()
	const module = "github.com/agentmesh/agentmesh"
	dir := t.TempDir()
	mustRun(t, "../..", nil, "git", "init", "--quiet", "--bare", "--initial-branch=main", dir+"/origin.git")
	// One commit with no parent, since the checkout may be shallow.
	const date = "2020-01-01T00:00:00Z" // The same tree then gets the same version, which the build cache knows.
	author := append(os.Environ(),
		"GIT_AUTHOR_NAME=test", "GIT_AUTHOR_EMAIL=test@invalid", "GIT_AUTHOR_DATE="+date,
		"GIT_COMMITTER_NAME=test", "GIT_COMMITTER_EMAIL=test@invalid", "GIT_COMMITTER_DATE="+date)
	mustRun(t, "../..", author,
		"sh", "-c", `git push --quiet "$0" "$(git commit-tree -m test HEAD^{tree}):refs/heads/main"`, dir+"/origin.git")
	// A cache of its own keeps this commit out of the user's. Dependencies come from that one.
	cache, err := exec.Command("go", "env", "GOMODCACHE").Output()
	testkit.Must(t, err)
	proxy, err := exec.Command("go", "env", "GOPROXY").Output()
	testkit.Must(t, err)
	env := append(os.Environ(), "GOBIN="+dir+"/bin", "CGO_ENABLED=0", "GOPRIVATE="+module, "GONOSUMDB=*",
		"GOMODCACHE="+dir+"/cache", "GOFLAGS=-modcacherw -trimpath -ldflags=-s",
		"GOPROXY=file://"+strings.TrimSpace(string(cache))+"/cache/download,"+strings.TrimSpace(string(proxy)),
		"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url.file://"+dir+"/origin.git.insteadOf", "GIT_CONFIG_VALUE_0=https://"+module)
	mustRun(t, dir, env, "go", "install", module+"/cmd/...@main")
	runsMainJob(t, dir+"/bin")
}
