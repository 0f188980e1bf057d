//go:build e2e

package programs

import (
	"fmt"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/sandbox/supervisor"
	"github.com/agentmesh/agentmesh/internal/testutil/modeltest"
	"github.com/agentmesh/agentmesh/internal/testutil/sandboxtest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

// It needs opencode in the directory AGENTMESH_TEST_AGENTS.
func TestE2EUserReturnsToOpencodeWhateverHasHappened(t *testing.T) {
	t.Parallel()
	devFlags := []string{"--no-worker", "--host-timeout", "8s"}
	model, d, host := modeltest.Start(t), startDev(t, devFlags...), sandboxtest.Dir(t)
	startWorker := func() *process {
		reachable := strings.TrimPrefix(model.URL, "http://")
		return d.startWorker(t, "adapter-worker", host, "--agents-dir", installedAgents(t), "--egress-allow-private", reachable)
	}
	worker := startWorker()
	d.putSecret(t, "MODEL", "planted-model-key")
	create := []string{
		"env", "create", "--key", "chat", "--backend", "opencode", "--allow-domain", "127.0.0.1",
		"--model", "m", "--model-url", model.URL + "/v1", "--model-secret", "MODEL",
	}
	id := d.printed(t, create...)

	// chat comes back by the key, and tells the agent a word. It returns the earlier words that reached the model with their replies.
	asked := regexp.MustCompile(`Remember (\w+)`)
	chat := func(word string, steps ...modeltest.Step) (remembered string) {
		t.Helper()
		testkit.Equal(t, "the key's environment", d.printed(t, create...), id)
		model.Script(append(steps, modeltest.Say("noted "+word))...)
		p := d.cli(t, "y\n", "run", "chat", "--session", "s", "Remember "+word)
		testkit.Equal(t, "the turn", fmt.Sprint(p.wait(t), " ", p.stdout.String()), "0 noted "+word)
		requests := model.Requests()
		conversation := requests[len(requests)-1].Conversation()
		var words []string
		for _, match := range asked.FindAllStringSubmatch(conversation, -1) {
			if strings.Contains(conversation, "noted "+match[1]) {
				words = append(words, match[1])
			}
		}
		return strings.Join(words, " ")
	}
	write := func(word string) modeltest.Step {
		return modeltest.Use("bash", `{"command":"echo `+word+` >> notes","description":"note"}`)
	}
	notes := func() string { return strings.Join(strings.Fields(d.Shell(t, id, "cat notes")), " ") }
	chat("first", write("first"))

	d.expect(t, 0, "env", "stop", "chat")
	d.AwaitStatus(t, id, contract.EnvironmentStopped)
	testkit.Equal(t, "the memory after a stop", chat("stopped", write("stopped")), "first")

	sandbox := sandboxtest.Sandboxes(t, host)[0]
	worker.kill(t)
	d.kill(t)
	testkit.Must(t, syscall.Kill(sandboxtest.ProxyPID(t, sandbox), syscall.SIGKILL))
	sandboxtest.Signal(t, sandbox, syscall.SIGKILL)
	d.run(t, devFlags...)
	worker = startWorker()
	testkit.Equal(t, "the memory after every process was killed", chat("killed", write("killed")), "first stopped")

	worker.kill(t)
	testkit.Must(t, supervisor.Sandbox(sandbox).Remove(testkit.Context(t)))
	testkit.Must(t, supervisor.RemoveTree(host))
	startWorker()
	testkit.Equal(t, "the reason", d.AwaitStatus(t, id, contract.EnvironmentStopped).Reason, contract.ReasonHostLost)
	testkit.Equal(t, "the memory after the host was deleted", chat("deleted", write("deleted")), "first stopped killed")
	testkit.Equal(t, "the notes", notes(), "first stopped killed deleted")
	testkit.Equal(t, "it says what it woke from", d.AwaitStatus(t, id, contract.EnvironmentRunning).RestoredFrom != "", true)

	undone := d.expect(t, 0, "undo", "chat").stderr.String()
	takeBack := regexp.MustCompile(`agentmesh (snapshot restore \S+ \S+)`).FindStringSubmatch(undone)
	if takeBack == nil {
		t.Fatal("the undo does not say how to take it back")
	}
	testkit.Equal(t, "the notes after an undo", notes(), "first stopped killed")
	testkit.Equal(t, "the memory after an undo", chat("undone"), "first stopped killed")
	d.expect(t, 0, strings.Fields(takeBack[1])...)
	testkit.Equal(t, "the notes once the undo is undone", notes(), "first stopped killed deleted")
	testkit.Equal(t, "the memory once the undo is undone", chat("redone"), "first stopped killed deleted")
}
