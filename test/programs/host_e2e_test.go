//go:build e2e

package programs

import (
	"fmt"
	"testing"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/agents/preset"
	"github.com/agentmesh/agentmesh/internal/testutil/meshtest"
	"github.com/agentmesh/agentmesh/internal/testutil/modeltest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
	"github.com/agentmesh/agentmesh/providers/local"
)

// Agents look for settings in many places, and Landlock answers them with a refusal where namespaces would show nothing.
func TestE2EPresetsRunUnderLandlock(t *testing.T) {
	t.Parallel()
	testkit.Must(t, local.CheckHostConfinement())
	d := startDev(t, "--no-worker")
	d.startWorker(t, "adapter-worker", d.dir, append(presetFlags(t), "--provider", local.HostName)...)
	for _, agent := range preset.All() {
		t.Run(agent.Name, func(t *testing.T) {
			t.Parallel()
			facts, model := factsOf[agent.Name], newPresetModel(t)
			model.Script(facts.shell("git init -q . && git commit -q --allow-empty -m ran"), modeltest.Step{Text: []string{"Done."}})
			created, err := d.SendCreate(t, fmt.Sprintf(`{"provider":"host","input":{"idempotencyKey":%q,"backend":%[1]q}}`, agent.Name))
			testkit.Must(t, err)
			started, err := d.SendTurn(t, created.Environment.ID, fmt.Sprintf(`{"prompt":"Commit.","interactions":{"permission":true},
				"providerOptions":{"backend":{"model":{"baseUrl":%q,"apiKey":%q,"model":%q}}}}`,
				model.URL+facts.basePath, presetKey, facts.models[0]))
			testkit.Must(t, err)
			var log meshtest.Transcript
			for event, err := range d.Events(testkit.Context(t), started.ControlRef.RunID, "") {
				testkit.Must(t, err)
				log = append(log, event)
				if request, ok := event.Interaction(); ok {
					d.Grant(t, request, contract.GrantAllowOnce)
				}
			}
			if commits := d.Shell(t, created.Environment.ID, "git log --format=%s || true"); commits != "ran\n" {
				t.Errorf("the agent made the commits %q: %s", commits, jsonx.MustMarshal(log))
			}
		})
	}
}
