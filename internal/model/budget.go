package model

import (
	"fmt"
	"slices"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/kv"
)

// Terms say how the calls of one turn are counted and limited. They are fixed when the turn is admitted.
type Terms struct {
	Tenant        string `json:"tenant"`
	EnvironmentID string `json:"environmentId"`
	RunID         string `json:"runId"`
	// Vendor is the provider of the turn's model, if it has one. Model is the name for a call that does not give its own.
	Vendor string `json:"vendor,omitzero"`
	Model  string `json:"model,omitzero"`
	// Prices names the operator's list, if there is one.
	Prices string `json:"prices,omitzero"`

	Budget            contract.Budget `json:"budget,omitzero"`
	EnvironmentBudget contract.Budget `json:"environmentBudget,omitzero"`
	TenantBudget      contract.Budget `json:"tenantBudget,omitzero"`
	// Month is that of the admission, as in 2027-01. The whole turn counts against the tenant's budget for it.
	Month string `json:"month,omitzero"`
}

// Limit returns the first of the turn's budgets that is set, as a request names it, or "" if it has none.
func (t Terms) Limit(isSet func(contract.Budget) bool) string {
	switch {
	case isSet(t.Budget):
		return "budget"
	case isSet(t.EnvironmentBudget):
		return "the environment's budget"
	case isSet(t.TenantBudget):
		return "the tenant's monthly budget"
	default:
		return ""
	}
}

// These are the questions for [Terms.Limit].

// LimitsAnything reports whether a budget has any limit.
func LimitsAnything(b contract.Budget) bool { return b != contract.Budget{} }

// LimitsCost reports whether a budget needs prices.
func LimitsCost(b contract.Budget) bool { return b.MaxCostUSD > 0 }

func limitsUsage(b contract.Budget) bool { return b.MaxTokens > 0 || LimitsCost(b) }

// Budgeted reports whether each call must be reserved before it is sent.
func (t Terms) Budgeted() bool { return t.Limit(LimitsAnything) != "" }

// SharedBudget is a budget that a turn has in common with others.
type SharedBudget struct {
	// Account names the [Account] that all those turns are charged to.
	Account string
	budget  contract.Budget
	// name and remedy are for the message of a turn that finds it spent.
	name, remedy string
}

// Shared returns the budgets of the turn's environment and of its tenant, if they have any.
func (t Terms) Shared() []SharedBudget {
	all := []SharedBudget{
		{t.EnvironmentID, t.EnvironmentBudget, "the environment's budget", "raise it with env.budget"},
		{t.Month, t.TenantBudget, "the tenant's budget for " + t.Month, "an operator can raise it with: agentmesh tenant limit"},
	}
	return slices.DeleteFunc(all, func(shared SharedBudget) bool { return !LimitsAnything(shared.budget) })
}

// exhaustion says why a budget leaves no room for a further call, or returns "".
func (s SharedBudget) exhaustion(charged contract.Charge) string {
	var limit string
	switch b := s.budget; {
	case b.MaxModelCalls > 0 && charged.ModelCalls >= b.MaxModelCalls:
		limit = fmt.Sprint("maxModelCalls is ", b.MaxModelCalls)
	case b.MaxTokens > 0 && charged.Tokens >= b.MaxTokens:
		limit = fmt.Sprintf("maxTokens is %d, and %d are used", b.MaxTokens, charged.Tokens)
	case b.MaxCostUSD > 0 && RoundCost(charged.CostUSD) >= b.MaxCostUSD:
		limit = fmt.Sprintf("maxCostUsd is %v, and %.6f is used", b.MaxCostUSD, charged.CostUSD)
	default:
		return ""
	}
	return fmt.Sprintf("%s is spent: %s; %s", s.name, limit, s.remedy)
}

// Account is the record of a shared budget: what the turns of an environment, or of a tenant's month, have been charged.
//
// It holds a copy of each open turn's charge instead of a sum, so every change is safe to repeat. A change must be given the
// turn's tally as it was after the account was read. A change that comes late then either loses its race, or sees that it is late.
type Account struct {
	// Settled is the charge of the turns that have ended.
	Settled contract.Charge `json:"settled,omitzero"`
	// Open is by run id.
	Open map[string]Share `json:"open,omitzero"`
}

// Share is the part of an account that belongs to one open turn.
type Share struct {
	Charged contract.Charge `json:"charged,omitzero"`
	// Reserved are the ids of the calls that the account has let out, and that Charged does not have yet.
	Reserved []string `json:"reserved,omitzero"`
}

// Total returns the charge of all turns, with the calls that are in flight.
func (a Account) Total() contract.Charge {
	total := a.Settled
	for _, share := range a.Open {
		total = total.Plus(share.Charged)
		total.ModelCalls += int64(len(share.Reserved))
	}
	total.CostUSD = RoundCost(total.CostUSD)
	return total
}

// Copy brings a turn's share up to date. If the turn's tally is closed, it settles the share.
func (a *Account) Copy(tally Tally) error {
	share, open := a.Open[tally.RunID]
	if !open {
		return kv.ErrUnchanged
	}
	if tally.Closed {
		a.Settled = a.Settled.Plus(tally.Charged)
		delete(a.Open, tally.RunID)
		return nil
	}
	ended := func(callID string) bool { return !tally.mayGo(callID) }
	a.Open[tally.RunID] = Share{Charged: tally.Charged, Reserved: slices.DeleteFunc(share.Reserved, ended)}
	return nil
}

// Reserve makes room for a call that its turn's own budget allows. If there is none, it returns why.
func (a *Account) Reserve(budget SharedBudget, tally Tally, callID string) (refusal string) {
	_ = a.Copy(tally) // A turn that has no share gets one below.
	share := a.Open[tally.RunID]
	if !tally.mayGo(callID) || slices.Contains(share.Reserved, callID) {
		return ""
	}
	if refusal := budget.exhaustion(a.Total()); refusal != "" {
		return refusal
	}
	if a.Open == nil {
		a.Open = map[string]Share{}
	}
	a.Open[tally.RunID] = Share{Charged: tally.Charged, Reserved: append(share.Reserved, callID)}
	return ""
}
