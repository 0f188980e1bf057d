package model

import (
	"slices"
	"time"

	"github.com/agentmesh/agentmesh/contract"
)

// Waking has the transitions by which an environment wakes: waking, and then running or stopped again.
// If it needs a new sandbox, the transitions of a create come in between.
type Waking struct{ env *Environment }

// WakeOf returns those transitions of an environment.
func WakeOf(env *Environment) Waking { return Waking{env} }

// Begin gives a stopped environment its next instance, in the sandbox of the last one if there is one.
// If that sandbox's host is away, the wake may leave it, provided that this loses nothing or the host has been given up.
func (w Waking) Begin(hostAway bool, now time.Time) error {
	e, last := w.env, w.env.Instance
	generation := w.nextGeneration(now)
	e.Instance = Instance{Generation: generation}
	if last.SandboxID != "" {
		e.Instance = Instance{
			Generation: generation, Origin: last.CreatedIn(), Host: last.Host, SandboxID: last.SandboxID, Sent: true,
			Inspectable: last.Inspectable, Can: last.Can, Unclean: last.Unclean, HostLost: last.HostLost && hostAway,
			Adrift: hostAway && e.Saved.SnapshotID != "" && (last.HostLost || !e.Saved.Owed()),
		}
	}
	e.Failures = FailureStreak{}
	return e.History.advance(contract.EnvironmentWaking, nil, now)
}

// nextGeneration is at least the environment's age in seconds. A record that has been restored from a backup thus
// overtakes a sandbox that was woken after that backup, and would refuse a lower generation.
func (w Waking) nextGeneration(now time.Time) int {
	return max(w.env.Instance.Generation+1, int(now.Sub(w.env.CreatedAt)/time.Second))
}

// Unbegun reports whether the environment is waking, and no worker has taken that up yet.
func (w Waking) Unbegun() bool {
	return w.env.Status() == contract.EnvironmentWaking && w.env.Instance.Lifetime == 0
}

// Again begins another instance, because the one that was being woken died before anybody could use it.
func (w Waking) Again() {
	instance := &w.env.Instance
	instance.Generation++
	instance.StartedAt, instance.Lifetime = time.Time{}, 0
}

// Relocate gives up the sandbox in which the environment was to wake. It gets a new one, with the files of a snapshot.
// Without a snapshot the environment ends, because it never wakes empty.
func (w Waking) Relocate(mayExist bool, now time.Time) error {
	e := w.env
	if e.Saved.SnapshotID == "" {
		return e.BeginEnding(contract.ReasonSandboxLost, now)
	}
	leaveSandbox(e, mayExist)
	return nil
}

// MarkFilled records the snapshot whose files a new sandbox has been given.
func (w Waking) MarkFilled(snapshotID string) {
	saved := &w.env.Saved
	if saved.Lost {
		saved.RestoredFrom, saved.Unannounced = snapshotID, true
	}
}

// Succeed records that the sandbox has passed its probe. The wake counts as use.
func (w Waking) Succeed(now time.Time) error {
	e := w.env
	if e.Instance.Origin == 0 || len(e.Saved.AuthFiles) > 0 {
		e.Saved.Owe() // Later scans then know the new sandbox's files, and need not read them.
	}
	e.Instance.Unclean, e.Instance.HostLost = false, false
	e.Saved.Lost, e.Saved.AuthFiles = false, nil
	e.UsedAt, e.Failures = now, FailureStreak{}
	finishOrder(e, nil, now)
	return e.History.advance(contract.EnvironmentRunning, nil, now)
}

// Fail makes the environment stopped again, with all its files. A move that fails so stays with the provider that it came from.
func (w Waking) Fail(why *contract.Error, now time.Time) error {
	e := w.env
	if e.Instance.SandboxID == "" {
		e.Instance = Instance{Generation: e.Instance.Generation} // This forgets the host that a move had chosen.
	}
	if e.Order.Open() {
		e.Provider = e.Order.Source
	}
	e.Instance.Restless = e.Instance.Can.Stop && !w.Unbegun()
	e.Instance.Adrift, e.Failures = false, FailureStreak{}
	finishOrder(e, why, now)
	return e.History.advanceFor(w.lastReason(), contract.EnvironmentStopped, why, now)
}

func (w Waking) lastReason() contract.Reason {
	for _, transition := range slices.Backward(w.env.History) {
		if transition.Status == contract.EnvironmentStopped {
			return transition.Reason
		}
	}
	return ""
}

// Failure returns why the environment could not wake for the given generation or a later one, or nil.
func (w Waking) Failure(generation int) *contract.Error {
	current := w.env.History.Current()
	if current.Status != contract.EnvironmentStopped || current.Error == nil || w.env.Instance.Generation < generation {
		return nil
	}
	return current.Error.WithEnvironment(w.env.ID)
}
