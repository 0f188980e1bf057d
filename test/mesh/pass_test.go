package mesh

import (
	"slices"
	"testing"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/meshtest"
	"github.com/agentmesh/agentmesh/internal/testutil/natstest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

// TestOnePass takes an environment in a real sandbox from its create to its destroy, through every role.
func TestOnePass(t *testing.T) {
	t.Parallel()
	m, ctx := meshtest.New(t, natstest.Start(t, 1)), testkit.Context(t)
	m.StartCoordinator(t)
	stopWorker := m.StartWorker(t, m.Provider)
	m.HTTPURL, _ = m.StartBridge(t)

	// A key gives one sandbox, however often it is sent.
	created, err := m.SendCreate(t, keyed(t, ""))
	testkit.Must(t, err)
	id := created.Environment.ID
	replayed, err := m.SendCreate(t, keyed(t, ""))
	testkit.Must(t, err)
	testkit.Equal(t, "the replay's environment", replayed.Environment.ID, id)
	testkit.Equal(t, "sandboxes", m.Sandboxes(t), 1)

	// A turn runs once, though it is sent twice and its worker is replaced.
	script := "echo ran >> runs; echo one; " + meshtest.Gate("go") + "; echo two"
	testkit.Must(t, m.OverHTTP(t).WriteFile(ctx, id, "job.sh", []byte(script)))
	turn := contract.TurnInput{TurnID: "t", Prompt: "sh job.sh"}
	run := m.Start(t, id, turn)
	firstHalf := m.ReadUntil(t, run, "one")
	stopWorker()
	m.StartWorker(t, m.Provider)
	testkit.Equal(t, "the replay's run", m.Start(t, id, turn), run)
	m.Shell(t, id, "touch go")
	log, result := m.Finish(t, run)
	testkit.Equal(t, "result", saved(t, result),
		contract.Result{Status: contract.TurnCompleted, Success: true, Text: "one\ntwo\n", ExitCode: new(0)})
	testkit.Equal(t, "runs", m.Shell(t, id, "cat runs"), "ran\n")

	// A reader resumes on any transport, with no gap and no repeat.
	for transport, read := range m.Readers() {
		resumed := slices.Clone(firstHalf)
		resumed.Read(t, read, run, nil)
		testkit.Equal(t, "the log over "+transport, resumed, log)
	}

	fork := m.NewFork(t, m.CheckpointAfter(t, id, "echo kept > file"), "")
	testkit.Equal(t, "the fork's file", m.Shell(t, fork, "cat file"), "kept\n")

	for _, id := range []string{id, fork} {
		_, err := m.Destroy(ctx, id)
		testkit.Must(t, err)
	}
	testkit.Equal(t, "statuses", m.Statuses(t, id, "destroyed"), []string{"pending", "provisioning", "running", "destroying", "destroyed"})
	testkit.Equal(t, "sandboxes", m.Sandboxes(t), 0)
}
