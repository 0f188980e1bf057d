//go:build integration

package mesh

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/agentmesh/agentmesh/client"
	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/sandbox/supervisor"
	"github.com/agentmesh/agentmesh/internal/store"
	"github.com/agentmesh/agentmesh/internal/testutil/meshtest"
	"github.com/agentmesh/agentmesh/internal/testutil/natstest"
	"github.com/agentmesh/agentmesh/internal/testutil/sandboxtest"
	"github.com/agentmesh/agentmesh/internal/testutil/storetest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

func mustStop(t *testing.T, m *meshtest.Mesh, id string) contract.Environment {
	t.Helper()
	env, err := m.Stop(testkit.Context(t), id)
	testkit.Must(t, err)
	testkit.Equal(t, "status after a stop", env.Status, contract.EnvironmentStopped)
	return env
}

// sandboxOf returns the directory of an environment's sandbox, which is under dir.
func sandboxOf(t *testing.T, db *store.Store, dir, id string) string {
	t.Helper()
	env := storetest.Environment(t, db, id).Value
	return filepath.Join(dir, "sandboxes", env.Provider+"-"+env.Instance.SandboxID)
}

func warnings(log meshtest.Transcript) (codes []string) {
	for _, event := range log {
		var warning contract.Warning
		if event.Type == contract.EventWarning && json.Unmarshal(event.Data, &warning) == nil {
			codes = append(codes, warning.Code)
		}
	}
	return codes
}

func TestStoppingAndWaking(t *testing.T) {
	t.Parallel()
	m := meshtest.Start(t)
	db := m.Store(t)

	t.Run("an idle environment stops, and its key wakes it with all that it had", func(t *testing.T) {
		t.Parallel()
		body := `{"idleMs":300,"input":{"idempotencyKey":"returning","env":{"COLOUR":"teal"},"secrets":{"TOKEN":"an inline secret"}}}`
		created, err := m.SendCreate(t, body)
		testkit.Must(t, err)
		id := created.Environment.ID
		testkit.Equal(t, "the expiry", created.Environment.ExpiresAt, time.Time{})
		m.Shell(t, id, "echo work >file; echo memory >~/file; sleep 1") // A call in flight outlasts the idle time.
		testkit.Equal(t, "reason", m.AwaitStatus(t, id, contract.EnvironmentStopped).Reason, contract.ReasonIdle)

		reader := withScopedToken(t, m, contract.CreateTokenRequest{EnvironmentID: id})
		for user, key := range map[*client.Client]string{m.Client: "returning", reader.OverHTTP(t): ""} {
			env, err := user.Environment(t.Context(), id)
			testkit.Must(t, err)
			testkit.Equal(t, "the key and the status that a reader gets", fmt.Sprint(env.IdempotencyKey, " ", env.Status), key+" stopped")
		}

		again, err := m.SendCreate(t, body)
		testkit.Must(t, err)
		testkit.Equal(t, "the replay", []any{again.Environment.ID, again.Environment.Status, again.Creation},
			[]any{id, contract.EnvironmentRunning, contract.Replayed})
		_, text := m.Ran(t, id, `cat file ~/file; echo $COLOUR ${#TOKEN} $TOKEN`)
		testkit.Contains(t, "what is there after the wake", text, "work\nmemory\nteal 16 ")
		testkit.Equal(t, "the secret is shown", strings.Contains(text, "inline"), false)
	})

	t.Run("fifty callers wake one sandbox, and reading wakes none", func(t *testing.T) {
		t.Parallel()
		ctx, id := testkit.Context(t), m.NewEnvironment(t)
		ref, _ := m.Ran(t, id, "echo kept >file")
		testkit.Equal(t, "a second stop", mustStop(t, m, id).Reason, mustStop(t, m, id).Reason)

		m.Finish(t, ref.RunID)
		changes, err := m.Diff(ctx, contract.DiffRequest{EnvironmentID: id, RunID: ref.RunID})
		testkit.Must(t, err)
		testkit.Equal(t, "the turn's changes", len(changes.Files), 1)
		terminals, err := meshtest.Send[contract.ListTerminalsReply](t, m.User, events.TerminalList, `{"environmentId":"`+id+`"}`, nil)
		testkit.Must(t, err)
		testkit.Equal(t, "terminals", len(terminals.Terminals), 0)
		testkit.Equal(t, "status after reading", storetest.Environment(t, db, id).Value.Status(), contract.EnvironmentStopped)

		contents, errs := race(50, func(int) ([]byte, error) { return m.ReadFile(ctx, id, "file") })
		testkit.Must(t, errors.Join(errs...))
		testkit.Equal(t, "the file", string(contents[49]), "kept\n")
		_, err = m.Destroy(ctx, id)
		testkit.Must(t, err)
		testkit.Equal(t, "statuses", strings.Join(m.Statuses(t, id, "destroyed"), " "),
			"pending provisioning running stopping stopped waking running destroying destroyed")
	})

	t.Run("an open turn refuses a stop, and is interrupted when its supervisor dies", func(t *testing.T) {
		t.Parallel()
		id := m.NewEnvironment(t)
		first := m.Start(t, id, contract.TurnInput{SessionID: "s", Prompt: "echo ran >>unsaved; echo begun; " + meshtest.Gate("never")})
		second := m.Start(t, id, contract.TurnInput{SessionID: "s", Prompt: "cat unsaved"})
		m.ReadUntil(t, first, "begun")
		_, err := meshtest.Send[contract.EnvironmentReply](t, m.User, events.EnvStop, `{"environmentId":"`+id+`"}`, nil)
		testkit.Refused(t, err, contract.FailedPrecondition)

		sandboxtest.Signal(t, sandboxOf(t, db, m.Dir, id), syscall.SIGKILL)
		_, result := m.Finish(t, first)
		testkit.Equal(t, "the open turn", result.Reason, contract.ReasonInterrupted)
		log, result := m.Finish(t, second)
		testkit.Equal(t, "what the queued turn found", result.Text, "ran\n")
		testkit.Equal(t, "its warnings", warnings(log), nil)
	})

	t.Run("a sandbox that is deleted comes back from the last turn's snapshot", func(t *testing.T) {
		t.Parallel()
		id := m.NewEnvironment(t)
		_, saved := m.Finish(t, m.Start(t, id, prompt("echo work >file; echo memory >~/file")))
		testkit.Must(t, supervisor.Sandbox(sandboxOf(t, db, m.Dir, id)).Remove(testkit.Context(t)))

		log, result := m.Finish(t, m.Start(t, id, prompt("cat file ~/file")))
		testkit.Equal(t, "the files", result.Text, "work\nmemory\n")
		testkit.Equal(t, "warnings", warnings(log), []string{contract.WarningWorkspaceRestored})
		testkit.Equal(t, "restored from", m.AwaitStatus(t, id, contract.EnvironmentRunning).RestoredFrom, saved.SnapshotID)
		log, _ = m.Finish(t, m.Start(t, id, prompt("true")))
		testkit.Equal(t, "the next turn's warnings", warnings(log), nil)
	})

	t.Run("without snapshots a deleted sandbox ends its environment", func(t *testing.T) {
		t.Parallel()
		id := m.NewThrowaway(t)
		_, result := m.Finish(t, m.Start(t, id, prompt("echo work >file")))
		testkit.Equal(t, "the turn's snapshot", result.SnapshotID, "")
		mustStop(t, m, id)
		testkit.Equal(t, "the file after a stop", m.Shell(t, id, "cat file"), "work\n")

		testkit.Must(t, supervisor.Sandbox(sandboxOf(t, db, m.Dir, id)).Remove(testkit.Context(t)))
		_, err := m.ReadFile(testkit.Context(t), id, "file")
		testkit.Refused(t, err, contract.Gone)
	})

	t.Run("a record from a backup takes up a sandbox that has woken since", func(t *testing.T) {
		t.Parallel()
		id := m.NewThrowaway(t)
		backup := storetest.Environment(t, db, id).Value
		for range 3 {
			mustStop(t, m, id)
			m.Shell(t, id, "echo since >file")
		}
		storetest.Change(t, db, id, func(env *model.Environment) error {
			*env = backup
			env.CreatedAt = env.CreatedAt.Add(-time.Hour) // Restoring a backup takes a while.
			return nil
		})
		_, result := m.Finish(t, m.Start(t, id, prompt("true")))
		testkit.Equal(t, "the turn that finds that out", result.Reason, contract.ReasonInterrupted)
		testkit.Equal(t, "the file", m.Shell(t, id, "cat file"), "since\n")
	})

	t.Run("a wake reads stored secrets again", func(t *testing.T) {
		t.Parallel()
		ctx := testkit.Context(t)
		put := func(name, value string) {
			_, err := meshtest.Send[contract.SecretReply](t, m.User, events.SecretPut, `{"name":"`+name+`","value":"`+value+`"}`, nil)
			testkit.Must(t, err)
		}
		put("ROTATED", "the first value")
		put("REVOKED", "a revoked value")
		secrets := contract.Secrets{Names: []string{"ROTATED", "REVOKED"}}
		id := m.NewEnvironmentFor(t, contract.CreateRequest{Input: contract.CreateInput{Secrets: secrets}})
		m.Shell(t, id, "echo $ROTATED >file")
		put("ROTATED", "the second value")
		testkit.Must(t, m.DeleteSecret(ctx, "REVOKED"))
		mustStop(t, m, id)
		testkit.Equal(t, "the variables", m.Shell(t, id, `echo "$ROTATED, ${REVOKED-unset}"`), "the second value, unset\n")
		_, text := m.Ran(t, id, "cat file; echo $ROTATED")
		testkit.Equal(t, "a value is shown", strings.Contains(text, "value"), false)
	})
}

func TestFailedWakeKeepsTheFilesAndTheLimitCountsOnlyWhatIsAwake(t *testing.T) {
	t.Parallel()
	m := limited(t, model.Limits{Environments: 1})
	ctx, first := testkit.Context(t), m.NewEnvironment(t)
	m.Shell(t, first, "echo kept >file")
	mustStop(t, m, first)
	second := m.NewEnvironment(t)
	_, err := meshtest.Send[contract.EnvironmentReply](t, m.User, events.EnvWake, `{"environmentId":"`+first+`"}`, nil)
	requireExhausted(t, err)
	mustStop(t, m, second)

	m.Provider.On(meshtest.BeforeWake, func(context.Context) error { return contract.Errorf(contract.ProviderFailed, "no wake today") })
	_, err = m.Wake(ctx, first)
	testkit.Contains(t, "the wake's error", testkit.Refused(t, err, contract.ProviderFailed).Message, "no wake today")
	_, result := m.Finish(t, m.Start(t, first, prompt("echo ran >>file")))
	testkit.Equal(t, "a turn that waited for a wake",
		[]any{result.Status, result.Reason}, []any{contract.TurnFailed, contract.ReasonStartFailed})

	m.Provider.On(meshtest.BeforeWake, nil)
	testkit.Equal(t, "the file", m.Shell(t, first, "cat file"), "kept\n")
}

func TestMaximumLifetimeBoundsATurnAndRenewsTheSandbox(t *testing.T) {
	t.Parallel()
	m := meshtest.New(t, natstest.Start(t, 1))
	m.CoordinatorConfig.MaxLifetime = 3 * time.Second
	m.StartAll(t)
	id := m.NewEnvironment(t)
	_, result := m.Finish(t, m.Start(t, id, prompt("echo kept >file; "+meshtest.Gate("never"))))
	testkit.Equal(t, "the turn's reason", result.Reason, contract.ReasonTimeout)
	testkit.Equal(t, "the stop's reason", m.AwaitStatus(t, id, contract.EnvironmentStopped).Reason, contract.ReasonMaxLifetime)
	testkit.Equal(t, "the file", m.Shell(t, id, "cat file"), "kept\n")
}
