//go:build integration

package mesh

import (
	"fmt"
	"testing"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/meshtest"
	"github.com/agentmesh/agentmesh/internal/testutil/sandboxtest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/providers/local"
)

func TestTurnThatPassesALimitFailsAlone(t *testing.T) {
	t.Parallel()
	m := agentMesh(t)
	m.StartWorker(t, sandboxtest.Confined(t, local.Config{Dir: m.Dir, Processes: 100}))
	neighbour := m.NewEnvironment(t)
	waiting := m.Start(t, neighbour, prompt("until test -e done; do sleep 0.1; done"))

	for backend, verb := range map[string]string{"shell": "", "resume": "sh "} {
		input := contract.CreateInput{Backend: backend, Resources: contract.Resources{MemoryMB: 192, DiskMB: 4}}
		id := m.NewEnvironmentFor(t, contract.CreateRequest{Input: input})
		for _, hog := range []struct {
			script string
			reason contract.Reason
			limit  string
		}{
			{"{ head -c 256M /dev/zero; sleep 60; } | tail -n 1", contract.ReasonOutOfMemory, "192 MB of memory"},
			{"for i in $(seq 300); do sleep 60 & done; wait", contract.ReasonOutOfMemory, "100 processes"},
			{"head -c 6M /dev/zero > big; sleep 60", contract.ReasonDiskFull, "4 MB of disk"},
		} {
			_, result := m.Finish(t, m.Start(t, id, prompt(verb+hog.script)))
			testkit.Equal(t, backend+": "+hog.script, []any{result.Status, result.Reason}, []any{contract.TurnFailed, hog.reason})
			contains(t, result.Error, hog.limit)
		}
		_, result := m.Finish(t, m.Start(t, id, prompt(verb+"rm big")))
		testkit.Equal(t, backend+": the next turn", result.Status, contract.TurnCompleted)
	}

	m.Shell(t, neighbour, "touch done")
	log, result := m.Finish(t, waiting)
	testkit.Equal(t, "the neighbour's turn", []any{result.Status, len(log.Warnings())}, []any{contract.TurnCompleted, 0})
}

func TestResourcesFollowAnEnvironment(t *testing.T) {
	t.Parallel()
	m, ctx := agentMesh(t), testkit.Context(t)
	m.StartWorker(t, sandboxtest.Confined(t, local.Config{Dir: m.Dir, MemoryMB: 300}))
	limitsOf := func(id string) contract.Amounts {
		o, err := m.Observe(ctx, id)
		testkit.Must(t, err)
		testkit.Equal(t, "the state of the limits", o.Resources.Effective.State, contract.StateKnown)
		return *o.Resources.Effective.Value
	}
	testkit.Equal(t, "the defaults", limitsOf(m.NewEnvironment(t)), contract.Resources{MemoryMB: 300}.Amounts())
	listed, err := m.Providers(ctx)
	testkit.Must(t, err)
	testkit.Equal(t, "the enforcement", listed[0].Capabilities.Limits.Enforcement, contract.BySampling)

	asked := contract.Resources{CPU: 1, MemoryMB: 200, DiskMB: 50}
	id := m.NewEnvironmentFor(t, contract.CreateRequest{Input: contract.CreateInput{Resources: asked}})
	testkit.Equal(t, "after the create", limitsOf(id), asked.Amounts())
	_, err = m.Stop(ctx, id)
	testkit.Must(t, err)
	fork := m.NewFork(t, m.CheckpointAfter(t, id, "true"), "")
	testkit.Equal(t, "after a wake", limitsOf(id), asked.Amounts())
	testkit.Equal(t, "in a fork", limitsOf(fork), asked.Amounts())

	refuseResources(t, m)
	other := sandboxtest.Confined(t, local.Config{Dir: sandboxtest.Dir(t)})
	m.StartWorker(t, other)
	_, err = m.Move(ctx, contract.MoveRequest{EnvironmentID: id, MachineID: other.Host()})
	testkit.Must(t, err)
	testkit.Equal(t, "after a move", limitsOf(id), asked.Amounts())
}

func TestSamplingHoldsCPUToItsLimit(t *testing.T) {
	t.Parallel()
	m := meshtest.Start(t)
	input := m.ExactInput(t)
	input.Resources.CPU = 0.05
	// Time is the subject here. The shell spins for three seconds, and then prints the CPU time that it has had.
	const spin = "(sleep 3; : >/over) & until [ -e /over ]; do :; done; times"
	var user, system float64
	_, err := fmt.Sscanf(m.RunExact(t, meshtest.Script(m.NewExact(t, input), spin)).Stdout, "0m%fs 0m%fs", &user, &system)
	testkit.Must(t, err)
	if user+system > 1 {
		t.Errorf("a twentieth of a core gave %.2f s of CPU in three seconds", user+system)
	}
}

func refuseResources(t *testing.T, m *meshtest.Mesh) {
	for member, value := range map[string]string{"gpu": `"H100"`, "cpu": "100000", "memoryMb": "1000000000", "diskMb": "1000000000000"} {
		_, err := m.SendCreate(t, `{"input":{"resources":{"`+member+`":`+value+`}}}`)
		testkit.Equal(t, "the refused field", testkit.Refused(t, err, contract.Unsupported).Field, "input.resources."+member)
	}
}
