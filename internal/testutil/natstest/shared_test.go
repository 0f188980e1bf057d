package natstest_test

import (
	"fmt"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/agentmesh/agentmesh/internal/testutil/natstest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

func TestMain(m *testing.M) { natstest.Main(m) }

func TestAccountsShareNoStreamOrSubject(t *testing.T) {
	for i := range 8 {
		t.Run(fmt.Sprint(i), func(t *testing.T) {
			t.Parallel()
			ctx, account := testkit.Context(t), natstest.NewAccount(t)
			stream, err := account.JetStream(t).CreateStream(ctx, jetstream.StreamConfig{Name: "S", Subjects: []string{"s"}})
			testkit.Must(t, err)
			ack, err := account.JetStream(t).Publish(ctx, "s", []byte(t.Name()))
			testkit.Must(t, err)
			testkit.Equal(t, "the sequence number", ack.Sequence, 1)
			last, err := stream.GetLastMsgForSubject(ctx, "s")
			testkit.Must(t, err)
			testkit.Equal(t, "the last message", string(last.Data), t.Name())
		})
	}
}
