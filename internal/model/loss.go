package model

import (
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/kv"
	"github.com/agentmesh/agentmesh/providers"
)

// Loss has the transitions by which an environment learns that its sandbox or its host has gone without being asked to.
type Loss struct{ env *Environment }

// LossOf returns those transitions of an environment.
func LossOf(env *Environment) Loss { return Loss{env} }

// Observe takes in what a provider says about an instance. It is the only way in which a sandbox is declared lost.
// A report about an earlier instance, or about one that a worker is stopping or waking, changes nothing.
func (l Loss) Observe(instance Binding, state providers.State, now time.Time) error {
	e := l.env
	if !instance.IsTo(e.Instance) || e.Instance.SandboxID != instance.SandboxID || instance.SandboxID == "" {
		return kv.ErrUnchanged
	}
	if e.Status() == contract.EnvironmentStopped {
		return l.observeAtRest(state, now)
	}
	if state == providers.Running || !e.Ready() {
		return kv.ErrUnchanged
	}
	if e.Captures.Active(now) { // Some providers pause a sandbox to take its snapshot.
		return contract.Errorf(contract.Unavailable, "the sandbox is being checkpointed; send the request again")
	}
	return l.Sandbox(state, now)
}

// observeAtRest is for a stopped environment. A report about it also shows that its host is back.
func (l Loss) observeAtRest(state providers.State, now time.Time) error {
	e := l.env
	instance := &e.Instance
	switch {
	case state == providers.Absent && e.Saved.SnapshotID == "":
		return e.BeginEnding(contract.ReasonSandboxLost, now)
	case state == providers.Absent:
		leaveSandbox(e, false)
	case state == providers.Running && !instance.Restless:
		instance.Restless, instance.Unclean, instance.HostLost = true, true, false
		e.Saved.Owe()
	case instance.HostLost:
		instance.HostLost = false
	default:
		return kv.ErrUnchanged
	}
	return nil
}

// Sandbox stops an environment whose sandbox has stopped or vanished while the environment was ready or stopping.
// One that can get its files back from nowhere ends.
func (l Loss) Sandbox(state providers.State, now time.Time) error {
	e := l.env
	inPlace := state == providers.Stopped && e.Instance.Can.Stop
	if e.Keeping == nil || (!inPlace && e.Saved.SnapshotID == "") {
		return e.BeginEnding(contract.ReasonSandboxLost, now)
	}
	reason := contract.ReasonSandboxLost
	if inPlace && e.Instance.Host == "" {
		reason = contract.ReasonProviderStopped
	}
	return l.stopUnasked(reason, state, now)
}

// Host is for an environment whose host has had no worker for too long. One that has a snapshot can go on elsewhere.
// It keeps its claim on the sandbox until it does, so that it wakes on its own files if the host is back by then.
func (l Loss) Host(now time.Time) error {
	e := l.env
	status := e.Status()
	if e.Keeping == nil || e.Saved.SnapshotID == "" || status.Gone() {
		return e.Abandon(contract.ReasonHostLost, "its host has not come back", now)
	}
	if e.Instance.HostLost && status == contract.EnvironmentStopped {
		return kv.ErrUnchanged
	}
	e.Lease = kv.Lease{Epoch: e.Lease.Epoch + 1} // This fences a worker that is still at it.
	e.Instance.HostLost = true
	switch {
	case status == contract.EnvironmentStopped:
		return nil
	case status != contract.EnvironmentWaking:
		return l.stopUnasked(contract.ReasonHostLost, providers.Stopped, now)
	case e.Instance.Origin != 0:
		e.Instance.Adrift = true
		return nil
	}
	e.Instance = Instance{Generation: e.Instance.Generation + 1} // The new sandbox had nothing of its own yet.
	return nil
}

// Leave gives up the sandbox of a ready or stopped environment, because it is out of reach. The next wake is from a snapshot.
func (l Loss) Leave(now time.Time) error {
	e := l.env
	if e.Ready() {
		if err := l.stopUnasked(contract.ReasonSandboxLost, providers.Stopped, now); err != nil {
			return err
		}
	}
	if e.Instance.SandboxID != "" {
		leaveSandbox(e, true)
	}
	return nil
}

// stopUnasked makes a ready or stopping environment stopped. It keeps a sandbox that can be woken.
func (l Loss) stopUnasked(reason contract.Reason, state providers.State, now time.Time) error {
	e := l.env
	stopping := e.Status() == contract.EnvironmentStopping
	e.Outage, e.Failures = Outage{}, FailureStreak{}
	if stopping && (e.Order.FilesSaved || RestoreOf(e).Midway()) {
		e.Order.Discard = true // Snapshots have all that the order needs, so it goes on without the sandbox.
		return StopOf(e).Finish(now)
	}
	e.Saved.Owe()
	e.Instance.Restless, e.Instance.Unclean = true, true
	if state != providers.Stopped || !e.Instance.Can.Stop {
		leaveSandbox(e, false)
	}
	if e.Order.Open() && (e.Order.Target != Route{} || e.Order.Reason == contract.ReasonRestoring) {
		finishOrder(e, contract.Errorf(contract.ProviderFailed, "the sandbox stopped meanwhile (%s); send the request again", reason).
			WithRetry(), now)
	}
	finishOrder(e, nil, now)
	return e.History.advanceFor(reason, contract.EnvironmentStopped, nil, now)
}

// leaveSandbox gives up the environment's claim on its sandbox. If that may still exist, a sweep saves its files before it deletes it.
// That holds also if a snapshot has them already, because nobody has read that snapshot back.
func leaveSandbox(e *Environment, mayExist bool) {
	if mayExist && e.Instance.Can.Stop {
		e.Saved.leaveBehind(e.Instance.SandboxID)
	}
	e.Saved.Lost = true
	e.Instance = Instance{Generation: e.Instance.Generation}
}
