package worker

import (
	"testing"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/natsx/workercall"
	"github.com/agentmesh/agentmesh/internal/store"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

func (f fixture) exec(env model.Environment, operationID, command string) (string, error) {
	request := contract.ExecRequest{EnvironmentID: env.ID, OperationID: operationID, Command: command}
	call := workercall.Call{Tenant: tenant, Op: events.EnvExec, StartBy: time.Now().Add(time.Hour), Data: jsonx.MustMarshal(request)}
	reply, err := newCallServer(f.worker).execute(testkit.Context(f.t), call)
	return string(reply), err
}

func TestExecWithAnOperationIDRunsAtMostOnce(t *testing.T) {
	f := newFixture(t, exactlyOne())
	env := f.running()

	f.provider.Fail("Exec", refused)
	_, err := f.exec(env, "a", "refused")
	testkit.Refused(t, err, contract.InvalidArgument)
	for range 2 {
		reply, err := f.exec(env, "a", "ran")
		testkit.Must(t, err)
		testkit.Contains(t, "the reply", reply, `"stdout":"ran"`)
	}
	_, err = f.exec(env, "a", "other")
	testkit.Refused(t, err, contract.IdempotencyConflict)
	testkit.Equal(t, "execs, with the refused one", f.provider.Calls("Exec"), 2)

	f.provider.Fail("Exec", lostReply)
	for range 2 {
		_, err = f.exec(env, "b", "may have run")
		testkit.Refused(t, err, contract.OutcomeUnknown)
	}
	testkit.Equal(t, "execs", f.provider.Calls("Exec"), 3)
	testkit.Equal(t, "the work after an unclear call", f.env(env.ID).Next(store.Now()).Work, model.WorkProbe)
}

func TestCallIsRefusedIfItsEnvironmentEndedAfterTheGate(t *testing.T) {
	f := newFixture(t, exactlyOne())
	env := f.running()
	f.destroy(env.ID)
	_, err := f.exec(env, "", "true")
	testkit.Refused(t, err, contract.Gone)
	testkit.Equal(t, "execs", f.provider.Calls("Exec"), 0)
}
