//go:build integration || e2e

package remote

import (
	"testing"

	"github.com/agentmesh/agentmesh/internal/testutil/standin"
	"github.com/agentmesh/agentmesh/internal/testutil/standin/vendors"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/providers/tangle"
)

func TestVendorsOwnAgentIsMasked(t *testing.T) {
	t.Parallel()
	w := start(t, vendors.Start(t, tangle.Name, standin.Settle))
	created, err := w.SendCreate(t, `{"input":{"secrets":{"TOKEN":"planted-secret"}}}`)
	testkit.Must(t, err)
	started, err := w.SendTurn(t, created.Environment.ID, `{"prompt":"echo $TOKEN; echo planted-; echo api-key",
		"providerOptions":{"backend":{"model":{"apiKey":"planted-api-key"}}}}`)
	testkit.Must(t, err)
	log, result := w.Finish(t, started.ControlRef.RunID)
	const want = "[secret]\n[secret]\n"
	testkit.Equal(t, "the log and the result", []string{log.Text(), result.Text}, []string{want, want})
}
