package model

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

func TestFailureStreak(t *testing.T) {
	var streak FailureStreak
	for _, c := range []struct {
		at, delay time.Duration
		spansOne  bool
	}{
		{0, 0, false},
		{30 * time.Second, 0, false},
		{40 * time.Second, 10 * time.Second, false},
		{80 * time.Second, 20 * time.Second, false}, // Four failures end nothing, however long they took.
		{5 * time.Minute, maxRetryDelay, true},
		{11 * time.Minute, 0, false}, // After a long gap a new streak begins.
	} {
		now := t0.Add(c.at)
		streak.Add(now)
		testkit.Equal(t, fmt.Sprint("the delay at ", c.at), streak.RetryDelay(now), c.delay)
		testkit.Equal(t, fmt.Sprint("spanning a minute at ", c.at), streak.Spans(time.Minute), c.spansOne)
	}
}

func TestRetryDelayNeverHoldsUpACancelOrATimeout(t *testing.T) {
	var turn Turn
	testkit.Must(t, errors.Join(turn.Admit(t0), turn.Start(Environment{Instance: Instance{SandboxID: "sandbox"}}, t0)))
	turn.Failures = FailureStreak{Count: 9, Since: t0.Add(-time.Hour), Last: t0}
	testkit.Equal(t, "without either", turn.RetryDelay(t0), maxRetryDelay)
	turn.Input.Timeout = 2000
	testkit.Equal(t, "with a timeout", turn.RetryDelay(t0), 2*time.Second)
	testkit.Must(t, turn.RequestStop(Stop{Reason: contract.ReasonRequested}))
	testkit.Equal(t, "with a stop", turn.RetryDelay(t0), 0)
}
