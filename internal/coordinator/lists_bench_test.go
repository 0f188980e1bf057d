package coordinator

import (
	"errors"
	"fmt"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/store"
	"github.com/agentmesh/agentmesh/internal/testutil/memory"
	"github.com/agentmesh/agentmesh/internal/testutil/storetest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

// BenchmarkLists reads first pages. The turns that it lists lie behind 100,000 later ones, which have only their entries.
func BenchmarkLists(b *testing.B) {
	f := openFixture(b)
	chat, jobs := f.running(), f.running()
	for i := range 500 {
		f.finish(f.listed(chat, "chat"), contract.SessionUpdatedEvent("chat", "A title"))
		f.finish(f.listed(jobs, fmt.Sprint(i)), contract.SessionUpdatedEvent("job", "A title"))
		if i%10 == 0 {
			f.end(f.listed(chat, "other"), contract.Result{Status: contract.TurnFailed})
		}
	}
	var writes errgroup.Group
	writes.SetLimit(64)
	for i := range 100_000 {
		writes.Go(func() error {
			env := model.Environment{Tenant: tenant, ID: model.NewEnvironmentID(tenant, "")}
			if i >= 98_000 {
				env = storetest.Pending(b, f.db, memory.Name).Value
			}
			turn := model.Turn{Tenant: tenant, Ref: contract.ControlRef{EnvironmentID: env.ID, RunID: model.NewRunID(tenant, env.ID, "")}}
			return errors.Join(f.db.Index.Add(b.Context(), store.EnvironmentEntry(env)), f.db.Index.Add(b.Context(), store.TurnEntry(turn)))
		})
	}
	testkit.Must(b, writes.Wait())

	for _, c := range []struct{ name, op, data string }{
		{"session", events.TurnList, `{"newestFirst":true,"limit":30,"sessionId":"chat","environmentId":"` + chat.ID + `"}`},
		{"oldest of 500 sessions", events.TurnList, `{"newestFirst":true,"sessionId":"0","environmentId":"` + jobs.ID + `"}`},
		{"failed", events.TurnList, `{"newestFirst":true,"limit":30,"status":"failed"}`},
		{"environments", events.EnvList, `{"newestFirst":true,"limit":30}`},
		{"search without a match", events.EnvList, `{"newestFirst":true,"search":"no such name"}`},
		{"100 of 500 sessions", events.SessionList, `{"environmentId":"` + jobs.ID + `"}`},
		{"500 sessions", events.SessionList, `{"limit":500,"environmentId":"` + jobs.ID + `"}`},
	} {
		b.Run(c.name, func(b *testing.B) {
			f.t = b
			for b.Loop() {
				must[struct{}](f, c.op, "%s", c.data)
			}
		})
	}
}
