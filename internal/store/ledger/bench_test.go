package ledger

import (
	"fmt"
	"testing"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/testutil/natstest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

// BenchmarkSummary sums 200,000 turns of 20,000 environments. They lie in 400 days, or all in today.
// The last 4,000 have come since the rollup, as in half an hour of such a day.
func BenchmarkSummary(b *testing.B) {
	const turns, sinceRollup = 200_000, 4000
	for name, span := range map[string]period{"400 days": {today.AddDate(0, 0, -contract.UsageDays), today}, "today": {today, now}} {
		b.Run(name, func(b *testing.B) {
			f := open(b, natstest.NewAccount(b).JetStream(b))
			spent := model.Spent{Usage: contract.Usage{InputTokens: 12_000, OutputTokens: 800, TotalTokens: 12_800, Cost: 0.048}, Calls: 6}
			var entries []entry
			var env model.Environment
			for i := range turns {
				if i%10 == 0 {
					env = environment(model.NewEnvironmentID(tenant, ""), fmt.Sprint("owner-", i/10%50))
				}
				at, modelName := span.from.Add(span.to.Sub(span.from)/turns*time.Duration(i+1)), fmt.Sprint("model-", i%4)
				turn := turnAt(at, model.NewRunID(tenant, env.ID, ""), env, modelName)
				entries = append(entries, turnEntry(turn, map[string]model.Spent{modelName: spent}))
			}
			f.store(entries[:turns-sinceRollup]...)
			f.rollUp()
			f.store(entries[turns-sinceRollup:]...)
			info, err := f.stream.Info(b.Context())
			testkit.Must(b, err)
			for name, request := range map[string]contract.UsageSummaryRequest{
				"by day": {}, "by environment": {GroupBy: contract.ByEnvironment},
				"from within a day": {From: span.from.Add(time.Millisecond).Format(time.RFC3339Nano)},
			} {
				b.Run(name, func(b *testing.B) {
					for b.Loop() {
						testkit.Equal(b, "turns", fixture{f.Ledger, b, f.js}.page(request).Total.Turns, turns)
					}
					b.ReportMetric(float64(info.State.Bytes)/turns, "stored-B/turn")
				})
			}
		})
	}
}
