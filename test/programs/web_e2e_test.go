//go:build e2e

package programs

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/agentmesh/agentmesh/internal/testutil/agenttest"
	"github.com/agentmesh/agentmesh/internal/testutil/meshtest"
	"github.com/agentmesh/agentmesh/internal/testutil/sandboxtest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

// Each file of test/web gets a mesh of its own, with the backend "scripted". They need Node, Chromium and nginx.
func TestE2EWeb(t *testing.T) {
	t.Parallel()
	files, err := filepath.Glob("../web/*.test.ts")
	testkit.Must(t, err)
	testkit.Equal(t, "there are files", len(files) > 0, true)
	for _, file := range files {
		t.Run(strings.TrimSuffix(filepath.Base(file), ".test.ts"), func(t *testing.T) {
			t.Parallel()
			receiver := strconv.Itoa(testkit.ReservePort(t))
			d := startDev(t, "--log-level", "debug", "--agent", "scripted="+agenttest.Name+" resume",
				"--webhook-allow-private", "127.0.0.1:"+receiver)
			sandboxtest.InstallSelf(t, d.dir, agenttest.Name)
			image := writeFile(t, filepath.Join(t.TempDir(), "image.tar"), meshtest.Tarball(t))
			d.runNodeTests(t, file, "AGENTMESH_TEST_IMAGE="+image, "AGENTMESH_TEST_WEBHOOK_PORT="+receiver)
		})
	}
}

// It runs the tests that lie beside the console's code. They need Node.
func TestE2EConsoleLogic(t *testing.T) {
	t.Parallel()
	output, err := exec.CommandContext(t.Context(), "node", "--test", "../../internal/bridge/console/src/**/*.test.ts").CombinedOutput()
	if err != nil || strings.Contains(string(output), " pass 0\n") {
		t.Fatalf("%v\n%s", err, output)
	}
}

// They need Node, Chromium, nginx and openssl. Sandboxes get Node and Vite as shared directories, so they need no network.
func TestE2EPreviews(t *testing.T) {
	t.Parallel()
	modules, err := filepath.Abs("../../node_modules")
	testkit.Must(t, err)
	modules, err = filepath.EvalSymlinks(modules)
	testkit.Must(t, err)
	shared, vite := append(nodeFlags(t), "--share", modules), "AGENTMESH_TEST_VITE="+modules+"/vite/bin/vite.js"

	t.Run("dev", func(t *testing.T) {
		t.Parallel()
		d := startDev(t, append([]string{"--log-level", "debug", "--allowed-origins", "*"}, shared...)...)
		d.runNodeTests(t, "../web/previews/dev.test.ts", vite)
	})
	t.Run("production", func(t *testing.T) {
		t.Parallel()
		d := startDev(t, "--no-worker", "--preview-domain", fmt.Sprint("preview.test:", testkit.ReservePort(t)))
		worker := append([]string{"--data", sandboxtest.Dir(t)}, shared...)
		d.runNodeTests(t, "../web/previews/production.test.ts", vite, "AGENTMESH_TEST_WORKER_FLAGS="+strings.Join(worker, "\n"))
	})
}

// runNodeTests runs a file of test/web against the mesh. Each of the variables is NAME=value.
func (d *devMesh) runNodeTests(t *testing.T, file string, variables ...string) {
	node := exec.CommandContext(t.Context(), "node", "--test", "--test-reporter=spec", "--test-timeout=300000", file)
	node.Env = append([]string{
		"PATH=" + binDir + ":" + os.Getenv("PATH") + ":/usr/sbin", "HOME=" + t.TempDir(), "AGENTMESH_DATA=" + d.dir,
		"CHROMIUM=" + os.Getenv("CHROMIUM"), "SCREENSHOTS=" + os.Getenv("SCREENSHOTS"),
	}, variables...)
	output, err := node.CombinedOutput()
	t.Logf("%s", output)
	if err != nil {
		t.Fatal(err)
	}
	for _, token := range []string{d.Token, "eyJ", "agentmesh_token"} {
		testkit.Equal(t, "a token is in the log", strings.Contains(d.stderr.String(), token), false)
	}
}

// They need Node, Python, jq and the nats CLI.
func TestE2EPlainNATSExamples(t *testing.T) {
	t.Parallel()
	d := startDev(t)
	for _, example := range [][3]string{{"node", "node.js", "Node"}, {"python3", "python.py", "Python"}, {"sh", "cli.sh", "the CLI"}} {
		for range 2 {
			cmd := exec.Command(example[0], "../../examples/nats/"+example[1])
			cmd.Env = command(t, map[string]string{"AGENTMESH_URL": d.info.NATSURL}, "").Env
			p := start(t, cmd)
			testkit.Equal(t, "exit status", p.wait(t), 0)
			testkit.Equal(t, "output", p.stdout.String(), "hello from "+example[2]+"\n")
		}
	}
	testkit.Equal(t, "sandboxes", len(sandboxtest.Sandboxes(t, d.dir)), 1)
}
