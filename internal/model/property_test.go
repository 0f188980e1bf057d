package model

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
	"github.com/agentmesh/agentmesh/kv"
	"github.com/agentmesh/agentmesh/providers"
)

const (
	seeds        = 200
	stepsPerSeed = 60
	secret       = "a secret value"
)

// apply runs a transition as a compare-and-swap does: on a decoded copy, which is kept only if there is no error.
func apply[T any](t *testing.T, record T, transition func(*T) error) (_ T, changed bool) {
	var changing T
	testkit.Must(t, jsonx.Unmarshal(jsonx.MustMarshal(record), &changing))
	if transition(&changing) != nil {
		return record, false
	}
	return changing, true
}

// workerStep does a piece of work as a worker does. The provider behaves unless misbehaves says otherwise.
func workerStep(env *Environment, now time.Time, misbehaves func() bool) error {
	switch env.Next(now).Work {
	case WorkCreate:
		env.Instance.HeldUntil = env.Instance.WantedUntil(env.ExpiresAt)
		return env.MarkSent("host", now)
	case WorkResumeCreate:
		if misbehaves() {
			return failing(env)
		}
		if env.Instance.SandboxID != "" {
			return env.MarkRunning(now)
		}
		if misbehaves() {
			return env.MarkUnknown(errProvider, now)
		}
		return env.Adopt(fmt.Sprint("sandbox-", env.Instance.Generation), now)
	case WorkCleanUp:
		return env.MarkFailed(now)
	case WorkProbe:
		if misbehaves() {
			return env.MarkUnreachable(now)
		}
		return env.MarkReachable(slices.Clone(env.Outage.Unstopped), now)
	case WorkExtend:
		if misbehaves() {
			env.MarkHeld(env.Instance.HeldUntil, true)
			return nil
		}
		env.MarkHeld(env.Instance.WantedUntil(env.ExpiresAt), false)
		return nil
	case WorkDestroy:
		return env.MarkEnded(nil, now)
	default:
		return kv.ErrUnchanged
	}
}

// randomEnvironmentStep returns something that a tenant, a worker, a provider or the reconciler may do at any time.
func randomEnvironmentStep(random *rand.Rand, now time.Time) func(*Environment) error {
	sometimes := func() bool { return random.IntN(3) == 0 }
	rare := []func(*Environment) error{
		func(e *Environment) error { return e.BeginEnding(contract.ReasonRequested, now) },
		func(e *Environment) error { return e.Abandon(contract.ReasonHostLost, "its host is away", now) },
		func(e *Environment) error { return LossOf(e).Observe(e.Instance.Binding(), providers.Absent, now) },
	}
	common := []func(*Environment) error{
		func(e *Environment) error { return workerStep(e, now, sometimes) },
		func(e *Environment) error { return workerStep(e, now, sometimes) },
		func(e *Environment) error { return e.BeginInstance(Lifetime{TTL: time.Hour, Max: 3 * time.Hour}, now) },
		func(e *Environment) error { return e.Use(now) },
		func(e *Environment) error { return e.Expire(!sometimes(), now) },
		func(e *Environment) error { return e.MarkUnreachable(now, fmt.Sprint("run-", random.IntN(3))) },
		(*Environment).SuspectOutage,
		set(func(e *Environment) { e.ExtendTo(now.Add(time.Duration(random.IntN(120)) * time.Minute)) }),
	}
	if random.IntN(30) == 0 {
		return rare[random.IntN(len(rare))]
	}
	return common[random.IntN(len(common))]
}

// environmentViolation returns the rule that a step from before to after has broken, or "".
func environmentViolation(before, after Environment, now time.Time) string {
	sameInstance := before.Instance.Generation == after.Instance.Generation
	plan := after.Next(now)
	switch {
	case before.Status().Gone() && (!after.Status().Gone() || after.Reason != before.Reason):
		return "an ending was undone, or changed its reason"
	case before.Status().Ended() && after.History.Current().Number != before.History.Current().Number:
		return "the status changed after the end"
	case !sameInstance && before.Instance.Sent:
		return "a new instance began while the last may still have a sandbox"
	case before.Instance.SandboxID != "" && after.Instance.SandboxID != before.Instance.SandboxID && before.Next(now).Work != WorkCleanUp:
		return "the sandbox was forgotten or replaced without a clean-up"
	case after.Ready() && after.Instance.SandboxID == "":
		return "it is ready without a sandbox"
	case after.ExpiresAt.After(after.Instance.Deadline):
		return "the expiry is past the deadline"
	case after.Ready() && !slices.Contains(after.KnownSecrets(), secret):
		return "a secret of a ready sandbox would not be masked"
	case after.Status().Ended() && strings.Contains(string(jsonx.MustMarshal(after)), secret):
		return "a secret outlived the environment"
	case !after.Status().Ended() && !plan.Expired && !plan.ReviewAt.After(now):
		return "the reconciler would come back never, or without pause"
	case plan.Work == NoWork && after.CountsAsLive() && after.Status() != contract.EnvironmentRunning:
		return "it is stuck: it is in between, and needs nothing"
	default:
		return ""
	}
}

func TestEnvironmentKeepsItsRulesThroughAnySteps(t *testing.T) {
	reached := map[contract.EnvironmentStatus]bool{}
	for seed := range uint64(seeds) {
		random, now := rand.New(rand.NewPCG(seed, 0)), t0
		env := environment(t, set(func(e *Environment) { e.Input.Secrets.Values = map[string]string{"KEY": secret} }))
		for step := range stepsPerSeed {
			now = now.Add(time.Duration(random.IntN(300)) * time.Second)
			after, _ := apply(t, env, randomEnvironmentStep(random, now))
			if broken := environmentViolation(env, after, now); broken != "" {
				t.Fatalf("seed %d, step %d: %s\nbefore %s\nafter  %s", seed, step, broken, jsonx.MustMarshal(env), jsonx.MustMarshal(after))
			}
			env, reached[after.Status()] = after, true
		}
		// Once the provider behaves, a worker gets any environment to rest in a few steps.
		for range 5 {
			env, _ = apply(t, env, func(e *Environment) error { return workerStep(e, now, func() bool { return false }) })
		}
		if work := env.Next(now).Work; work != NoWork {
			t.Fatalf("seed %d: it still needs %q: %s", seed, work, jsonx.MustMarshal(env))
		}
	}
	testkit.Equal(t, "the number of statuses that the steps reached", len(reached), 8)
}

func TestTurnStartsAtMostOnceAndEndsOnce(t *testing.T) {
	var started, stoppedFirst int
	for seed := range uint64(seeds) {
		random := rand.New(rand.NewPCG(seed, 1))
		turn := Turn{Secrets: map[string]string{"KEY": secret}}
		testkit.Must(t, turn.Admit(t0))
		for step := range 10 {
			outcomes := []contract.TurnStatus{contract.TurnCompleted, contract.TurnFailed, contract.TurnCancelled}
			steps := []func(*Turn) error{
				func(t *Turn) error {
					return t.Start(Environment{Instance: Instance{Generation: step + 1, SandboxID: "sandbox"}}, t0)
				},
				func(t *Turn) error { return t.MarkRunning(t0) },
				func(t *Turn) error { return t.RequestStop(Stop{Note: fmt.Sprint(step)}) },
				func(t *Turn) error { return t.End(contract.Result{Status: outcomes[random.IntN(3)], Text: "text"}, t0) },
			}
			after, changed := apply(t, turn, steps[random.IntN(len(steps))])
			if broken := turnViolation(turn, after, changed); broken != "" {
				t.Fatalf("seed %d, step %d: %s\nbefore %s\nafter  %s", seed, step, broken,
					jsonx.MustMarshal(turn), jsonx.MustMarshal(after))
			}
			turn = after
		}
		if !turn.StartedAt().IsZero() {
			started++
		} else if turn.Stop != nil {
			stoppedFirst++
		}
	}
	if started == 0 || stoppedFirst == 0 {
		t.Errorf("the start won %d races and the stop %d; each must win some", started, stoppedFirst)
	}
}

func turnViolation(before, after Turn, changed bool) string {
	started := !after.StartedAt().IsZero()
	switch {
	case before.Status().Ended() && changed:
		return "it changed after its end"
	case started != (after.SandboxID != ""):
		return "it must be bound to an instance exactly when it has started"
	case before.SandboxID != "" && after.Binding != before.Binding:
		return "it moved to another instance"
	case before.Stop != nil && *after.Stop != *before.Stop:
		return "its stop was replaced"
	case before.Stop != nil && before.StartedAt().IsZero() && started:
		return "it started after it was stopped"
	case after.Status().Ended() && (after.Secrets != nil || after.Result.Text != ""):
		return "its record kept its secrets or its text"
	default:
		return ""
	}
}

func TestSessionKeepsTheOrderOfAdmission(t *testing.T) {
	for seed := range uint64(seeds) {
		random := rand.New(rand.NewPCG(seed, 2))
		var session Session
		var admitted []string
		ended := map[string]bool{}
		for range 40 {
			// Syncing is repeated at random, as the reconciler repeats it.
			runID, status := fmt.Sprint(random.IntN(12)), contract.TurnQueued
			if !slices.Contains(admitted, runID) {
				admitted = append(admitted, runID)
			} else if ended[runID] || random.IntN(2) == 0 {
				ended[runID], status = true, contract.TurnCompleted
			}
			wasOpen := len(session.Queue) > 0
			err := session.Sync(runID, status)
			open := slices.DeleteFunc(slices.Clone(admitted), func(id string) bool { return ended[id] })
			if !slices.Equal(session.Queue, open) || errors.Is(err, kv.ErrDelete) != (wasOpen && len(open) == 0) {
				t.Fatalf("seed %d: the queue is %v with %v, want %v", seed, session.Queue, err, open)
			}
		}
	}
}
