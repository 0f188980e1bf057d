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

// BenchmarkSummary sums 200,000 turns of 20,000 environments. They lie in 400 days that are rolled up, or all in today.
func BenchmarkSummary(b *testing.B) {
	const turns = 200_000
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
				at, modelName := span.from.Add(span.to.Sub(span.from)/turns*time.Duration(i)), fmt.Sprint("model-", i%4)
				turn := turnAt(at, model.NewRunID(tenant, env.ID, ""), env, modelName)
				entries = append(entries, turnEntry(turn, map[string]model.Spent{modelName: spent}))
			}
			f.store(entries...)
			testkit.Must(b, f.RollUp(b.Context(), tenant, span.from, today))
			info, err := f.stream.Info(b.Context())
			testkit.Must(b, err)
			for _, by := range []contract.UsageGrouping{contract.ByDay, contract.ByEnvironment} {
				b.Run(string(by), func(b *testing.B) {
					for b.Loop() {
						testkit.Equal(b, "turns", fixture{f.Ledger, b, f.js}.page(contract.UsageSummaryRequest{GroupBy: by}, noneAwake).Total.Turns, turns)
					}
					b.ReportMetric(float64(info.State.Bytes)/turns, "stored-B/turn")
				})
			}
		})
	}
}
