package contract

// Budget limits what is spent on models. A member that is left out sets no limit.
type Budget struct {
	// MaxModelCalls limits the requests that are sent to a model, whatever it answers. It is exact.
	MaxModelCalls int64 `json:"maxModelCalls,omitzero" is:"min=1"`
	// MaxTokens limits totalTokens. The calls that are in flight when it is reached can overshoot it.
	MaxTokens int64 `json:"maxTokens,omitzero" is:"min=1"`
	// MaxCostUSD limits the cost by the operator's prices. It can be overshot in the same way.
	MaxCostUSD float64 `json:"maxCostUsd,omitzero" is:"min=0.000001"`
}

// Charge is what counts against a budget. It includes an estimate for each reply whose usage is not known.
type Charge struct {
	ModelCalls int64   `json:"modelCalls"`
	Tokens     int64   `json:"tokens"`
	CostUSD    float64 `json:"costUsd"`
}

// Plus returns the sum of two charges.
func (c Charge) Plus(more Charge) Charge {
	return Charge{ModelCalls: c.ModelCalls + more.ModelCalls, Tokens: c.Tokens + more.Tokens, CostUSD: c.CostUSD + more.CostUSD}
}

// BudgetRequest is the data of env.budget.
type BudgetRequest struct {
	EnvironmentID string `json:"environmentId" is:"required,id"`
	// Budget, if given, replaces the environment's for the turns that are admitted from now on. An empty one sets no limit.
	Budget *Budget `json:"budget,omitzero"`
}

// BudgetReply answers env.budget.
type BudgetReply struct {
	Budget Budget `json:"budget"`
	// Spent is the charge of the turns that were admitted while the environment had a budget.
	Spent Charge `json:"spent"`
}
