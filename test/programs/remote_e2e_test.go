//go:build e2e

package programs

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/meshtest"
	"github.com/agentmesh/agentmesh/internal/testutil/modeltest"
	"github.com/agentmesh/agentmesh/internal/testutil/sandboxtest"
	"github.com/agentmesh/agentmesh/internal/testutil/standin"
	"github.com/agentmesh/agentmesh/internal/testutil/standin/vendors"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/providers/computesdk"
	"github.com/agentmesh/agentmesh/providers/daytona"
	"github.com/agentmesh/agentmesh/providers/e2b"
	"github.com/agentmesh/agentmesh/providers/local"
)

func TestE2EKilledCreateIsNeverSentAgain(t *testing.T) {
	t.Parallel()
	killedCreate(t, computesdk.Name)
}

// It needs git, and opencode in the directory AGENTMESH_TEST_AGENTS, which is also the stand-ins' template.
func TestE2EOneInputRunsOpencodeAnywhere(t *testing.T) {
	t.Parallel()
	agents := os.Getenv("AGENTMESH_TEST_AGENTS")
	repository, model := sandboxtest.NewRepository(t, "planted-git-token"), modeltest.Start(t)
	entries := []string{`{"type":"local"}`}
	for _, name := range []string{e2b.Name, daytona.Name} {
		service := vendors.Start(t, name, standin.Settle)
		service.Path = []string{filepath.Join(agents, "bin")}
		entries = append(entries, strings.Replace(service.Settings, `"daytona",`, `"daytona","networkOverrides":true,`, 1))
	}
	d, config := startDev(t, "--no-worker"), configFile(t, entries...)
	startWorker := func() *process {
		reachable := repository.Address + "," + strings.TrimPrefix(model.URL, "http://")
		return d.startRemoteWorker(t, d.dir, config, "--agents-dir", agents, "--egress-allow-private", reachable)
	}
	worker := startWorker()
	d.putSecret(t, "GIT", "planted-git-token")
	d.putSecret(t, "MODEL", "planted-model-key")
	profile := filepath.Join(t.TempDir(), "profile.json")
	brief := `{"prompt":{"appendSystemPrompt":"Be brief."},
		"resources":{"files":[{"path":"note.txt","resource":{"kind":"inline","name":"n","content":"noted"}}]}}`
	testkit.Must(t, os.WriteFile(profile, []byte(brief), 0o600))
	d.expect(t, 0, "profile", "put", "brief", profile)

	for _, provider := range []string{local.Name, e2b.Name, daytona.Name} {
		id := d.printed(t, "env", "create", "--provider", provider, "--backend", "opencode", "--profile", "brief",
			"--repo", repository.URL,
			"--git-secret", "GIT", "--cwd", "app", "--allow-domain", "127.0.0.1",
			"--model", "m", "--model-url", model.URL+"/v1", "--model-secret", "MODEL")
		gate, earlier := make(chan struct{}), len(model.Requests())
		model.Script(
			modeltest.Step{Text: numbered(0, 20), Gate: gate, Later: numbered(20, 40), Usage: modeltest.Usage{Input: 100, Output: 10},
				Call: &modeltest.Call{
					Tool:      "bash",
					Arguments: `{"command":"cat version.txt $(find .. -name note.txt) >> result","description":"work"}`,
				}},
			modeltest.Say("done"),
		)
		run := d.Start(t, id, meshtest.Asking("Work"))
		d.ReadUntil(t, run, "10 é")
		worker.kill(t)
		close(gate)
		worker = startWorker()
		d.Grant(t, d.AwaitRequest(t, run, 1), contract.GrantAllowOnce)

		_, result := d.Finish(t, run)
		got := fmt.Sprint(result.Status, " ", d.stored(t, run).Text())
		testkit.Equal(t, provider+": result", got, "completed "+strings.Join(numbered(0, 40), "")+"done")
		testkit.Equal(t, provider+": effect", d.Shell(t, id, "cat result"), "2\nnoted")
		requests := model.Requests()[earlier:]
		testkit.Equal(t, provider+": model requests", len(requests), 2)
		testkit.Equal(t, provider+": key", requests[0].Header.Get("Authorization"), "Bearer planted-model-key")
		testkit.Equal(t, provider+": profile", strings.Contains(string(requests[0].Body), "Be brief."), true)
	}
	d.requireNoTrace(t, worker.stderr.String())
}
