// Package native is the backend for a provider's own agents. It makes their
// events fit the rules of the log, and enforces a turn's timeout.
package native

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/agents"
	"github.com/agentmesh/agentmesh/internal/model/redact"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
	"github.com/agentmesh/agentmesh/internal/util/wait"
	"github.com/agentmesh/agentmesh/providers"
)

const (
	maxEventBytes = 128 << 10
	maxErrorBytes = 4 << 10
	cancelTimeout = 30 * time.Second
)

// Backend is an [agents.Backend] for one of a provider's own agents.
type Backend struct {
	Name   string
	Runner providers.TurnRunner
}

func (b Backend) turnOf(turn agents.Turn) providers.Turn {
	return providers.Turn{
		SandboxID: turn.SandboxID, Ref: turn.Ref, Backend: b.Name, Input: turn.Input, Environment: turn.Environment,
	}
}

// Start implements [agents.Backend].
func (b Backend) Start(ctx context.Context, turn agents.Turn) error {
	return b.Runner.StartTurn(ctx, b.turnOf(turn))
}

// Cancel implements [agents.Backend].
func (b Backend) Cancel(ctx context.Context, turn agents.Turn) error {
	ctx, cancel := context.WithTimeout(ctx, cancelTimeout)
	defer cancel()
	return b.Runner.CancelTurn(ctx, b.turnOf(turn))
}

// Release implements [agents.Backend]. A provider keeps its runs by its own rules.
func (Backend) Release(context.Context, agents.Turn) error { return nil }

// Stream implements [agents.Backend]. Its offset is "N:OFFSET", where OFFSET is
// the provider's, and N counts the stored events of the item that follows it.
func (b Backend) Stream(ctx context.Context, turn agents.Turn, offset string, emit agents.Emit) (contract.Result, error) {
	count, before, _ := strings.Cut(offset, ":")
	stored, _ := strconv.Atoi(count)
	deadline := turn.StartedAt.Add(turn.Input.Timeout.Duration())
	followedInTime := time.Now().Before(deadline)
	if turn.Input.Timeout > 0 {
		stopTimer := wait.Go(ctx, func(ctx context.Context) { b.cancelAt(ctx, turn, deadline) })
		defer stopTimer()
	}
	for output, err := range b.Runner.TurnOutput(ctx, b.turnOf(turn), before) {
		if errors.Is(err, providers.ErrNoProcess) {
			_ = b.Cancel(ctx, turn) // If it still runs, it must not overlap the session's next turn.
		}
		if err != nil {
			return contract.Result{}, err
		}
		for i := stored; i < len(output.Events); i++ {
			if err := emit(fmt.Sprint(i+1, ":", before), b.sanitize(output.Events[i])); err != nil {
				return contract.Result{}, err
			}
		}
		if output.Result != nil {
			return conclude(*output.Result, turn, followedInTime), nil
		}
		stored, before = 0, output.Offset
	}
	return contract.Result{}, io.ErrUnexpectedEOF
}

// cancelAt cancels the turn at a deadline, and tries again every second until that works.
func (b Backend) cancelAt(ctx context.Context, turn agents.Turn, deadline time.Time) {
	pause := time.Until(deadline)
	for wait.Sleep(ctx, pause) == nil {
		if b.Cancel(ctx, turn) == nil {
			return
		}
		pause = time.Second
	}
}

// conclude corrects the result of an agent that answers a cancel as if its turn were complete. Only a
// worker that has followed the turn from before its deadline can tell that it did not complete in time.
func conclude(result contract.Result, turn agents.Turn, followedInTime bool) contract.Result {
	result.Error = contract.Prefix(redact.Secrets(result.Error, turn.KnownSecrets...), maxErrorBytes)
	completed := result.Status == contract.TurnCompleted
	overdue := turn.Input.Timeout > 0 && time.Since(turn.StartedAt) >= turn.Input.Timeout.Duration()
	switch {
	case turn.IsStopping():
		if completed {
			result.Status = contract.TurnCancelled
		}
	case overdue && (result.Status == contract.TurnCancelled || (completed && followedInTime)):
		result.Status, result.Reason = contract.TurnFailed, contract.ReasonTimeout
		result.Error = fmt.Sprintf("the turn was stopped after its timeoutMs of %d", turn.Input.Timeout)
	}
	return result
}

// sanitize makes an event fit for the middle of a log. One that is malformed or too large
// becomes a warning, and one that a reader could take for the turn's end is wrapped as raw.
func (b Backend) sanitize(event contract.Event) contract.Event {
	data, err := jsonx.Parse(event.Data)
	if err != nil || data.Kind != jsonx.Object || len(event.Type)+len(event.Data) > maxEventBytes {
		return contract.WarningEvent(contract.Warning{
			Code:    contract.WarningAgentOutput,
			Message: fmt.Sprintf("an event of the type %.64q was too large or malformed, and was left out", event.Type),
		})
	}
	event.ID = ""
	terminal := slices.Contains([]string{contract.EventResult, "done", "final"}, event.Type) ||
		strings.HasSuffix(event.Type, ".completed") || strings.HasSuffix(event.Type, ".failed") ||
		(event.Type == contract.EventStatus && contract.TurnStatus(data.Get("status").Text).Ended())
	if terminal {
		return contract.RawEvent(b.Name, jsonx.MustMarshal(event))
	}
	return event
}
