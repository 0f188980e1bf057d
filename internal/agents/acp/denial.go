package acp

import (
	"fmt"
	"strings"

	"github.com/agentmesh/agentmesh/contract"
)

// denial is a refused request for permission that the agent has not got past. A turn that ends with one was blocked.
// The zero value is none.
type denial struct {
	Tool string `json:"t"`
	// NeedsTool says that nobody was asked, and that no tool has completed since. The agent's
	// words alone then do not get it past: they are most likely to say that it cannot go on.
	NeedsTool bool `json:"n,omitzero"`
}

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

func (d denial) result(mayAsk bool) *contract.Result {
	remedy := "set interactions.permission"
	if mayAsk {
		remedy = "grant its request"
	}
	return &contract.Result{
		Status: contract.TurnFailed, Reason: contract.ReasonPermissionDenied,
		Error: fmt.Sprintf("the agent stopped after the tool %q was denied; %s, or allow the tool in the profile", d.Tool, remedy),
	}
}
