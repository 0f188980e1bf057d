//go:build integration

package mesh

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/meshtest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

// Each worker stops in the middle of the secret, and meanwhile the stored one is replaced and deleted.
func TestSuccessorMasksAlike(t *testing.T) {
	t.Parallel()
	m := agentMesh(t)
	stop := m.StartWorker(t, m.Provider)
	putSecret(t, m.User, "TOKEN", "first-half/second-half")
	id := agentEnvironment(t, m, `,"secrets":["TOKEN"]`)
	const shell = `printf 'one %%s' ${TOKEN%%/*}; printf 'err %%s' ${TOKEN%%/*} >&2; %s; printf '/%%s two' ${TOKEN#*/} | tee /dev/stderr`
	runs := []string{
		m.Start(t, id, contract.TurnInput{
			Prompt:          fmt.Sprintf(shell, meshtest.Gate("go")),
			ProviderOptions: contract.TurnOptions{Backend: &contract.BackendOptions{Type: "shell"}},
		}),
		m.Start(t, id, prompt("say one first-half\nsh "+meshtest.Gate("go")+"\nsay /second\nsay -half two")),
	}
	for _, run := range runs {
		testkit.Equal(t, "the text so far", m.ReadUntil(t, run, "one").Text(), "one ")
	}
	stop()
	putSecret(t, m.User, "TOKEN", "another-value")
	testkit.Must(t, m.DeleteSecret(t.Context(), "TOKEN"))
	m.StartWorker(t, m.Provider)
	m.Shell(t, id, "touch go")

	for _, run := range runs {
		_, result := m.Finish(t, run)
		got := []string{result.Text, m.Stored(t, run).Text()}
		testkit.Equal(t, "the result and the log", got, []string{"one [secret] two", "one [secret] two"})
	}
	testkit.Equal(t, "standard error", m.Stored(t, runs[0]).Stderr(), "err [secret] two")
	testkit.Equal(t, "an exec", m.Shell(t, id, "printf %s $TOKEN"), "first-half/second-half")
}

func TestAgentEventsAreMasked(t *testing.T) {
	t.Parallel()
	m := agentMesh(t)
	m.StartWorker(t, m.Provider)
	id := agentEnvironment(t, m, `,"secrets":{"TOKEN":"the-planted-value","WORD":"completed"}`)

	t.Run("in a request for permission, which can still be answered", func(t *testing.T) {
		run := m.Start(t, id, meshtest.Asking("think the-planted\nthink -value\nsay Here is the\nask the-planted-value\nsay the"))
		request := m.AwaitRequest(t, run, 1)
		testkit.Equal(t, "title", request.Title, "Allow [secret]?")
		testkit.Equal(t, "the answer", m.Grant(t, request, contract.GrantAllowOnce), contract.RespondAccepted)
		testkit.Equal(t, "events", outline(t, m, run), []string{
			"reasoning [secret]", "text Here is ", "text the", "tool [secret] pending", "interaction", "answered allow_once",
			"tool [secret] running", "tool [secret] completed", "text [allowed]", "text the", "completed",
		})
	})

	t.Run("where a long text is cut", func(t *testing.T) {
		output := strings.Repeat(".", 16000-len("the-planted")) + "the-planted-value"
		log, _ := m.Finish(t, m.Start(t, id, prompt(`update {"sessionUpdate":"tool_call","toolCallId":"1","status":"completed",`+
			`"rawInput":{"text":"`+output+`"},"rawOutput":"`+output+`"}`)))
		testkit.Equal(t, "masks in the tool's input and output", strings.Count(string(log[1].Data), "...[secret]"), 2)
	})
}

func TestForkMasksItsOwnSecretsAndThoseOfItsSource(t *testing.T) {
	t.Parallel()
	m := meshtest.Start(t)
	putSecret(t, m.User, "TOKEN", "the-old-value")
	created, err := m.SendCreate(t, keyed(t, `,"secrets":["TOKEN"]`))
	testkit.Must(t, err)
	checkpoint := m.CheckpointAfter(t, created.Environment.ID, "echo $TOKEN > .env")
	putSecret(t, m.User, "TOKEN", "the-new-value")
	fork := m.NewFork(t, checkpoint, "")
	_, text := m.Ran(t, fork, "cat .env; echo $TOKEN")
	testkit.Equal(t, "text", text, "[secret]\n[secret]\n")

	_, err = m.Destroy(t.Context(), fork)
	testkit.Must(t, err)
	m.AwaitStatus(t, fork, contract.EnvironmentDestroyed)
	row, err := m.Store(t).Environments.Get(t.Context(), m.Tenant, fork)
	testkit.Must(t, err)
	testkit.Equal(t, "the record of a destroyed environment has a value", strings.Contains(fmt.Sprint(row.Value), "-value"), false)
}

// keyHolder is a provider with an API key of its own.
type keyHolder struct{ *meshtest.Provider }

func (keyHolder) Credentials() []string { return []string{"the-vendors-api-key"} }

func TestProviderErrorsAreMasked(t *testing.T) {
	t.Parallel()
	m := agentMesh(t)
	m.StartWorker(t, keyHolder{m.Provider})
	quote := func(context.Context) error {
		return contract.Errorf(contract.ProviderFailed, "refused the-vendors-api-key with the-planted-value")
	}
	const want, members = "refused [secret] with [secret]", `,"secrets":{"TOKEN":"the-planted-value"}`
	id := agentEnvironment(t, m, members)
	m.Provider.On(meshtest.BeforeStart, quote)
	_, result := m.Finish(t, m.Start(t, id, prompt("say hi")))
	testkit.Equal(t, "a turn's error", result.Error, want)

	m.Provider.On(meshtest.BeforeCreate, quote)
	_, err := m.SendCreate(t, keyed(t, members))
	testkit.Equal(t, "a create's error", testkit.Refused(t, err, contract.ProviderFailed).Message, want)
}
