package contract

import "time"

// Usage counts what a turn spent on models, as its agent reports it.
type Usage struct {
	InputTokens              int64   `json:"inputTokens"`
	OutputTokens             int64   `json:"outputTokens"`
	TotalTokens              int64   `json:"totalTokens,omitzero"`
	CacheReadInputTokens     int64   `json:"cacheReadInputTokens,omitzero"`
	CacheCreationInputTokens int64   `json:"cacheCreationInputTokens,omitzero"`
	ReasoningTokens          int64   `json:"reasoningTokens,omitzero"`
	Cost                     float64 `json:"cost,omitzero"`
}

// Since returns what was spent after an earlier total. No count is negative.
func (u Usage) Since(earlier Usage) Usage {
	return Usage{
		InputTokens:              max(0, u.InputTokens-earlier.InputTokens),
		OutputTokens:             max(0, u.OutputTokens-earlier.OutputTokens),
		TotalTokens:              max(0, u.TotalTokens-earlier.TotalTokens),
		CacheReadInputTokens:     max(0, u.CacheReadInputTokens-earlier.CacheReadInputTokens),
		CacheCreationInputTokens: max(0, u.CacheCreationInputTokens-earlier.CacheCreationInputTokens),
		ReasoningTokens:          max(0, u.ReasoningTokens-earlier.ReasoningTokens),
		Cost:                     max(0, u.Cost-earlier.Cost),
	}
}

// TurnUsage is what one turn spent, and who pays for it.
type TurnUsage struct {
	RunID         string     `json:"runId"`
	EnvironmentID string     `json:"environmentId"`
	BillingOwner  string     `json:"billingOwner,omitzero"`
	Backend       string     `json:"backend"`
	Model         string     `json:"model,omitzero"`
	Status        TurnStatus `json:"status"`
	EndedAt       time.Time  `json:"endedAt"`
	// Usage is absent if the backend reported none.
	Usage *Usage `json:"usage,omitzero"`
	// ModelCalls counts the turn's calls of models, if they went through the gateway.
	ModelCalls int64 `json:"modelCalls,omitzero"`
	// UsageIncomplete says that the turn spent more than its usage shows.
	UsageIncomplete bool `json:"usageIncomplete,omitzero"`
}

// ListUsageRequest is the data of usage.list. Every given filter must match.
type ListUsageRequest struct {
	BillingOwner  string `json:"billingOwner,omitzero" is:"id"`
	EnvironmentID string `json:"environmentId,omitzero" is:"id"`
	Limit         int    `json:"limit,omitzero" is:"min=1"`
	Cursor        string `json:"cursor,omitzero"`
}

// ListUsageReply is a page of the turns that have usage or a billing owner, in
// the order in which they ended. Only a missing NextCursor ends the list.
type ListUsageReply struct {
	Usage      []TurnUsage `json:"usage"`
	NextCursor string      `json:"nextCursor,omitzero"`
}

// Plus returns the sum of two totals.
func (u Usage) Plus(more Usage) Usage {
	return Usage{
		InputTokens:              u.InputTokens + more.InputTokens,
		OutputTokens:             u.OutputTokens + more.OutputTokens,
		TotalTokens:              u.TotalTokens + more.TotalTokens,
		CacheReadInputTokens:     u.CacheReadInputTokens + more.CacheReadInputTokens,
		CacheCreationInputTokens: u.CacheCreationInputTokens + more.CacheCreationInputTokens,
		ReasoningTokens:          u.ReasoningTokens + more.ReasoningTokens,
		Cost:                     u.Cost + more.Cost,
	}
}
