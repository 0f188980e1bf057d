//go:build e2e

package programs

import (
	"fmt"
	"strings"
	"testing"

	"github.com/agentmesh/agentmesh/internal/testutil/modeltest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/providers/local"
)

// It needs Node and Chromium.
func TestE2EAppBuilderWithARealAgent(t *testing.T) {
	t.Parallel()
	costing := func(tokens int64, step modeltest.Step) modeltest.Step {
		step.Usage = modeltest.Usage{Input: tokens}
		return step
	}
	m := consultingMesh{model: newPresetModel(t)}
	m.model.Script(
		costing(1000, modeltest.Use("write", `{"filePath":"index.html","content":"<h1>Fresh bread</h1>\n"}`)),
		costing(1000, modeltest.Say("Your bakery has a **page**.")),
		costing(3000, factsOf["opencode"].shell("echo '<p>Rye</p>' >>index.html")),
	)
	m.devMesh = startDev(t, append(presetFlags(t), "--egress-allow-private", strings.TrimPrefix(m.model.URL, "http://"))...)
	m.putSecret(t, "KEY", presetKey)

	url := strings.Replace(m.model.URL, "127.0.0.1", local.HostLoopback, 1) + "/v1"
	input := fmt.Sprintf(`{"egress":{"mode":"strict"},"providerOptions":{"backend":{"model":{"baseUrl":%q,"apiKeyEnv":"KEY"}}}}`, url)
	m.runNodeTests(t, "../web/example-agent.ts", "INPUT="+input)
	testkit.Contains(t, "the agent's instructions", m.lastRequest().System, "already serves this folder")
}
