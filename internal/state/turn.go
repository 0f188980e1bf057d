package state

import (
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/kv"
	"github.com/agentmesh/agentmesh/streaming"
)

// Turn is the record of one turn id and its run. Its methods are its
// transitions, and do no I/O.
type Turn struct {
	Tenant string              `json:"tenant"`
	Ref    contract.ControlRef `json:"ref"`
	// Input loses its provider options, which can hold credentials, when the turn ends.
	Input contract.TurnInput `json:"input"`
	// Secrets holds the stored secrets that the turn needs, until it ends.
	Secrets map[string]string `json:"secrets,omitzero"`
	// Identity is keyed.
	Identity    contract.Identity `json:"identity"`
	TraceParent string            `json:"traceparent,omitzero"`
	// These are settled at admission, and never change.
	Backend      string `json:"backend"`
	Model        string `json:"model,omitzero"`
	BillingOwner string `json:"billingOwner,omitzero"`
	MayAsk       bool   `json:"mayAsk,omitzero"`
	Host         string `json:"host,omitzero"`
	SandboxID    string `json:"sandboxId"`
	// LogBudget is the room that a tenant's limit leaves the log, which is then charged for ChargeFor.
	LogBudget int64           `json:"logBudget,omitzero"`
	ChargeFor contract.Millis `json:"chargeForMs,omitzero"`

	History History[contract.TurnStatus] `json:"history"`
	// Stop, once set, is never cleared. A queued turn that has one can never start.
	Stop *Stop `json:"stop,omitzero"`
	// Result is the terminal event's, less its text.
	Result     *contract.Result `json:"result,omitzero"`
	LogExpired bool             `json:"logExpired,omitzero"`
	Lease      kv.Lease         `json:"lease,omitzero"`
	Trouble    Trouble          `json:"trouble,omitzero"`
}

// Stop is a demand that a turn end.
type Stop struct {
	Reason contract.Reason `json:"reason"`
	// Note is the caller's own words.
	Note string `json:"note,omitzero"`
}

// Result returns the outcome of a turn that the stop has ended.
func (s Stop) Result() contract.Result {
	if s.Reason == contract.ReasonSandboxLost {
		return Interrupted()
	}
	if s.Reason == contract.ReasonHostLost {
		return contract.Result{Status: contract.TurnFailed, Reason: s.Reason, Error: "the sandbox's host has not come back; the turn may have run in part or whole, and is not run again"}
	}
	return contract.Result{Status: contract.TurnCancelled, Reason: s.Reason, Error: s.Note}
}

// Interrupted is the outcome of a turn that cannot be reattached.
func Interrupted() contract.Result {
	return contract.Result{
		Status: contract.TurnFailed, Reason: contract.ReasonInterrupted,
		Error: "the turn was lost with its sandbox or process; it may have run in part or whole, and is not run again",
	}
}

// Status returns the current status.
func (t Turn) Status() contract.TurnStatus { return t.History.Current().Status }

// Run names the turn's log.
func (t Turn) Run() streaming.Run { return streaming.Run{Tenant: t.Tenant, ID: t.Ref.RunID} }

// StartedAt is zero until a worker has taken the turn.
func (t Turn) StartedAt() time.Time {
	if len(t.History) > 1 && t.History[1].Status == contract.TurnStarting {
		return t.History[1].At
	}
	return time.Time{}
}

// Deadline is when the turn's timeout passes. It is zero if the turn has none, or has not started.
func (t Turn) Deadline() time.Time {
	if t.Input.Timeout == 0 || t.StartedAt().IsZero() {
		return time.Time{}
	}
	return t.StartedAt().Add(t.Input.Timeout.Duration())
}

// Overdue reports whether the turn's timeout has passed.
func (t Turn) Overdue() bool { return !t.Deadline().IsZero() && time.Now().After(t.Deadline()) }

// Rest is how long the turn's job must wait after its failures. That never delays a cancel or a timeout.
func (t Turn) Rest() time.Duration {
	switch {
	case t.Stop != nil:
		return 0
	case t.Deadline().IsZero():
		return t.Trouble.Rest()
	default:
		return min(t.Trouble.Rest(), time.Until(t.Deadline()))
	}
}

// EndedAt is zero until the turn has ended.
func (t Turn) EndedAt() time.Time {
	if current := t.History.Current(); current.Status.Ended() {
		return current.At
	}
	return time.Time{}
}

// View returns the turn as its tenant sees it, with the record's short result.
func (t Turn) View() contract.Turn {
	return contract.Turn{
		ControlRef: t.Ref, TurnID: t.Input.TurnID, Prompt: t.Input.Prompt, Parts: t.Input.Parts, Context: t.Input.Context,
		Status: t.Status(), CreatedAt: t.History[0].At, EndedAt: t.EndedAt(), Result: t.Result,
	}
}

// Usage returns what a turn that has ended spent.
func (t Turn) Usage() contract.TurnUsage {
	return contract.TurnUsage{
		RunID: t.Ref.RunID, EnvironmentID: t.Ref.EnvironmentID, BillingOwner: t.BillingOwner, Backend: t.Backend, Model: t.Model,
		Status: t.Status(), EndedAt: t.EndedAt(), Usage: t.Result.Usage,
	}
}

// Become moves the turn to a status that is not final.
func (t *Turn) Become(status contract.TurnStatus) error { return t.History.advance(status, nil) }

// End copies the outcome from the log.
func (t *Turn) End(result contract.Result) error {
	if t.Status().Ended() {
		return kv.ErrUnchanged
	}
	result = result.WithText(result.Text, 0)
	result.Success = result.Status == contract.TurnCompleted
	t.Result = &result
	t.Input.ProviderOptions, t.Secrets = contract.TurnOptions{}, nil
	t.Lease.Release()
	return t.History.advance(result.Status, nil)
}
