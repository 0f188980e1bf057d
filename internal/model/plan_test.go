package model

import (
	"errors"
	"testing"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

// t0 is the time at which the tests' records begin.
var t0 = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

var errProvider = contract.Errorf(contract.ProviderFailed, "the provider failed")

// change is a step in the life of an environment. All of them happen at t0.
type change func(*Environment) error

func sent(e *Environment) error    { return e.MarkSent("", t0) }
func unknown(e *Environment) error { return e.MarkUnknown(errProvider, t0) }
func adopted(e *Environment) error { return e.Adopt("sandbox", t0) }
func running(e *Environment) error {
	return errors.Join(sent(e), adopted(e), e.MarkRunning(t0))
}
func unreachable(e *Environment) error { return e.MarkUnreachable(t0) }
func destroying(e *Environment) error  { return e.BeginEnding(contract.ReasonRequested, t0) }
func destroyed(e *Environment) error   { return errors.Join(destroying(e), e.MarkEnded(nil, t0)) }
func failed(e *Environment) error      { return errors.Join(sent(e), failing(e), e.MarkFailed(t0)) }

func failing(e *Environment) error {
	e.Instance.Failure = errProvider
	return nil
}

func set(f func(*Environment)) change {
	return func(e *Environment) error {
		f(e)
		return nil
	}
}

func settlesInAMinute(e *Environment) error {
	e.Instance.SettlesAt = t0.Add(time.Minute)
	return nil
}

func heldFor(d time.Duration) change {
	return set(func(e *Environment) { e.Instance.HeldUntil = t0.Add(d) })
}

// environment returns one that lives for an hour and at most a day, after the given changes.
func environment(t *testing.T, changes ...change) Environment {
	t.Helper()
	env := Environment{Tenant: "dev", ID: NewEnvironmentID("dev", "key"), Provider: "p"}
	testkit.Must(t, env.BeginInstance(Lifetime{TTL: time.Hour, Max: 24 * time.Hour}, t0))
	for _, change := range changes {
		testkit.Must(t, change(&env))
	}
	return env
}

func TestNext(t *testing.T) {
	expiry, recheck := t0.Add(time.Hour), t0.Add(Recheck)
	failures := set(func(e *Environment) { e.Failures = FailureStreak{Count: 3, Since: t0.Add(-40 * time.Second), Last: t0} })
	nothingMade := set(func(e *Environment) { e.Instance.MarkNothingMade() })
	for _, c := range []struct {
		name    string
		changes []change
		after   time.Duration
		want    Plan
	}{
		{"pending", nil, 0, Plan{Work: WorkCreate, ReviewAt: recheck}},
		{"sent", []change{sent}, 0, Plan{Work: WorkResumeCreate, ReviewAt: recheck}},
		{"sent, and still within its first job's time", []change{sent, settlesInAMinute}, 0,
			Plan{Work: WorkResumeCreate, ReviewAt: recheck}},
		{"unknown, and may still appear", []change{sent, settlesInAMinute, unknown}, 0,
			Plan{Work: WorkResumeCreate, Unsettled: true, ReviewAt: recheck}},
		{"unknown, and settled", []change{sent, settlesInAMinute, unknown}, time.Minute,
			Plan{Work: WorkResumeCreate, ReviewAt: recheck.Add(time.Minute)}},
		{"failing", []change{sent, failing}, 0, Plan{Work: WorkCleanUp, ReviewAt: recheck}},
		{"failing, and may still appear", []change{sent, settlesInAMinute, failing}, 0,
			Plan{Work: WorkCleanUp, Unsettled: true, ReviewAt: recheck}},
		{"failing with nothing made", []change{sent, settlesInAMinute, failing, nothingMade}, 0,
			Plan{Work: WorkCleanUp, ReviewAt: recheck}},
		{"failed", []change{failed}, 0, Plan{ReviewAt: expiry}},
		{"failed, and expired", []change{failed}, time.Hour, Plan{Expired: true, ReviewAt: expiry}},

		{"running", []change{running}, 0, Plan{ReviewAt: expiry}},
		{"running, just before its expiry", []change{running}, time.Hour - time.Millisecond, Plan{ReviewAt: expiry}},
		{"running, at its expiry", []change{running}, time.Hour, Plan{Expired: true, ReviewAt: expiry}},
		{"held for long enough", []change{running, heldFor(62 * time.Minute)}, 0, Plan{ReviewAt: expiry}},
		{"held too briefly", []change{running, heldFor(61 * time.Minute)}, 0, Plan{Work: WorkExtend, ReviewAt: recheck}},
		{"held until the provider's deadline", []change{running, set(func(e *Environment) {
			e.ExtendTo(e.Instance.Deadline)
			e.Instance.HeldUntil = e.Instance.ProviderDeadline()
		})}, 0, Plan{ReviewAt: t0.Add(24 * time.Hour)}},
		{"suspected", []change{running, (*Environment).SuspectOutage}, 0, Plan{Work: WorkProbe, ReviewAt: recheck}},
		{"unreachable, and held too briefly", []change{running, heldFor(time.Minute), unreachable}, 0,
			Plan{Work: WorkProbe, ReviewAt: recheck}},
		{"with work, shortly before its expiry", []change{running, unreachable}, time.Hour - time.Second,
			Plan{Work: WorkProbe, ReviewAt: expiry}},
		{"pending past its expiry", nil, 2 * time.Hour, Plan{Work: WorkCreate, Expired: true, ReviewAt: expiry}},
		{"after failures", []change{sent, failures}, 4 * time.Second,
			Plan{Work: WorkResumeCreate, RetryDelay: 6 * time.Second, ReviewAt: recheck.Add(4 * time.Second)}},

		{"destroying", []change{running, destroying}, 0, Plan{Work: WorkDestroy, ReviewAt: recheck}},
		{"destroying past its expiry", []change{running, destroying}, 2 * time.Hour,
			Plan{Work: WorkDestroy, ReviewAt: recheck.Add(2 * time.Hour)}},
		{"destroying while failing", []change{sent, failing, destroying}, 0, Plan{Work: WorkDestroy, ReviewAt: recheck}},
		{"destroying, and may still appear", []change{sent, settlesInAMinute, destroying}, 0,
			Plan{Work: WorkDestroy, Unsettled: true, ReviewAt: recheck}},
		{"destroyed before it was sent", []change{destroying}, 0, Plan{}},
		{"destroyed", []change{running, destroyed}, 2 * time.Hour, Plan{}},
	} {
		testkit.Equal(t, c.name, environment(t, c.changes...).Next(t0.Add(c.after)), c.want)
	}
}
