//go:build integration || e2e

package remote

import (
	"testing"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/standin"
	"github.com/agentmesh/agentmesh/internal/testutil/standin/vendors"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/providers/daytona"
)

func TestNoPortIsPublic(t *testing.T) {
	vendors.Each(t, withSpool, func(t *testing.T, name string) {
		w := start(t, vendors.Start(t, name, standin.Settle))
		w.NewFork(t, w.CheckpointAfter(t, w.NewEnvironment(t), "true"), "")
		_, err := w.SendCreate(t, `{"input":{"egress":{"mode":"blocked"}}}`)
		testkit.Must(t, err)
		var public []bool
		for _, sandbox := range w.Made() {
			public = append(public, sandbox.Network().PublicPorts)
		}
		testkit.Equal(t, "public ports of a sandbox, its fork and a blocked one", public, []bool{false, false, false})
	})
}

func TestDaytonaIsReadyOnlyOnceItsBlockHolds(t *testing.T) {
	t.Parallel()
	w := start(t, vendors.Start(t, daytona.Name, standin.Settle))
	w.Set(func(traps *standin.Traps) { traps.DelayBlock = true })
	reply, err := w.SendCreate(t, `{"wait":false,"input":{"egress":{"mode":"blocked"}}}`)
	testkit.Must(t, err)
	id := reply.Environment.ID
	testkit.Eventually(t, "several probes have run, or the environment is running", func() bool {
		return w.Commands.Load() >= 9 || w.status(t, id) == contract.EnvironmentRunning
	})
	testkit.Equal(t, "status before the block", w.status(t, id), contract.EnvironmentProvisioning)
	w.Set(func(traps *standin.Traps) { traps.DelayBlock = false })
	w.AwaitStatus(t, id, contract.EnvironmentRunning)
	testkit.Equal(t, "blocked", w.Made()[0].Network().Blocked, true)
}
