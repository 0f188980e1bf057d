package model_test

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
	"github.com/agentmesh/agentmesh/providers"
)

var (
	prices    = model.Prices{"anthropic/big": {Input: 3, Output: 15, CacheRead: new(0.3)}, "small": {Input: 1, Output: 2}}
	someUsage = contract.Usage{
		InputTokens: 1000, CacheReadInputTokens: 10_000, CacheCreationInputTokens: 500, OutputTokens: 100, TotalTokens: 11_600,
	}
	answered = providers.CallEnd{Sent: true, Status: 200, Usage: someUsage}
)

func tallyWith(budget contract.Budget) *model.Tally {
	return &model.Tally{Terms: model.Terms{RunID: "run", Vendor: "anthropic", Model: "anthropic/big", Budget: budget}}
}

// makeCall takes a call through a tally, and returns its refusal.
func makeCall(tally *model.Tally, call providers.Call, end providers.CallEnd) string {
	call.ID = "id"
	tally.Record(call, prices)
	refusal := tally.Verdict(call.ID)
	if call.End = &end; refusal != "" {
		call.End = &providers.CallEnd{}
	}
	tally.Record(call, prices)
	tally.Record(call, prices) // A repeat counts for nothing.
	return refusal
}

func warningsOf(tally *model.Tally) (codes []string) {
	for _, event := range tally.Events {
		if warning, is := event.Warning(); is {
			codes = append(codes, fmt.Sprint(warning.Code, " ", warning.HTTPStatus, " ", warning.RetryAfter))
		}
	}
	return codes
}

func TestATallyTotalsItsCallsByTheOperatorsPrices(t *testing.T) {
	tally := tallyWith(contract.Budget{})
	for _, name := range []string{"big", "small", "", "unpriced"} {
		makeCall(tally, providers.Call{Model: name}, answered)
	}
	tally.Record(providers.Call{ID: "its gateway dies"}, prices)
	testkit.Must(t, tally.Close())
	makeCall(tally, providers.Call{}, answered)

	result := tally.Into(contract.Result{Status: contract.TurnCancelled, Usage: &contract.Usage{InputTokens: 1}})
	want := someUsage.Plus(someUsage).Plus(someUsage).Plus(someUsage)
	want.Cost = 0.0297 // The big model's two calls cost 0.009 each, and the small one's 0.0117.
	testkit.Equal(t, "result", result, contract.Result{Status: contract.TurnCancelled, Usage: &want, ModelCalls: 5, UsageIncomplete: true})
	testkit.Equal(t, "events", len(tally.Events), 5)
	testkit.Equal(t, "the big model's calls", tally.Spent["anthropic/big"].Calls, 3)

	own := contract.Result{Status: contract.TurnCompleted, Usage: &someUsage}
	testkit.Equal(t, "without any call", tallyWith(contract.Budget{}).Into(own), own)
}

func TestEachLimitEndsALoop(t *testing.T) {
	unread := providers.CallEnd{Sent: true, Status: 200, Unread: true, Estimate: someUsage}
	for name, c := range map[string]struct {
		budget contract.Budget
		end    providers.CallEnd
		calls  int64
	}{
		"maxModelCalls is 5":                         {contract.Budget{MaxModelCalls: 5}, answered, 5},
		"maxModelCalls is 2":                         {contract.Budget{MaxModelCalls: 2}, providers.CallEnd{Sent: true, Status: 429}, 2},
		"maxTokens is 23200, and 23200 are used":     {contract.Budget{MaxTokens: 23_200}, answered, 2},
		"maxTokens is 30000, and 34800 are used":     {contract.Budget{MaxTokens: 30_000}, unread, 3},
		"maxCostUsd is 0.027, and 0.027000 is used":  {contract.Budget{MaxCostUSD: 0.027}, answered, 3},
		"maxCostUsd is 0.0271, and 0.036000 is used": {contract.Budget{MaxCostUSD: 0.0271}, unread, 4},
	} {
		tally := tallyWith(c.budget)
		for range 10 {
			makeCall(tally, providers.Call{Model: "big"}, c.end)
		}
		result := tally.Into(contract.Result{Status: contract.TurnFailed, Reason: contract.ReasonAgentFailed, SnapshotID: "snap"})
		testkit.Equal(t, "the snapshot", result.SnapshotID, "snap")
		testkit.Equal(t, name, []any{result.ModelCalls, result.Reason}, []any{c.calls, contract.ReasonBudgetExceeded})
		testkit.Contains(t, "the error", result.Error, "the turn's budget is spent: "+name)
		cancelled := tally.Into(contract.Result{Status: contract.TurnCancelled, Reason: contract.ReasonRequested})
		testkit.Equal(t, "the reason of a turn that was cancelled first", cancelled.Reason, contract.ReasonRequested)
	}
}

func TestACallThatNoBudgetCouldCountIsRefusedWithoutFailingTheTurn(t *testing.T) {
	tally := tallyWith(contract.Budget{MaxCostUSD: 1})
	testkit.Contains(t, "no price", makeCall(tally, providers.Call{Model: "dear"}, answered), `lack its model "dear"`)
	testkit.Contains(t, "no name", makeCall(tally, providers.Call{}, answered), `lack its model ""`)
	testkit.Contains(t, "a batch", makeCall(tally, providers.Call{Model: "big", Unfamiliar: true}, answered), "cannot tell")
	testkit.Equal(t, "a call with a price", makeCall(tally, providers.Call{Model: "big"}, answered), "")
	testkit.Equal(t, "calls, warnings and excess", fmt.Sprint(tally.Charged.ModelCalls, len(warningsOf(tally)), tally.Exceeded), "1 3")
}

func TestWhatATallyCannotKnowIsNotTakenForNothing(t *testing.T) {
	budgeted := tallyWith(contract.Budget{MaxTokens: 1})
	budgeted.Record(providers.Call{ID: "its gateway dies", Model: "big", InputGuess: 1000}, prices)
	testkit.Must(t, budgeted.CloseUnread())
	testkit.Equal(t, "the charge", budgeted.Charged, contract.Charge{ModelCalls: 1, Tokens: 1000, CostUSD: 0.003})

	unread := tallyWith(contract.Budget{})
	makeCall(unread, providers.Call{}, answered)
	testkit.Must(t, unread.CloseUnread())
	result := unread.Into(contract.Result{})
	testkit.Equal(t, "a turn whose journal is out of reach", []any{result.ModelCalls, result.UsageIncomplete}, []any{int64(1), true})
}

func TestATallyWarns(t *testing.T) {
	tally := tallyWith(contract.Budget{})
	for _, end := range []providers.CallEnd{
		{Sent: true, Status: 401}, {Sent: true, Status: 429, RetryAfter: 7}, {Sent: true, Status: 529}, {Status: 502},
		{Sent: true, Status: 200, Unread: true}, {Sent: true, Status: 400}, {Sent: true, Cut: true}, answered,
	} {
		makeCall(tally, providers.Call{}, end)
	}
	want := []string{"model_error 401 0", "model_error 429 7", "model_error 529 0", "model_error 502 0", "usage_unknown 0 0"}
	testkit.Equal(t, "warnings", warningsOf(tally), want)
	testkit.Equal(t, "calls that were sent", tally.Charged.ModelCalls, 7)
}

func TestATallyStaysSmallWhateverASandboxSends(t *testing.T) {
	tally := tallyWith(contract.Budget{})
	for i := range 5000 {
		makeCall(tally, providers.Call{Model: fmt.Sprint(i, strings.Repeat("<", 120))}, providers.CallEnd{Sent: true, Status: 500})
	}
	testkit.Equal(t, "calls", tally.Into(contract.Result{}).ModelCalls, 5000)
	testkit.Equal(t, "it fits in a message", len(jsonx.MustMarshal(tally)) < contract.MaxMessageBytes, true)

	last := tally.After(999)
	tally.DropLogged(999)
	tally.DropLogged(5)
	testkit.Equal(t, "the event that is not logged", tally.After(999), last)
	testkit.Equal(t, "events", len(tally.Events), 1)
}

// Turns race for an environment's calls. Every step may be repeated or come late, and turns may end at any moment.
func TestASharedBudgetIsNeverExceeded(t *testing.T) {
	const limit = 12
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		var account model.Account
		var tallies []*model.Tally
		for i := range 4 {
			terms := model.Terms{RunID: fmt.Sprint("run", i), EnvironmentBudget: contract.Budget{MaxModelCalls: limit}}
			tallies = append(tallies, &model.Tally{Terms: terms})
		}
		sent, exceeded := map[string]bool{}, ""
		for step := range 200 {
			tally := tallies[random.IntN(len(tallies))]
			call := providers.Call{ID: fmt.Sprint(tally.RunID, "-", step-random.IntN(8))}
			switch dice := random.IntN(100); {
			case dice < 60 && (!sent[call.ID] || tally.Has(call.ID)):
				tally.Record(call, nil)
				if refusal := account.Reserve(tally.Shared()[0], *tally, call.ID); refusal != "" {
					exceeded, _ = cmp.Or(exceeded, fmt.Sprint(len(sent))), tally.Exceed(call.ID, refusal)
				}
				if tally.Verdict(call.ID) == "" {
					sent[call.ID] = true
				}
			case dice < 90:
				call.End = &providers.CallEnd{Sent: sent[call.ID]}
				tally.Record(call, nil)
			case dice < 99:
				_ = account.Copy(*tally)
			default:
				_ = tally.Close()
			}
		}
		for _, tally := range append(tallies, tallies...) {
			_, _ = tally.Close(), account.Copy(*tally)
		}
		testkit.Equal(t, fmt.Sprint("seed ", seed, ": calls before a refusal"), cmp.Or(exceeded, fmt.Sprint(limit)), fmt.Sprint(limit))
		testkit.Equal(t, "within the limit", len(sent) <= limit, true)
		testkit.Equal(t, "settled and open", []int{int(account.Settled.ModelCalls), len(account.Open)}, []int{len(sent), 0})
	}
}
