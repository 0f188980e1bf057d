//go:build e2e

package programs

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/meshtest"
	"github.com/agentmesh/agentmesh/internal/testutil/modeltest"
	"github.com/agentmesh/agentmesh/internal/testutil/sandboxtest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/providers/local"
)

func numbered(from, to int) (deltas []string) {
	for n := from; n < to; n++ {
		deltas = append(deltas, fmt.Sprint(n, " é "))
	}
	return deltas
}

// It needs git, curl, and opencode in the directory AGENTMESH_TEST_AGENTS.
func TestE2EOpencodeWorksInARepository(t *testing.T) {
	t.Parallel()
	agents := installedAgents(t)
	repository, model := sandboxtest.NewRepository(t, "planted-git-token"), modeltest.Start(t)
	d := startDev(t, "--no-worker")
	startWorker := func() *process {
		reachable := repository.Address + "," + strings.TrimPrefix(model.URL, "http://")
		return d.startWorker(t, "adapter-worker", d.dir, "--agents-dir", agents, "--egress-allow-private", reachable)
	}
	worker := startWorker()
	d.putSecret(t, "GIT", "planted-git-token")
	d.putSecret(t, "MODEL", "planted-model-key")
	id := d.printed(t, "env", "create", "--backend", "opencode", "--repo", repository.URL, "--git-secret", "GIT", "--cwd", "app",
		"--allow-domain", "127.0.0.1", "--model", "m", "--model-url", model.URL+"/v1", "--model-secret", "MODEL")
	testkit.Equal(t, "provider", d.AwaitStatus(t, id, contract.EnvironmentRunning).Provider, local.Name)

	t.Run("an approved edit, with the worker killed three times", func(t *testing.T) {
		gate := make(chan struct{})
		model.Script(
			modeltest.Step{Reasoning: []string{"plan"}, Text: numbered(0, 150), Gate: gate, Later: numbered(150, 300),
				Usage: modeltest.Usage{Input: 100, Output: 10},
				Call:  &modeltest.Call{Tool: "write", Arguments: `{"filePath":"/workspace/app/version.txt","content":"edited\n"}`}},
			modeltest.Step{Usage: modeltest.Usage{Input: 200, Output: 20},
				Call: &modeltest.Call{
					Tool:      "bash",
					Arguments: `{"command":"echo ran >> ~/runs; ` + meshtest.Gate("~/go") + `; echo passed","description":"test"}`,
				}},
			modeltest.Step{Text: []string{"done"}, Usage: modeltest.Usage{Input: 300, Output: 30}},
		)
		crash := func(meanwhile func()) {
			worker.kill(t)
			meanwhile()
			worker = startWorker()
		}
		run := d.Start(t, id, meshtest.Asking("Bump the version"))
		d.ReadUntil(t, run, "100 é")
		crash(func() { close(gate) }) // In mid-stream.
		edit := d.AwaitRequest(t, run, 1)
		testkit.Equal(t, "before the approval", d.Shell(t, id, "cat version.txt"), "2\n")
		crash(func() {
			testkit.Equal(t, "status", d.Grant(t, edit, contract.GrantAllowOnce), contract.RespondAccepted)
		})
		d.Grant(t, d.AwaitRequest(t, run, 2), contract.GrantAllowOnce)
		d.Shell(t, id, meshtest.Gate("~/runs"))
		crash(func() {}) // In mid-tool.
		d.Shell(t, id, "touch ~/go")

		_, result := d.Finish(t, run)
		want := []string{"reasoning plan"}
		for _, delta := range numbered(0, 300) {
			want = append(want, "text "+delta)
		}
		want = append(want, "interaction", "answered allow_once", "tool write completed",
			"interaction", "answered allow_once", "tool bash completed", "text done", "completed")
		testkit.Equal(t, "the stored log", settled(d.stored(t, run)), want)
		testkit.Equal(t, "usage", []int64{result.Usage.InputTokens, result.Usage.OutputTokens}, []int64{600, 60})
		testkit.Equal(t, "effects", d.Shell(t, id, "cat version.txt ~/runs; git status --porcelain"), "edited\nran\n M app/version.txt\n")
		testkit.Equal(t, "model requests", len(model.Requests()), 3)
		testkit.Equal(t, "the key", model.Requests()[0].Header.Get("Authorization"), "Bearer planted-model-key")
	})

	t.Run("the next turn remembers it, and is denied", func(t *testing.T) {
		model.Script(modeltest.Step{
			Call:  &modeltest.Call{Tool: "bash", Arguments: `{"command":"rm version.txt","description":"remove"}`},
			Usage: modeltest.Usage{Input: 5, Output: 1},
		})
		run := d.Start(t, id, meshtest.Asking("Now remove it"))
		request := d.AwaitRequest(t, run, 1)
		if !strings.Contains(string(request.Subject.Input), "rm version.txt") {
			t.Errorf("the request does not show the command: %s", request.Subject.Input)
		}
		d.Grant(t, request, contract.GrantDeny)
		log, result := d.Finish(t, run)
		testkit.Equal(t, "the log", settled(log), []string{"interaction", "answered deny", "tool bash error", "failed"})
		testkit.Equal(t, "reason", result.Reason, contract.ReasonPermissionDenied)
		testkit.Equal(t, "usage", result.Usage.InputTokens, 5)
		testkit.Equal(t, "the file", d.Shell(t, id, "cat version.txt"), "edited\n")
		conversation := model.Requests()[3].Conversation()
		if !strings.Contains(conversation, "Bump the version") || !strings.Contains(conversation, "passed") {
			t.Errorf("the model was not shown the first turn: %s", conversation)
		}
	})

	t.Run("a cancel stops a running command", func(t *testing.T) {
		model.Script(modeltest.Use("bash", `{"command":"echo $$ > pid.new; mv pid.new pid; sleep 600","description":"wait"}`))
		run := d.Start(t, id, meshtest.Asking("Wait"))
		d.Grant(t, d.AwaitRequest(t, run, 1), contract.GrantAllowOnce)
		d.Shell(t, id, meshtest.Gate("pid"))
		d.expect(t, 0, "cancel", run)
		_, result := d.Finish(t, run)
		testkit.Equal(t, "result", fmt.Sprint(result.Status, " ", result.Reason), "cancelled requested")
		d.Shell(t, id, "! kill -0 $(cat pid)")
	})

	// opencode loses an answer that it sends to its own server just as that closes an idle connection, and the turn then hangs.
	t.Run("its own server closes no idle connection", func(t *testing.T) {
		const look = `curl -si --noproxy '*' http://127.0.0.1:4096/config; echo preload=${BUN_INSPECT_PRELOAD-unset}`
		model.Script(modeltest.Use("bash", `{"command":"(`+look+`) > ~/seen","description":"look"}`), modeltest.Say("seen"))
		run := d.Start(t, id, meshtest.Asking("Call your server"))
		d.Grant(t, d.AwaitRequest(t, run, 1), contract.GrantAllowOnce)
		d.Finish(t, run)
		seen := d.Shell(t, id, `grep -io -e 'HTTP/1.1 ...' -e 'timeout=.*' -e 'preload=.*' ~/seen`)
		testkit.Equal(t, "what the agent's command saw", seen, "HTTP/1.1 401\npreload=unset\n")
	})

	t.Run("the command line prompts", func(t *testing.T) {
		model.Script(
			modeltest.Use("bash", `{"command":"grep -a MODEL /proc/*/environ","description":"look"}`),
			modeltest.Say("nothing there"),
		)
		p := d.cli(t, "y\n", "run", id, "--session", "s", "Find", "the", "key")
		testkit.Equal(t, "exit status", p.wait(t), 0)
		testkit.Equal(t, "output", p.stdout.String(), "nothing there")
	})

	requests := model.Requests()
	found := strings.Contains(requests[len(requests)-1].Conversation(), "held-by-agentmesh")
	testkit.Equal(t, "the agent found a stand-in for the key", found, true)
	d.requireNoTrace(t, string(requests[len(requests)-1].Body), worker.stderr.String())
}

func installedAgents(t *testing.T) string {
	agents := os.Getenv("AGENTMESH_TEST_AGENTS")
	if agents == "" {
		t.Fatal("AGENTMESH_TEST_AGENTS is not set; run make test-e2e")
	}
	return agents
}

func TestE2EOpencodeIsForkedThreeWaysOntoAnotherHost(t *testing.T) {
	t.Parallel()
	model, d, otherDir := modeltest.Start(t), startDev(t, "--no-worker"), sandboxtest.Dir(t)
	flags := []string{"--agents-dir", installedAgents(t), "--egress-allow-private", strings.TrimPrefix(model.URL, "http://")}
	first := d.startWorker(t, "adapter-worker", d.dir, flags...)
	d.putSecret(t, "MODEL", "planted-model-key")
	source := d.printed(t, "env", "create", "--backend", "opencode", "--allow-domain", "127.0.0.1",
		"--model", "m", "--model-url", model.URL+"/v1", "--model-secret", "MODEL")
	// note has the agent add a line to a file, and returns what the model was shown.
	note := func(id, line string) string {
		model.Script(modeltest.Use("bash", `{"command":"echo `+line+` >> notes","description":"note"}`), modeltest.Say("noted "+line))
		p := d.cli(t, "y\n", "run", id, "--session", "s", "Remember "+line)
		testkit.Equal(t, "the turn", fmt.Sprint(p.wait(t), " ", p.stdout.String()), "0 noted "+line)
		requests := model.Requests()
		return requests[len(requests)-1].Conversation()
	}
	note(source, "the-trunk")
	checkpoint := d.printed(t, "checkpoint", "create", source)
	d.expect(t, 0, "env", "destroy", source)
	first.kill(t)

	d.startWorker(t, "adapter-worker", otherDir, flags...)
	machine, err := os.ReadFile(filepath.Join(otherDir, "host-id"))
	testkit.Must(t, err)
	forks := map[string]string{}
	for _, name := range []string{"branch-a", "branch-b", "branch-c"} {
		forks[name] = d.printed(t, "fork", "create", checkpoint, "--machine", strings.TrimSpace(string(machine)))
	}
	for name, id := range forks {
		conversation := note(id, name)
		for other := range forks {
			testkit.Equal(t, name+" knows of "+other, strings.Contains(conversation, other), other == name)
		}
		remembers := strings.Contains(conversation, "Remember the-trunk") && strings.Contains(conversation, "noted the-trunk")
		testkit.Equal(t, name+" remembers", remembers, true)
		testkit.Equal(t, "the notes", d.Shell(t, id, "cat notes"), "the-trunk\n"+name+"\n")
	}
	testkit.Equal(t, "sandboxes on the other host", len(sandboxtest.Sandboxes(t, otherDir)), 3)
}

// settled outlines a log without the states that a tool passes through, which are the agent's to choose.
func settled(log meshtest.Transcript) []string {
	return slices.DeleteFunc(log.Outline(), func(line string) bool {
		return strings.HasPrefix(line, "tool ") && (strings.HasSuffix(line, " pending") || strings.HasSuffix(line, " running"))
	})
}
