package natsio_test

import (
	"context"
	"testing"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/natsx/natsio"
	"github.com/agentmesh/agentmesh/internal/testutil/natstest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

func TestRequestGivenUpDuringAnOutageIsNeverSent(t *testing.T) {
	cluster := natstest.Start(t, 1)
	conn := cluster.Connect(t, natstest.Tenant, natsio.ReconnectOptions("test")...)
	restart := cluster.StopNode(t, 0)
	testkit.Eventually(t, "the client notices", conn.IsReconnecting)

	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	_, err := natsio.Request(ctx, conn, events.Command{Tenant: natstest.Tenant, Op: events.EnvDestroy, Source: "/test", Data: []byte("{}")})
	testkit.Refused(t, err, contract.Unavailable)
	restart()
	testkit.Eventually(t, "the client is back", conn.IsConnected)
	testkit.Equal(t, "messages sent", conn.Stats().OutMsgs, 0)
}
