package worker

import (
	"fmt"
	"testing"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/testutil/storetest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

func (f fixture) queued(env model.Environment) string {
	return storetest.Queued(f.t, f.db, env, "session").Value.Ref.RunID
}

// requireAnswersRefused checks that a turn's record had the loss while the turn was open, since an ended one takes no stop.
func (f fixture) requireAnswersRefused(runID string) {
	f.t.Helper()
	testkit.Equal(f.t, "the turn's stop", f.turn(runID).Stop, &model.Stop{Reason: contract.ReasonSandboxLost})
}

func TestTurnsOfASessionStartInOrderAndAreBoundWhenTheyDo(t *testing.T) {
	f := newFixture(t, exactlyOne())
	env := f.running()
	first, second := f.queued(env), f.queued(env)
	testkit.Must(t, f.turnJob(second))
	testkit.Equal(t, "the second before its time", fmt.Sprint(f.turn(second).Status(), f.turn(second).Binding),
		fmt.Sprint(contract.TurnQueued, model.Binding{}))

	for _, runID := range []string{first, first, second} {
		testkit.Must(t, f.turnJob(runID))
		testkit.Equal(t, "status", f.turn(runID).Status(), contract.TurnCompleted)
		testkit.Equal(t, "instance", f.turn(runID).Binding, model.Binding{Generation: 1, SandboxID: env.Instance.SandboxID})
	}
	testkit.Equal(t, "starts", f.provider.Calls("StartTurn"), 2)
}

func TestTurnThatLostItsStreamIsReattachedAndNotStartedAgain(t *testing.T) {
	f := newFixture(t, exactlyOne())
	runID := f.queued(f.running())
	f.provider.Fail("TurnOutput", neverSent)
	comesBack(t, f.turnJob(runID))
	testkit.Must(t, join(t, f.db, f.provider).turnJob(runID))
	turn := f.turn(runID)
	testkit.Equal(t, "status, epoch and starts",
		fmt.Sprint(turn.Status(), " ", turn.Lease.Epoch, f.provider.Calls("StartTurn")), "completed 2 1")
}

func TestRefusedStartSaysWhetherTheTurnMayHaveRun(t *testing.T) {
	f := newFixture(t, exactlyOne())
	env := f.running()
	runID := f.queued(env)
	f.provider.Fail("StartTurn", refused)
	testkit.Must(t, f.turnJob(runID))
	testkit.Equal(t, "the reason at the first try", f.turn(runID).Result.Reason, contract.ReasonStartFailed)

	runID = f.queued(env)
	f.provider.Fail("StartTurn", lostReply, refused)
	comesBack(t, f.turnJob(runID))
	testkit.Must(t, f.turnJob(runID))
	testkit.Equal(t, "the reason after a lost reply", f.turn(runID).Result.Reason, contract.ReasonInterrupted)
	f.requireAnswersRefused(runID)
}

func TestTurnInALostSandboxIsInterruptedAndEndsItsEnvironment(t *testing.T) {
	f := newFixture(t, exactlyOne())
	env := f.running()
	first, second := f.queued(env), f.queued(env)
	testkit.Must(t, f.provider.Destroy(t.Context(), env.Instance.SandboxID))
	testkit.Must(t, f.turnJob(first))
	testkit.Equal(t, "the reasons of the turns and the environment",
		[]contract.Reason{f.turn(first).Result.Reason, f.turn(second).Result.Reason, f.env(env.ID).Reason},
		[]contract.Reason{contract.ReasonInterrupted, contract.ReasonSandboxLost, contract.ReasonSandboxLost})
}

func TestTurnThatKeepsFailingIsGivenUpAndStoppedLater(t *testing.T) {
	f, ctx := newFixture(t, exactlyOne()), testkit.Context(t)
	env := f.running()
	runID := f.queued(env)
	_, err := f.db.Turns.Update(ctx, tenant, runID, func(turn *model.Turn) error {
		turn.Failures = longStreak()
		return nil
	})
	testkit.Must(t, err)
	f.provider.Fail("StartTurn", neverSent)
	f.provider.Fail("CancelTurn", neverSent)
	comesBack(t, f.turnJob(runID))
	testkit.Equal(t, "reason", f.turn(runID).Result.Reason, contract.ReasonAbandoned)
	testkit.Equal(t, "turns that may still run", f.env(env.ID).Outage.Unstopped, []string{runID})

	testkit.Must(t, f.environmentJob(env.ID))
	testkit.Equal(t, "status and cancels", fmt.Sprint(f.env(env.ID).Status(), " ", f.provider.Calls("CancelTurn")), "running 2")
}

func TestTurnWaitsForAReadyInstanceAndNeverMovesToAnother(t *testing.T) {
	f := newFixture(t, exactlyOne())
	id := f.pending()
	runID := f.queued(f.env(id))
	comesBack(t, f.turnJob(runID))
	testkit.Equal(t, "status without a sandbox", f.turn(runID).Status(), contract.TurnQueued)

	testkit.Must(t, f.environmentJob(id))
	f.provider.Fail("StartTurn", lostReply)
	comesBack(t, f.turnJob(runID))
	storetest.Change(t, f.db, id, func(env *model.Environment) error {
		env.Instance.Generation++
		return nil
	})
	testkit.Must(t, f.turnJob(runID))
	testkit.Equal(t, "reason and starts", fmt.Sprint(f.turn(runID).Result.Reason, " ", f.provider.Calls("StartTurn")), "interrupted 1")
	f.requireAnswersRefused(runID)
}
