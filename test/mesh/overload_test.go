//go:build integration

package mesh

import (
	"context"
	"strings"
	"testing"

	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/testutil/meshtest"
	"github.com/agentmesh/agentmesh/internal/testutil/natstest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

func TestFloodWithoutReplySubjectsIsRefusedAndDelaysNoOtherTenant(t *testing.T) {
	t.Parallel()
	m := meshtest.New(t, natstest.Start(t, 1))
	m.CoordinatorConfig.CreateWait *= 5 // No slot comes free during the test.
	m.StartCoordinator(t)
	replies, err := m.Conn.SubscribeSync(events.LifecycleSubject(m.Tenant, "reply"))
	testkit.Must(t, err)
	// With no worker each waits. One key spares the store thousands of records.
	for range 4300 {
		testkit.Must(t, m.Conn.Publish(events.CommandSubject(m.Tenant, events.EnvCreate), []byte(keyed(t, ""))))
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

func TestSharedReadOfTenantsOutlivesTheCallerThatBeganIt(t *testing.T) {
	t.Parallel()
	store := meshtest.New(t, natstest.Start(t, 1)).Store(t)
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	for range 200 {
		_ = store.Tenants.Refresh(ended) // It begins a read, and leaves.
		testkit.Must(t, store.Tenants.Refresh(testkit.Context(t)))
	}
}
