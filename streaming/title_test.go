package streaming_test

import (
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/natstest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/streaming"
)

func TestTitleIsFoundInALogOfEitherRelease(t *testing.T) {
	t.Parallel()
	f, ctx := open(t, natstest.Start(t, 1)), testkit.Context(t)
	expect := func(run streaming.Run, want string) {
		t.Helper()
		title, found, err := f.Title(ctx, run)
		testkit.Must(t, err)
		if title != want || found != (want != "") {
			t.Errorf("got %q and %v, want %q", title, found, want)
		}
	}
	// The first release's messages do not say where the title is.
	old, empty := newRun(), newRun()
	msg := nats.NewMsg("agentmesh.log.0.dev." + old.ID)
	msg.Header = nats.Header{"Agentmesh-Format": {"1"}, "Agentmesh-Epoch": {"1"}, "Agentmesh-Last": {"3"}, "Agentmesh-Bytes": {"1"}}
	msg.Data = []byte(`{"data":{"events":[{"type":"session.updated","data":{"title":"older"}},` +
		`{"type":"session.updated","data":{"title":"old"}},{"type":"raw","data":{"title":"session.updated"}}]}}`)
	_, err := f.js.PublishMsg(ctx, msg)
	testkit.Must(t, err)
	expect(old, "old")
	expect(empty, "")
	testkit.Must(t, f.writer(t, old, streaming.WriterConfig{Epoch: 2}).Finish(ctx, completed))
	expect(old, "old")

	run := newRun()
	writer := f.writer(t, run, streaming.WriterConfig{Epoch: 1})
	testkit.Must(t, writer.Append(ctx, "", contract.SessionUpdatedEvent("s", "new"), contract.StderrEvent("more")))
	testkit.Eventually(t, "the title is stored", func() bool {
		_, found, _ := f.Title(ctx, run)
		return found
	})
	testkit.Must(t, f.writer(t, run, streaming.WriterConfig{Epoch: 2}).Finish(ctx, completed))
	expect(run, "new")
}
