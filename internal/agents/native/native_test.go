package native

import (
	"context"
	"fmt"
	"iter"
	"testing"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/agents"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/providers"
)

// lateAgent is an agent that says its turn is complete, once ended is closed. A cancel closes it.
type lateAgent struct {
	providers.TurnRunner
	ended context.Context
	end   func()
}

func (s lateAgent) CancelTurn(context.Context, providers.Turn) error {
	s.end()
	return nil
}

func (s lateAgent) TurnOutput(context.Context, providers.Turn, string) iter.Seq2[providers.TurnOutput, error] {
	return func(yield func(providers.TurnOutput, error) bool) {
		<-s.ended.Done()
		yield(providers.TurnOutput{Result: &contract.Result{Status: contract.TurnCompleted}}, nil)
	}
}

func TestStoppedTurnIsNotCompleted(t *testing.T) {
	outcome := func(turn agents.Turn, hasEnded bool) string {
		ended, end := context.WithCancel(testkit.Context(t))
		defer end()
		if hasEnded {
			end()
		}
		result, err := Backend{Runner: lateAgent{ended: ended, end: end}}.Stream(t.Context(), turn, "", nil)
		testkit.Must(t, err)
		return fmt.Sprint(result.Status, " ", result.Reason)
	}
	stopping := make(chan struct{})
	close(stopping)
	testkit.Equal(t, "a cancel", outcome(agents.Turn{Stopping: stopping}, true), "cancelled ")

	input := contract.TurnInput{Timeout: 1000}
	testkit.Equal(t, "a timeout", outcome(agents.Turn{Input: input, StartedAt: time.Now()}, false), "failed timeout")
	late := agents.Turn{Input: input, StartedAt: time.Now().Add(-time.Hour)}
	testkit.Equal(t, "a turn that ended while no worker followed it", outcome(late, true), "completed ")
}
