//go:build integration

package bulk

import (
	"net/http"
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/natsx/natsconf"
	"github.com/agentmesh/agentmesh/internal/testutil/meshtest"
	"github.com/agentmesh/agentmesh/internal/testutil/natstest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

const keyedCreate = `{"input":{"idempotencyKey":"k"}}`

func TestFloodWithoutReplySubjectsIsRefusedAndDelaysNoOtherTenant(t *testing.T) {
	t.Parallel()
	m := meshtest.New(t, natstest.Start(t, 1))
	m.CoordinatorConfig.CreateWait *= 5 // No slot comes free during the test.
	m.StartCoordinator(t)
	replies, err := m.Conn.SubscribeSync(events.LifecycleSubject(m.Tenant, "reply"))
	testkit.Must(t, err)
	// There is no worker, so each create waits. They all have one key, which spares the store thousands of records.
	for range 4300 {
		testkit.Must(t, m.Conn.Publish(events.CommandSubject(m.Tenant, events.EnvCreate), []byte(keyedCreate)))
	}
	refusal, err := replies.NextMsgWithContext(testkit.Context(t))
	testkit.Must(t, err)
	if !strings.Contains(string(refusal.Data), "resource_exhausted") {
		t.Errorf("the first reply is %s", refusal.Data)
	}
	other := m.As(t, natstest.OtherTenant)
	for range 10 { // NATS gives each to either of the coordinator's two subscriptions.
		_, err := other.SendCreate(t, `{"input":{},"wait":false}`)
		testkit.Must(t, err)
	}
}

func TestFullStoreRefusesAndLosesNothing(t *testing.T) {
	t.Parallel()
	m := meshtest.New(t, natstest.Start(t, 1, func(c *natsconf.Config) { c.MaxStoreBytes = 160 << 20 })).StartAll(t)
	env := m.NewEnvironment(t)
	run := m.Start(t, env, contract.TurnInput{Prompt: "echo before; " + meshtest.Gate("go") + "; echo after"})
	m.ReadUntil(t, run, "before")

	ctx, js := testkit.Context(t), m.Cluster.JetStream(t)
	_, err := js.CreateStream(ctx, jetstream.StreamConfig{Name: "filler"})
	for block := make([]byte, 900<<10); err == nil; {
		_, err = js.Publish(ctx, "filler", block)
	}
	_, err = m.SendCreate(t, keyedCreate)
	refusal := testkit.Refused(t, err, contract.Unavailable)
	testkit.Equal(t, "it is retryable and names the disk", refusal.Retryable && strings.Contains(refusal.Message, "disk"), true)
	readiness := func(want int) func() bool {
		return func() bool {
			status, _ := m.HTTP(t, http.MethodGet, "/readyz", "")
			return status == want
		}
	}
	testkit.Eventually(t, "the bridge is not ready", readiness(http.StatusServiceUnavailable))
	m.Shell(t, env, "touch go")
	testkit.Equal(t, "what is stored can be read", m.ReadUntil(t, run, "before").Text(), "before\n")

	testkit.Must(t, js.DeleteStream(ctx, "filler"))
	_, result := m.Finish(t, run)
	testkit.Equal(t, "text", result.Text, "before\nafter\n")
	testkit.Eventually(t, "the bridge is ready", readiness(http.StatusOK))
	testkit.Eventually(t, "a create succeeds", func() bool {
		_, err := m.SendCreate(t, keyedCreate)
		return err == nil
	})
}
