//go:build integration

package mesh

import (
	"bytes"
	"encoding/json"
	"runtime"
	"testing"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/testutil/meshtest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

func TestObservationNeverGuesses(t *testing.T) {
	t.Parallel()
	m, ctx := agentMesh(t), testkit.Context(t)
	m.StartWorker(t, m.Provider)
	id := agentEnvironment(t, m, `,"secrets":{"TOKEN":"a-secret-value"}`)
	observe := func() contract.Observation {
		raw, err := meshtest.Send[json.RawMessage](t, m.User, events.EnvObserve, `{"environmentId":"`+id+`"}`, nil)
		testkit.Must(t, err)
		if bytes.Contains(raw, []byte("a-secret-value")) || bytes.Contains(raw, []byte(m.Dir)) {
			t.Errorf("the observation tells too much: %s", raw)
		}
		return decode[contract.Observation](t, raw)
	}
	fresh := observe()
	want := contract.Placement{Kind: contract.PlacementLocal, MachineID: m.Provider.Host()}
	testkit.Equal(t, "placement", *fresh.Placement.Verified.Value, want)
	testkit.Equal(t, "usage before a turn", fresh.ModelUsage, contract.Observed[contract.Usage]{State: contract.StateUnknown})
	testkit.Equal(t, "billing", fresh.ComputeBilling.State, contract.StateUnknown)

	m.Shell(t, id, "head -c 5242880 /dev/urandom > f")
	_, result := m.Finish(t, m.Start(t, id, prompt("say hello")))
	testkit.Eventually(t, "the turn's usage shows", func() bool { return observe().ModelUsage.Value != nil })
	used := observe()
	testkit.Equal(t, "usage", used.ModelUsage.Value, result.Usage)
	current := used.ResourceUse.Current
	if runtime.GOOS == "linux" &&
		(*current.Value.DiskMB < 5 || *current.Value.DiskMB > 6 || current.Provenance.Origin != contract.Measured) {
		t.Errorf("5 MiB of files were observed as %v", *current.Value.DiskMB)
	}

	if peak := used.ResourceUse.Peak.Value; peak != nil && (*peak.MemoryMB < *current.Value.MemoryMB || peak.DiskMB != nil) {
		t.Errorf("the peak is %+v, and only that of memory is measured", *peak)
	}

	_, err := m.Destroy(ctx, id)
	testkit.Must(t, err)
	ended := observe()
	testkit.Equal(t, "the status", ended.Lifecycle.Value.Status, contract.EnvironmentDestroyed)
	testkit.Equal(t, "use after the end", ended.ResourceUse.Current.Value, nil)
	testkit.Equal(t, "placement after the end", ended.Placement.Verified.State, contract.StateUnavailable)
}
