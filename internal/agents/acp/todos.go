package acp

import (
	"slices"

	sdk "github.com/coder/acp-go-sdk"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

const maxPlanEntryBytes = 2 << 10

// planEvent returns the event for an agent's list of things to do, with as many entries as fit in maxJSONBytes.
func (t *translator) planEvent(given []sdk.PlanEntry) contract.Event {
	entries, size := []contract.PlanEntry{}, 0
	for _, todo := range given {
		if todo.Status == "cancelled" { // opencode keeps what it will not do in its list.
			continue
		}
		entry := contract.PlanEntry{Content: t.clip(todo.Content, maxPlanEntryBytes), Priority: "medium", Status: contract.PlanPending}
		if slices.Contains([]sdk.PlanEntryPriority{sdk.PlanEntryPriorityHigh, sdk.PlanEntryPriorityLow}, todo.Priority) {
			entry.Priority = string(todo.Priority)
		}
		if status := contract.PlanStatus(todo.Status); status == contract.PlanInProgress || status == contract.PlanCompleted {
			entry.Status = status
		}
		if size += len(jsonx.MustMarshal(entry)); size > maxJSONBytes {
			break
		}
		entries = append(entries, entry)
	}
	return contract.PlanEvent(entries)
}

// todosOf returns the event for a call that has just ended, if that call has replaced the agent's list of things to do.
func (t *translator) todosOf(call *toolCall) []contract.Event {
	if call.name != t.agent.TodoTool || call.status != contract.ToolCompleted {
		return nil
	}
	input, _ := jsonx.Parse(call.input)
	if input.Get("todos").Kind != jsonx.Array {
		return nil
	}
	var entries []sdk.PlanEntry
	for _, todo := range input.Get("todos").Items {
		entries = append(entries, sdk.PlanEntry{
			Content:  textOf(todo, "content"),
			Priority: sdk.PlanEntryPriority(textOf(todo, "priority")),
			Status:   sdk.PlanEntryStatus(textOf(todo, "status")),
		})
	}
	return []contract.Event{t.planEvent(entries)}
}
