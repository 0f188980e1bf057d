package model

import "github.com/agentmesh/agentmesh/contract"

// Stop is a demand that a turn end.
type Stop struct {
	Reason contract.Reason `json:"reason"`
	// Note is the caller's own words.
	Note string `json:"note,omitzero"`
}

// StopFor returns the stop that the turns of an environment get when the environment ends for the given reason.
func StopFor(reason contract.Reason) Stop {
	if reason == contract.ReasonRequested {
		return Stop{Reason: contract.ReasonDestroyed}
	}
	return Stop{Reason: reason}
}

// Result returns the outcome of a turn that had started when the stop ended it.
func (s Stop) Result() contract.Result {
	switch s.Reason {
	case contract.ReasonSandboxLost:
		return Interrupted()
	case contract.ReasonHostLost:
		return contract.Result{
			Status: contract.TurnFailed, Reason: s.Reason,
			Error: "the sandbox's host has not come back; the turn may have run in part or whole, and is not run again",
		}
	case contract.ReasonTimeout, contract.ReasonBudgetExceeded:
		return contract.Result{Status: contract.TurnFailed, Reason: s.Reason, Error: s.Note}
	default:
		return s.Cancelled()
	}
}

// Cancelled returns the outcome of a turn that was still queued. Nothing had run, so even a lost sandbox did not interrupt it.
func (s Stop) Cancelled() contract.Result {
	if s.Reason == contract.ReasonStartFailed {
		return contract.Result{Status: contract.TurnFailed, Reason: s.Reason, Error: s.Note}
	}
	return contract.Result{Status: contract.TurnCancelled, Reason: s.Reason, Error: s.Note}
}

// Interrupted returns the outcome of a turn that no worker can reattach to.
func Interrupted() contract.Result {
	return contract.Result{
		Status: contract.TurnFailed, Reason: contract.ReasonInterrupted,
		Error: "the turn was lost with its sandbox or process; it may have run in part or whole, and is not run again",
	}
}
