package cli

import (
	"testing"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

func TestTheTableOfASummary(t *testing.T) {
	t.Parallel()
	spent := contract.UsageTotals{
		Turns: 2, ModelCalls: 5, IncompleteCalls: 1, InputTokens: 100, CacheCreationInputTokens: 20, CacheReadInputTokens: 3,
		OutputTokens: 7, Cost: 0.3,
	}
	total := spent
	total.AwakeSeconds = 90061.5
	summary := contract.UsageSummary{GroupBy: contract.ByModel, Total: total, Groups: []contract.UsageGroup{
		{UsageTotals: contract.UsageTotals{AwakeSeconds: total.AwakeSeconds}}, {Key: "m\x1b", UsageTotals: spent},
	}}
	testkit.Equal(t, "the table", summaryTable(summary), `MODEL    TURNS  CALLS  INPUT  CACHED  OUTPUT  COST     AWAKE
-        0      0      0      0       0       $0.0000  25:01:01
"m\x1b"  2      5      120    3       7       $0.3000  0:00:00
TOTAL    2      5      120    3       7       $0.3000  25:01:01
More was spent than this shows: the usage of 1 of the calls is incomplete.
`)
}
