package clibridge

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"net/http"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
	"github.com/agentmesh/agentmesh/providers"
	"github.com/agentmesh/agentmesh/providers/internal/rest"
)

// TurnOutput implements [providers.TurnRunner].
func (p *Provider) TurnOutput(ctx context.Context, turn providers.Turn, offset string) iter.Seq2[providers.TurnOutput, error] {
	return func(yield func(providers.TurnOutput, error) bool) {
		var at progress
		err := jsonx.Unmarshal([]byte(cmp.Or(offset, "{}")), &at)
		for err == nil {
			var more bool
			more, err = p.follow(ctx, turn, &at, yield)
			if !more {
				return
			}
			if errors.Is(err, errRejected) || rest.StatusOf(err) == http.StatusGone {
				more, err = p.nextAttempt(ctx, turn, &at, err, yield)
			}
			if !more {
				return
			}
		}
		switch rest.StatusOf(err) {
		case http.StatusNotFound, http.StatusGone, http.StatusConflict:
			err = providers.ErrNoProcess // The bridge has forgotten the run, or that part of it.
		}
		yield(providers.TurnOutput{}, rest.OrThrottled(err))
	}
}

// follow yields what one connection has. Frames without an id belong to the next id, so they are held until it comes.
// more is false once the turn has a result, or the reader has stopped.
func (p *Provider) follow(
	ctx context.Context, turn providers.Turn, at *progress, yield func(providers.TurnOutput, error) bool,
) (more bool, _ error) {
	request := rest.Request{Method: http.MethodGet, Path: runPath(turn, at.Attempt) + "/events"}
	if at.LastID != "" {
		request.Header = http.Header{"Last-Event-Id": {at.LastID}}
	}
	var held []contract.Event
	next := *at
	for frame, err := range p.api.Frames(ctx, request) {
		switch {
		case errors.Is(err, rest.ErrSilent):
			return true, nil
		case err != nil:
			return true, err
		case string(frame.Data) == "[DONE]":
			result, err := p.outcome(ctx, turn, next)
			if err != nil {
				return true, err
			}
			yield(providers.TurnOutput{Events: held, Result: result}, nil)
			return false, nil
		}
		if isRejection(frame.Data) {
			return true, errRejected
		}
		held = append(held, next.read(turn, frame.Data)...)
		if frame.ID == "" {
			continue
		}
		next.LastID = frame.ID
		*at = next
		if !yield(providers.TurnOutput{Events: held, Offset: string(jsonx.MustMarshal(next))}, nil) {
			return false, nil
		}
		held = nil
	}
	return true, io.ErrUnexpectedEOF
}

// outcome asks how a run ended. Its stream ends in [DONE] even if the bridge crashed in the middle of it.
func (p *Provider) outcome(ctx context.Context, turn providers.Turn, at progress) (result *contract.Result, _ error) {
	var run struct {
		Status string `json:"status"`
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	request := rest.Request{Method: http.MethodGet, Path: runPath(turn, at.Attempt) + "?wait_ms=30000"}
	if _, err := p.api.Do(ctx, request, &run); err != nil {
		return nil, err
	}
	switch run.Status {
	case "done":
		result = &contract.Result{Status: contract.TurnCompleted}
	case "cancelled":
		result = &contract.Result{Status: contract.TurnCancelled}
	case "error":
		result = rest.AgentFailure(cmp.Or(at.Error, "no reason was given"))
		if at.TimedOut {
			result.Reason = contract.ReasonTimeout
		}
	case "unknown":
		return nil, providers.ErrNoProcess
	default:
		return nil, fmt.Errorf("the run's stream has ended, and its status is %.32q", run.Status)
	}
	if at.Usage != (contract.Usage{}) && !at.Estimated {
		result.Usage = &at.Usage
	}
	return result, nil
}
