package model

import (
	"errors"
	"testing"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/kv"
	"github.com/agentmesh/agentmesh/providers"
)

func unchanged(t *testing.T, what string, err error) {
	t.Helper()
	if !errors.Is(err, kv.ErrUnchanged) {
		t.Errorf("%s: got %v, want no change", what, err)
	}
}

func TestUseIsWrittenOnceInAnInterval(t *testing.T) {
	env := environment(t, running)
	unchanged(t, "use just after the start", env.Use(t0.Add(UseInterval-time.Millisecond)))
	testkit.Must(t, env.Use(t0.Add(UseInterval)))
	testkit.Equal(t, "used at", env.UsedAt, t0.Add(UseInterval))
	unchanged(t, "use just after that", env.Use(t0.Add(UseInterval+time.Second)))
}

func TestUseIsRefusedUnlessRunning(t *testing.T) {
	for name, c := range map[string]struct {
		changes   []change
		code      contract.Code
		retryable bool
	}{
		"pending":     {nil, contract.FailedPrecondition, true},
		"unknown":     {[]change{sent, unknown}, contract.FailedPrecondition, false},
		"failed":      {[]change{failed}, contract.FailedPrecondition, false},
		"unreachable": {[]change{running, unreachable}, contract.FailedPrecondition, true},
		"destroying":  {[]change{running, destroying}, contract.Gone, false},
	} {
		env := environment(t, c.changes...)
		refusal := testkit.Refused(t, env.Use(t0.Add(time.Hour)), c.code)
		testkit.Equal(t, name+" is retryable", refusal.Retryable, c.retryable)
	}
}

func TestOpenTurnPutsExpiryOffUntilTheDeadline(t *testing.T) {
	env := environment(t, running)
	unchanged(t, "before the expiry", env.Expire(false, t0))
	testkit.Must(t, env.Expire(true, t0.Add(time.Hour)))
	testkit.Equal(t, "expiry", env.ExpiresAt, t0.Add(time.Hour+maxTurnGrace))

	deadline := env.Instance.Deadline
	testkit.Must(t, env.Expire(true, deadline.Add(-time.Second)))
	testkit.Equal(t, "the last expiry", env.ExpiresAt, deadline)
	testkit.Must(t, env.Expire(true, deadline))
	testkit.Must(t, env.MarkEnded(nil, deadline))
	testkit.Equal(t, "status", env.Status(), contract.EnvironmentExpired)
}

func TestOnlyTheReadySandboxCanBeLost(t *testing.T) {
	env := environment(t, sent, adopted)
	unchanged(t, "a sandbox that is starting", LossOf(&env).Observe(Binding{SandboxID: "sandbox"}, providers.Absent, t0))

	env = environment(t, running)
	unchanged(t, "a sandbox that runs", LossOf(&env).Observe(Binding{SandboxID: "sandbox"}, providers.Running, t0))
	unchanged(t, "another sandbox", LossOf(&env).Observe(Binding{SandboxID: "extra"}, providers.Absent, t0))

	for _, state := range []providers.State{providers.Stopped, providers.Absent} {
		env := environment(t, running, unreachable)
		testkit.Must(t, LossOf(&env).Observe(Binding{SandboxID: "sandbox"}, state, t0))
		testkit.Equal(t, "the reason when "+string(state), env.View().Reason, contract.ReasonSandboxLost)
	}
}

func TestSandboxThatIsPausedForACheckpointIsNotLost(t *testing.T) {
	env, checkpoint := environment(t, running), Checkpoint{Ref: contract.Checkpoint{CheckpointID: "c"}}
	checkpoint.BeginAttempt(env, time.Hour, t0)
	env.Captures.Begin(checkpoint, t0)
	testkit.Refused(t, LossOf(&env).Observe(Binding{SandboxID: "sandbox"}, providers.Stopped, t0), contract.Unavailable)

	testkit.Must(t, env.Captures.End(checkpoint, t0))
	testkit.Refused(t, LossOf(&env).Observe(Binding{SandboxID: "sandbox"}, providers.Stopped, t0.Add(resumeTime/2)), contract.Unavailable)
	testkit.Must(t, LossOf(&env).Observe(Binding{SandboxID: "sandbox"}, providers.Stopped, t0.Add(resumeTime)))
}

func TestOutageLastsUntilEveryLeftoverTurnIsStopped(t *testing.T) {
	env := environment(t, running)
	testkit.Must(t, env.MarkUnreachable(t0, "a"))
	testkit.Must(t, env.MarkUnreachable(t0, "b"))
	unchanged(t, "the same turn again", env.MarkUnreachable(t0, "b"))
	testkit.Must(t, env.MarkReachable([]string{"a"}, t0))
	testkit.Equal(t, "status with one turn left", env.Status(), contract.EnvironmentUnknown)
	testkit.Must(t, env.MarkReachable([]string{"b"}, t0))
	testkit.Equal(t, "status", env.Status(), contract.EnvironmentRunning)
	testkit.Equal(t, "work", env.Next(t0).Work, NoWork)
}

func TestProviderThatWillNotExtendEndsTheEnvironmentFirst(t *testing.T) {
	env := environment(t, running)
	env.MarkHeld(t0.Add(30*time.Minute), true)
	env.ExtendTo(t0.Add(2 * time.Hour))
	testkit.Equal(t, "expiry", env.ExpiresAt, t0.Add(29*time.Minute))
	testkit.Equal(t, "work", env.Next(t0).Work, NoWork)
}

func TestFailedAtOutlastsTheEndOfAFailedEnvironmentOnly(t *testing.T) {
	for name, c := range map[string]struct {
		changes []change
		want    bool
	}{
		"failed":                {[]change{failed}, true},
		"failed, then ended":    {[]change{failed, destroying}, true},
		"failing":               {[]change{sent, failing}, false},
		"running, then ended":   {[]change{running, destroyed}, false},
		"ended before any send": {[]change{destroying}, false},
	} {
		_, got := environment(t, c.changes...).FailedAt()
		testkit.Equal(t, name, got, c.want)
	}
}
