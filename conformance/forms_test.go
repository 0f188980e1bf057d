//go:build integration || e2e

package conformance_test

import (
	"context"
	"strings"
	"testing"

	"github.com/agentmesh/agentmesh/client"
	"github.com/agentmesh/agentmesh/conformance"
	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/agenttest"
	"github.com/agentmesh/agentmesh/internal/testutil/meshtest"
	"github.com/agentmesh/agentmesh/internal/testutil/natstest"
	"github.com/agentmesh/agentmesh/internal/testutil/sandboxtest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

// lenient checks the names of an answer's fields, but takes values of any type.
type lenient struct{ *client.Client }

func (l lenient) Respond(ctx context.Context, request contract.RespondRequest) (contract.RespondReply, error) {
	reply, err := l.Client.Respond(ctx, request)
	if reply.Status == contract.RespondInvalid && strings.Contains(reply.Message, "must be") {
		reply.Status = contract.RespondAccepted
	}
	return reply, err
}

func TestUncheckedFormsAreCaught(t *testing.T) {
	t.Parallel()
	m := meshtest.New(t, natstest.Start(t, 1))
	sandboxtest.InstallSelf(t, m.Dir, agenttest.Name)
	m.WorkerConfig.Agents = []string{asking.Backend + "=" + asking.Command}
	m.StartAll(t)
	report, err := conformance.Check(t.Context(), conformance.Target{
		Options:  conformance.Options{Only: []string{"interaction-response"}, Asking: asking, Timeout: testkit.Timeout},
		Provider: m.Provider.Describe().Name, Mesh: lenient{m.Client},
	}, func(conformance.Outcome) {})
	testkit.Must(t, err)
	testkit.Contains(t, "the reason", report.Outcomes[0].Reason,
		`"an object in a question" is accepted`, `"an object in a plan" is accepted`)
}
