package model

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"slices"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/kv"
	"github.com/agentmesh/agentmesh/providers"
)

// These keep a tally within one message, whatever a sandbox sends.
const (
	// MaxInFlight is as many calls as a gateway lets one turn have at once.
	MaxInFlight = 512
	// maxUnlogged bounds the events that wait for a worker. Further calls are counted, but get no event.
	maxUnlogged = 1000
	// maxModels bounds the models that a turn's usage is told apart by. Further ones count as the turn's own.
	maxModels = 32
)

// turnOver is the refusal of a call that comes after its turn's route was closed.
const turnOver = "the turn has ended, and its model takes no more calls"

// Tally is the record of one turn's calls of its model. A bridge writes to it directly, and a local sandbox's
// proxy through the turn's worker. That worker copies its events to the log, and its totals to the result.
type Tally struct {
	Terms
	// Route is the turn's route at the bridges, for the instance of that Generation. It is erased when the tally is shut.
	Route      *providers.Route `json:"route,omitzero"`
	Generation int              `json:"generation,omitzero"`
	// Offset is how much of a proxy's journal is in the tally.
	Offset int64 `json:"offset,omitzero"`
	// Shut says that no further call may go out, and Closed that the totals are final.
	Shut   bool `json:"shut,omitzero"`
	Closed bool `json:"closed,omitzero"`

	// InFlight has the calls that have begun and not ended, by id.
	InFlight map[string]Flight `json:"inFlight,omitzero"`
	// Spent is what the calls that have ended have reported, by model. Charged is the same as budgets count it.
	Spent   map[string]Spent `json:"spent,omitzero"`
	Charged contract.Charge  `json:"charged,omitzero"`
	// Exceeded says which budget has refused a call. It is never cleared, and the turn fails.
	Exceeded string `json:"exceeded,omitzero"`

	// Events are for the log. Logged counts the earlier ones, which the log has and the tally has dropped.
	Events []contract.Event `json:"events,omitzero"`
	Logged int              `json:"logged,omitzero"`
}

// Flight is a call that has begun.
type Flight struct {
	Model string `json:"model,omitzero"`
	// Guess is what the call is charged if its end is never told.
	Guess contract.Charge `json:"guess,omitzero"`
	// Refusal, if set, is why the call must not go out.
	Refusal string `json:"refusal,omitzero"`
}

// Has reports whether a call has begun and not ended.
func (t *Tally) Has(callID string) bool {
	_, begun := t.InFlight[callID]
	return begun
}

// mayGo reports whether a call is in flight, and has not been refused.
func (t *Tally) mayGo(callID string) bool { return t.Verdict(callID) == "" }

// Verdict returns why a call that has begun must not go out, or "" if the tally has nothing against it.
func (t *Tally) Verdict(callID string) string {
	if flight, begun := t.InFlight[callID]; begun {
		return flight.Refusal
	}
	return turnOver
}

// Open gives the tally a route at the bridges.
func (t *Tally) Open(route providers.Route, generation int) error {
	if t.Shut || t.Route != nil {
		return kv.ErrUnchanged
	}
	t.Route, t.Generation = &route, generation
	return nil
}

// Record takes in the beginning or the end of a call. Both are safe to repeat, unless the call has ended in between.
func (t *Tally) Record(call providers.Call, prices Prices) {
	switch begun := t.Has(call.ID); {
	case t.Closed:
	case call.End != nil && begun:
		t.end(call.ID, *call.End, prices)
	case call.End == nil && !begun:
		t.begin(call, prices)
	}
}

func (t *Tally) begin(call providers.Call, prices Prices) {
	flight := Flight{Model: t.nameOf(call.Model)}
	if t.Budgeted() {
		price, _ := prices.Of(flight.Model)
		flight.Guess = contract.Charge{Tokens: call.InputGuess, CostUSD: price.Cost(contract.Usage{InputTokens: call.InputGuess})}
		flight.Refusal = t.refusalOf(call, prices)
	}
	if t.InFlight == nil {
		t.InFlight = map[string]Flight{}
	}
	t.InFlight[call.ID] = flight
}

// nameOf returns a model's name in the form that a turn gives it in.
func (t *Tally) nameOf(requested string) string {
	if requested == "" || t.Vendor == "" {
		return cmp.Or(requested, t.Model)
	}
	return t.Vendor + "/" + requested
}

// refusalOf decides a call by the turn's own budget, and by what any of its budgets must know of a call.
func (t *Tally) refusalOf(call providers.Call, prices Prices) string {
	if t.Shut || t.Exceeded != "" {
		return cmp.Or(t.Exceeded, turnOver)
	}
	if refusal := t.unenforceable(call, prices); refusal != "" {
		t.warn(contract.Warning{Code: contract.WarningCallRefused, Message: refusal})
		return refusal
	}
	charged := t.Charged
	for callID := range t.InFlight {
		if t.mayGo(callID) {
			charged.ModelCalls++
		}
	}
	own := SharedBudget{budget: t.Budget, name: "the turn's budget", remedy: "go on in another turn"}
	t.Exceeded = own.exhaustion(charged)
	return t.Exceeded
}

func (t *Tally) unenforceable(call providers.Call, prices Prices) string {
	if limit := t.Limit(limitsUsage); limit != "" && call.Unfamiliar {
		return "a call was not sent, because the gateway cannot tell what its endpoint would add to " + limit
	}
	if _, priced := prices.Of(t.nameOf(call.Model)); t.Limit(LimitsCost) != "" && (!priced || call.Model == "") {
		return fmt.Sprintf("a call was not sent, because there is a maxCostUsd, and the operator's --prices lack its model %q", call.Model)
	}
	return ""
}

// Exceed refuses a call for which a shared budget has no room.
func (t *Tally) Exceed(callID, refusal string) error {
	if !t.mayGo(callID) {
		return kv.ErrUnchanged
	}
	t.InFlight[callID], t.Exceeded = Flight{Refusal: refusal}, cmp.Or(t.Exceeded, refusal)
	return nil
}

func (t *Tally) end(callID string, end providers.CallEnd, prices Prices) {
	model := t.InFlight[callID].Model
	delete(t.InFlight, callID)
	if end.Sent {
		t.count(model, end, prices)
	}
	if warning, due := warningOf(model, end); due {
		t.warn(warning)
	}
}

func (t *Tally) count(model string, end providers.CallEnd, prices Prices) {
	price, _ := prices.Of(model)
	call := contract.ModelCall{Model: model, HTTPStatus: end.Status, Usage: end.Usage, Incomplete: end.Cut || end.Unread}
	call.Usage.Cost = price.Cost(end.Usage)
	t.add(contract.UsageEvent(call))

	charged := end.Usage.Plus(end.Estimate)
	t.Charged = t.Charged.Plus(contract.Charge{ModelCalls: 1, Tokens: charged.TotalTokens, CostUSD: price.Cost(charged)})
	spent := Spent{Usage: call.Usage, Calls: 1}
	if call.Incomplete {
		spent.Incomplete = 1
	}
	t.spend(model, spent)
}

func (t *Tally) spend(model string, spent Spent) {
	if _, known := t.Spent[model]; !known && len(t.Spent) >= maxModels {
		model = t.Model
	}
	if t.Spent == nil {
		t.Spent = map[string]Spent{}
	}
	t.Spent[model] = t.Spent[model].Plus(spent)
}

func warningOf(model string, end providers.CallEnd) (_ contract.Warning, due bool) {
	subject := "the model"
	if model != "" {
		subject += " " + model
	}
	warning := contract.Warning{Code: contract.WarningModelError, HTTPStatus: end.Status, RetryAfter: end.RetryAfter}
	answered := fmt.Sprintf("%s answered %d", subject, end.Status)
	switch {
	case end.Unread:
		message := "a reply of " + subject + " has no usage that can be read; it counts as a call, and budgets estimate its tokens"
		return contract.Warning{Code: contract.WarningUsageUnknown, Message: message}, true
	case end.Status == http.StatusUnauthorized:
		warning.Message = answered + "; check its key"
	case end.Status == http.StatusTooManyRequests:
		warning.Message = answered + ", so its rate limit or its quota is used up; the agent may wait and try again"
	case end.Status >= http.StatusInternalServerError && !end.Sent:
		warning.Message = subject + " could not be reached; the agent may try again"
	case end.Status >= http.StatusInternalServerError:
		warning.Message = answered + "; the agent may try again"
	default:
		return contract.Warning{}, false
	}
	if end.RetryAfter > 0 {
		warning.Message += fmt.Sprintf(", as asked, in %v", end.RetryAfter.Duration())
	}
	return warning, true
}

func (t *Tally) warn(warning contract.Warning) { t.add(contract.WarningEvent(warning)) }

func (t *Tally) add(event contract.Event) {
	if len(t.Events) < maxUnlogged {
		t.Events = append(t.Events, event)
	}
}

// After returns the events that follow the first n of all that the tally has had.
func (t *Tally) After(n int) []contract.Event {
	return t.Events[min(max(n-t.Logged, 0), len(t.Events)):]
}

// DropLogged drops the first n of all the events that the tally has had. The log must have stored them.
func (t *Tally) DropLogged(n int) {
	kept := t.After(n)
	t.Logged, t.Events = t.Logged+len(t.Events)-len(kept), kept
}

// ShutRoute lets no further call go out.
func (t *Tally) ShutRoute() error {
	if t.Shut {
		return kv.ErrUnchanged
	}
	t.Shut, t.Route = true, nil
	return nil
}

// Close makes the totals final. A call whose gateway has not told its end counts as one that was cut.
func (t *Tally) Close() error {
	if t.Closed {
		return kv.ErrUnchanged
	}
	for _, callID := range slices.Sorted(maps.Keys(t.InFlight)) {
		if t.mayGo(callID) {
			t.Charged = t.Charged.Plus(t.InFlight[callID].Guess)
		}
		t.end(callID, providers.CallEnd{Sent: t.mayGo(callID), Cut: true}, nil)
	}
	t.Shut, t.Route, t.Closed = true, nil, true
	return nil
}

// CloseUnread is Close for a turn whose journal is out of reach. Unless each call had to be reserved, that may have further calls.
func (t *Tally) CloseUnread() error {
	if !t.Closed && !t.Budgeted() {
		t.spend(t.Model, Spent{Incomplete: 1})
	}
	return t.Close()
}

// Into returns a turn's outcome with the totals of its closed tally.
// If the gateway has seen no call, the agent has reached its model in some other way, and its own report stands.
func (t *Tally) Into(result contract.Result) contract.Result {
	// An agent takes a refused call in many ways. Only an end that has another cause keeps its reason.
	byAgent := slices.Contains([]contract.Reason{"", contract.ReasonAgentFailed, contract.ReasonPermissionDenied}, result.Reason)
	if t.Exceeded != "" && byAgent {
		result.Status, result.Reason, result.Error = contract.TurnFailed, contract.ReasonBudgetExceeded, t.Exceeded
	}
	if len(t.Spent) == 0 {
		return result
	}
	var total Spent
	for _, spent := range t.Spent {
		total = total.Plus(spent)
	}
	total.Usage.Cost = RoundCost(total.Usage.Cost)
	result.Usage, result.ModelCalls, result.UsageIncomplete = &total.Usage, total.Calls, total.Incomplete > 0
	return result
}
