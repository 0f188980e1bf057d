//go:build integration

package mesh

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"testing"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/testutil/meshtest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

// failedCreate returns the id of an environment that has failed under the test's key.
func failedCreate(t *testing.T, m *meshtest.Mesh) string {
	t.Helper()
	m.Provider.On(meshtest.BeforeProbe, func(context.Context) error {
		return contract.Errorf(contract.ProviderFailed, "no such repository")
	})
	defer m.Provider.On(meshtest.BeforeProbe, nil)
	_, err := m.SendCreate(t, keyed(t, `,"name":"mistyped"`))
	return testkit.Refused(t, err, contract.ProviderFailed).Details.EnvironmentID
}

func TestRetryKeepsTheKeyAndTheSettings(t *testing.T) {
	t.Parallel()
	m, ctx := meshtest.Start(t), testkit.Context(t)
	_, err := meshtest.Send[contract.StoredProfile](t, m.User, events.ProfilePut, `{"name":"stored","profile":{"name":"own"}}`, nil)
	testkit.Must(t, err)
	m.Provider.On(meshtest.BeforeProbe, func(context.Context) error { return contract.Errorf(contract.ProviderFailed, "not yet") })
	_, err = m.Create(ctx, contract.CreateRequest{Idle: 600_000, Snapshots: new(false), Input: contract.CreateInput{
		IdempotencyKey: "key", Profile: contract.ProfileRef{Name: "stored"},
		Env: map[string]string{"A": "plain"}, Secrets: contract.Secrets{Values: map[string]string{"B": "sealed"}},
	}})
	id := testkit.Refused(t, err, contract.ProviderFailed).Details.EnvironmentID
	m.Provider.On(meshtest.BeforeProbe, nil)

	_, errs := race(4, func(int) (contract.Environment, error) { return m.Retry(ctx, id) })
	testkit.Must(t, errors.Join(errs...))
	env, err := m.AwaitRunning(ctx, id)
	testkit.Must(t, err)
	testkit.Equal(t, "key and idle time", fmt.Sprint(env.IdempotencyKey, " ", int64(env.Idle)), "key 600000")
	testkit.Equal(t, "the variables", m.Shell(t, id, "echo $A $B"), "plain sealed\n")
	testkit.Equal(t, "sandboxes", m.Sandboxes(t), 1)

	_, err = m.Stop(ctx, id)
	testkit.Must(t, err)
	settings, err := m.Settings(ctx, id)
	testkit.Must(t, err)
	testkit.Equal(t, "the settings", settings,
		contract.EnvironmentSettings{Variables: []string{"A"}, Secrets: []string{"B"}, Profile: "stored"})
	env, err = m.Retry(ctx, id)
	testkit.Must(t, err)
	testkit.Equal(t, "the status after both calls", env.Status, contract.EnvironmentStopped)

	token, err := m.CreateToken(ctx, contract.CreateTokenRequest{EnvironmentID: id, Access: contract.AccessControl})
	testkit.Must(t, err)
	holder := m.User
	holder.Token = token.Token
	for _, op := range []string{events.EnvSettings, events.EnvRetry} {
		status, _ := holder.HTTP(t, http.MethodPost, "/v1/"+op, `{"environmentId":"`+id+`"}`)
		testkit.Equal(t, op+" with a scoped token", status, http.StatusForbidden)
	}

	settings, err = m.Settings(ctx, m.NewEnvironment(t))
	testkit.Must(t, err)
	testkit.Equal(t, "snapshots by default", settings.Snapshots, true)
}

func TestFailureFreesItsKey(t *testing.T) {
	t.Parallel()
	m := meshtest.Start(t)
	m.StartCoordinator(t)

	t.Run("for one of many other inputs, under a new id", func(t *testing.T) {
		ctx, old := testkit.Context(t), failedCreate(t, m)
		token, err := m.CreateToken(ctx, contract.CreateTokenRequest{EnvironmentID: old, Access: contract.AccessControl})
		testkit.Must(t, err)
		replies, errs := race(8, func(i int) (contract.CreateReply, error) {
			return m.SendCreate(t, keyed(t, fmt.Sprintf(`,"name":"%d"`, i)))
		})
		var winners []string
		for i, err := range errs {
			if err == nil {
				winners = append(winners, replies[i].Environment.ID)
			} else {
				testkit.Refused(t, err, contract.IdempotencyConflict)
			}
		}
		if len(winners) != 1 || winners[0] == old {
			t.Fatalf("after %s the winners are %v", old, winners)
		}
		testkit.Equal(t, "sandboxes", m.Sandboxes(t), 1)
		testkit.Equal(t, "the old id's events", m.Statuses(t, old, "failed"), []string{"pending", "provisioning", "failed"})
		testkit.Equal(t, "the new id's events", m.Statuses(t, winners[0], "running"), []string{"pending", "provisioning", "running"})

		_, err = m.Destroy(ctx, old)
		testkit.Refused(t, err, contract.NotFound)
		holder := m.User
		holder.Token = token.Token
		status, _ := holder.HTTP(t, http.MethodPost, "/v1/env.get", `{"environmentId":"`+winners[0]+`"}`)
		testkit.Equal(t, "the old id's token", status, http.StatusForbidden)
		_, err = m.SendCreate(t, keyed(t, `,"name":"mistyped"`))
		testkit.Refused(t, err, contract.IdempotencyConflict)
	})

	t.Run("after a destroy, but not for a late retry", func(t *testing.T) {
		_, err := m.Destroy(testkit.Context(t), failedCreate(t, m))
		testkit.Must(t, err)
		_, err = m.SendCreate(t, keyed(t, `,"name":"mistyped"`))
		testkit.Refused(t, err, contract.Gone)
		_, err = m.SendCreate(t, keyed(t, `,"name":"right"`))
		testkit.Must(t, err)
	})

	t.Run("unless the other input is refused", func(t *testing.T) {
		old := failedCreate(t, m)
		_, err := m.SendCreate(t, keyed(t, `,"secrets":["MISSING"]`))
		testkit.Refused(t, err, contract.FailedPrecondition)
		m.AwaitStatus(t, old, contract.EnvironmentFailed)
	})

	t.Run("of a checkpoint", func(t *testing.T) {
		ctx := testkit.Context(t)
		source, _ := m.Ran(t, m.NewEnvironment(t), "true")
		m.Provider.On(meshtest.BeforeScan, func(context.Context) error { return contract.Errorf(contract.TooLarge, "too large") })
		_, err := m.Checkpoint(ctx, contract.CheckpointRequest{Source: source, IdempotencyKey: "k"})
		testkit.Refused(t, err, contract.TooLarge)
		m.Provider.On(meshtest.BeforeScan, nil)
		later, _ := m.Ran(t, source.EnvironmentID, "true")
		reply, err := m.Checkpoint(ctx, contract.CheckpointRequest{Source: later, IdempotencyKey: "k"})
		testkit.Must(t, err)
		testkit.Equal(t, "status", reply.Status, contract.BranchCreated)
	})
}

func TestVariableThatAShellWouldDropIsRefused(t *testing.T) {
	t.Parallel()
	m := meshtest.Start(t)
	for members, field := range map[string]string{
		`,"env":{"MY-VAR":"x"}`: "input.env", `,"env":{"1ST":"x"}`: "input.env", `,"env":{"É":"x"}`: "input.env",
		`,"secrets":{"a.b":"x"}`: "input.secrets", `,"secrets":["my-token"]`: "input.secrets",
	} {
		_, err := m.SendCreate(t, keyed(t, members))
		testkit.Equal(t, members, testkit.Refused(t, err, contract.InvalidArgument).Field, field)
	}
	created, err := m.SendCreate(t, keyed(t, `,"env":{"_my_Var1":"x"}`))
	testkit.Must(t, err)
	testkit.Equal(t, "the variable", m.Shell(t, created.Environment.ID, "printenv _my_Var1"), "x\n")
	_, err = m.Exec(testkit.Context(t), contract.ExecRequest{
		EnvironmentID: created.Environment.ID, Command: "true", Env: map[string]string{"MY-VAR": "x"},
	})
	testkit.Equal(t, "an exec's", testkit.Refused(t, err, contract.InvalidArgument).Field, "env")
}
