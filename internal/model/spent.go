package model

import "github.com/agentmesh/agentmesh/contract"

// Spent is what a turn spent on one model.
type Spent struct {
	Usage contract.Usage `json:"usage,omitzero"`
	// Calls is the number of requests that were sent to the model.
	Calls int64 `json:"calls,omitzero"`
	// Incomplete is the number of those calls whose usage is missing from Usage, in whole or in part.
	Incomplete int64 `json:"incomplete,omitzero"`
}

// Plus returns the sum of two amounts.
func (s Spent) Plus(more Spent) Spent {
	return Spent{Usage: s.Usage.Plus(more.Usage), Calls: s.Calls + more.Calls, Incomplete: s.Incomplete + more.Incomplete}
}
