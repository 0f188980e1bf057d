package meshtest

import (
	"testing"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

// Ran runs a turn of the session "s" that must succeed, and returns its ref and its text.
func (u User) Ran(t testing.TB, environmentID, prompt string) (contract.ControlRef, string) {
	t.Helper()
	started, err := u.StartTurn(testkit.Context(t), environmentID, contract.TurnInput{SessionID: "s", Prompt: prompt})
	testkit.Must(t, err)
	_, result := u.Finish(t, started.ControlRef.RunID)
	if !result.Success {
		t.Fatalf("%s: %+v, %v", prompt, result, result.Error)
	}
	return started.ControlRef, result.Text
}

// CheckpointAfter runs a turn, and returns a checkpoint of its environment.
func (u User) CheckpointAfter(t testing.TB, environmentID, prompt string) contract.Checkpoint {
	t.Helper()
	source, _ := u.Ran(t, environmentID, prompt)
	reply, err := u.Checkpoint(testkit.Context(t), contract.CheckpointRequest{Source: source})
	testkit.Must(t, err)
	testkit.Equal(t, "the checkpoint's status", reply.Status, contract.BranchCreated)
	return *reply.Checkpoint
}

// NewFork returns the id of a new, running fork. The machine may be "".
func (u User) NewFork(t testing.TB, checkpoint contract.Checkpoint, machineID string) string {
	t.Helper()
	request := contract.ForkRequest{Checkpoint: checkpoint, Placement: contract.Placement{MachineID: machineID}}
	reply, err := u.Fork(testkit.Context(t), request)
	testkit.Must(t, err)
	testkit.Equal(t, "the fork's status", reply.Status, contract.BranchCreated)
	return reply.Environment.EnvironmentID
}

// Discard asks for a checkpoint's deletion.
func (u User) Discard(t testing.TB, checkpoint contract.Checkpoint) contract.CleanupReply {
	t.Helper()
	request := contract.CleanupRequest{TargetID: checkpoint.CheckpointID, Provider: checkpoint.Provider}
	reply, err := u.DeleteCheckpoint(testkit.Context(t), request)
	testkit.Must(t, err)
	return reply
}
