package coordinator

import (
	"testing"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

func TestCallsSayWhenTheyLackOnlyAWorker(t *testing.T) {
	t.Parallel()
	f := openFixture(t, func(c *Config) { c.CreateWait = time.Millisecond })
	id := f.running().ID
	_, read := send[any](f, events.EnvRead, `{"environmentId":%q,"path":"a"}`, id)
	_, create := send[any](f, events.EnvCreate, `{"input":{}}`)
	for code, err := range map[contract.Code]error{contract.Unavailable: read, contract.DeadlineExceeded: create} {
		refusal := testkit.Refused(t, err, code)
		testkit.Equal(t, "the reason", refusal.Details.Reason, contract.ReasonNoWorker)
		testkit.Equal(t, "retryable", refusal.Retryable, true)
		testkit.Contains(t, "the message", refusal.Message, "no worker", "start one")
	}
	attach := must[contract.TerminalReply](f, events.TerminalAttach, `{"environmentId":%q}`, id)
	testkit.Equal(t, "an attach", string(attach.Status)+" "+attach.Reason, "unknown no_worker")
}
