package ledger

import (
	"maps"
	"math"
	"slices"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/model"
)

const (
	// maxCount is the largest integer that every JSON parser reads exactly. A count stays there instead of overflowing,
	// whatever an agent reports.
	maxCount       = 1<<53 - 1
	maxNanodollars = math.MaxInt64 / 2
)

// amount is [contract.UsageTotals] in integers, so that a sum is exact in any order.
type amount struct {
	Turns         int64 `json:"turns,omitzero"`
	Calls         int64 `json:"calls,omitzero"`
	Incomplete    int64 `json:"incomplete,omitzero"`
	Input         int64 `json:"in,omitzero"`
	Output        int64 `json:"out,omitzero"`
	Total         int64 `json:"total,omitzero"`
	CacheRead     int64 `json:"cacheRead,omitzero"`
	CacheCreation int64 `json:"cacheCreation,omitzero"`
	Reasoning     int64 `json:"reasoning,omitzero"`
	Nanodollars   int64 `json:"nanoUsd,omitzero"`
	AwakeMillis   int64 `json:"awakeMs,omitzero"`
}

func amountOf(spent model.Spent) amount {
	u := spent.Usage
	a := amount{
		Calls: count(spent.Calls), Incomplete: count(spent.Incomplete),
		Input: count(u.InputTokens), Output: count(u.OutputTokens), Total: count(u.TotalTokens), Reasoning: count(u.ReasoningTokens),
		CacheRead: count(u.CacheReadInputTokens), CacheCreation: count(u.CacheCreationInputTokens),
	}
	if u.Cost > 0 {
		a.Nanodollars = min(int64(min(math.Round(u.Cost*1e9), maxNanodollars)), maxNanodollars)
	}
	return a
}

func count(n int64) int64 { return min(max(n, 0), maxCount) }

func (a amount) plus(b amount) amount {
	return amount{
		Turns:         count(a.Turns + b.Turns),
		Calls:         count(a.Calls + b.Calls),
		Incomplete:    count(a.Incomplete + b.Incomplete),
		Input:         count(a.Input + b.Input),
		Output:        count(a.Output + b.Output),
		Total:         count(a.Total + b.Total),
		CacheRead:     count(a.CacheRead + b.CacheRead),
		CacheCreation: count(a.CacheCreation + b.CacheCreation),
		Reasoning:     count(a.Reasoning + b.Reasoning),
		Nanodollars:   min(a.Nanodollars+b.Nanodollars, maxNanodollars),
		AwakeMillis:   count(a.AwakeMillis + b.AwakeMillis),
	}
}

func (a amount) view() contract.UsageTotals {
	return contract.UsageTotals{
		Turns: a.Turns, ModelCalls: a.Calls, IncompleteCalls: a.Incomplete,
		InputTokens: a.Input, OutputTokens: a.Output, TotalTokens: a.Total, ReasoningTokens: a.Reasoning,
		CacheReadInputTokens: a.CacheRead, CacheCreationInputTokens: a.CacheCreation,
		Cost: float64(a.Nanodollars) / 1e9, AwakeSeconds: float64(a.AwakeMillis) / 1e3,
	}
}

// group is the amount of one day, model, environment or billing owner.
type group struct {
	Key string `json:"key"`
	amount
}

// sums holds an amount for each key of one grouping.
type sums map[string]amount

func (s sums) add(key string, more amount) { s[key] = s[key].plus(more) }

func (s sums) total() (total amount) {
	for _, a := range s {
		total = total.plus(a)
	}
	return total
}

// sorted returns the groups in the order of their keys.
func (s sums) sorted() []group {
	groups := make([]group, 0, len(s))
	for _, key := range slices.Sorted(maps.Keys(s)) {
		groups = append(groups, group{key, s[key]})
	}
	return groups
}
