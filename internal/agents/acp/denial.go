package acp

import (
	"fmt"
	"strings"

	"github.com/agentmesh/agentmesh/contract"
)

// denial is a denied request for permission from which the agent has not recovered. An agent recovers by going on
// to write text. A turn that ends with a denial fails as permission_denied. The zero value means that there is none.
type denial struct {
	Tool string `json:"t"`
	// NeedsTool says that the denial was automatic, and that no tool has completed since. Text alone
	// then does not count as recovery, since it most likely says that the agent cannot go on.
	NeedsTool bool `json:"n,omitzero"`
	// Plan is set if what was denied is a plan.
	Plan planDenial `json:"p,omitzero"`
}

// planDenial says why a plan was not approved.
type planDenial string

const (
	planRejected planDenial = "rejected"
	planExpired  planDenial = "expired"
)

// after returns what is left of the denial once the agent has caused these events.
func (d denial) after(events []contract.Event) denial {
	for _, event := range events {
		if d == (denial{}) {
			break
		}
		if tool, ok := event.Tool(); ok && (tool.State.Status == contract.ToolCompleted || tool.State.ExitCode != nil) {
			d.NeedsTool = false
		}
		if !d.NeedsTool && strings.TrimSpace(event.Text()) != "" {
			return denial{}
		}
	}
	return d
}

// result returns the outcome of a turn that ended with this denial.
func (d denial) result(mayAsk bool) *contract.Result {
	switch d.Plan {
	case planRejected: // Claude Code and Codex stop there on purpose, to hear in the next turn what should change.
		return &contract.Result{Status: contract.TurnCompleted}
	case planExpired:
		return &contract.Result{
			Status: contract.TurnFailed, Reason: contract.ReasonPermissionDenied,
			Error: "the agent stopped after nobody had answered its plan in time; answer sooner, or raise interactionTimeoutMs",
		}
	}
	remedy := "set interactions.permission"
	if mayAsk {
		remedy = "grant its request"
	}
	return &contract.Result{
		Status: contract.TurnFailed, Reason: contract.ReasonPermissionDenied,
		Error: fmt.Sprintf("the agent stopped after the tool %q was denied; %s, or allow the tool in the profile", d.Tool, remedy),
	}
}
