package model

import (
	"time"

	"github.com/agentmesh/agentmesh/contract"
)

// Schedule says when the things that only time brings about are due for an environment. A zero time means never.
type Schedule struct{ env Environment }

// ScheduleOf returns an environment's schedule.
func ScheduleOf(env Environment) Schedule { return Schedule{env} }

// busyUntil returns how long calls and checkpoints in flight need the sandbox.
func (s Schedule) busyUntil() time.Time { return later(s.env.BusyUntil, s.env.Captures.Until()) }

// ExpiryLimit returns the time to which the expiry can be put off.
func (s Schedule) ExpiryLimit() time.Time {
	if s.env.Keeping != nil {
		return s.env.Keeping.ExpiryLimit
	}
	return s.env.Instance.Deadline
}

// ExpiresAt returns when the environment is to be destroyed. Work in flight puts that off, up to the limit of its expiry.
func (s Schedule) ExpiresAt() time.Time {
	e := s.env
	switch {
	case e.ExpiresAt.IsZero() || e.Status().Gone():
		return time.Time{}
	case e.Order.Open() && e.Order.Wake, e.Status() == contract.EnvironmentWaking:
		return s.ExpiryLimit() // Somebody waits for this, and its end changes the record.
	default:
		return later(e.ExpiresAt, earlier(s.busyUntil(), s.ExpiryLimit()))
	}
}

func (s Schedule) idleAt() time.Time {
	keeping := s.env.Keeping
	idle := keeping.Idle.Duration()
	if keeping.Snapshots && s.env.Saved.Failures.Count > 0 && !s.env.Instance.Can.ReadAtRest {
		idle *= 2 // Once the sandbox has stopped, the mesh cannot go on trying to save its files.
	}
	return later(s.env.UsedAt.Add(keeping.useInterval()+idle), keeping.AwakeUntil)
}

// RetiresAt returns the time from which the instance stops as soon as no turn is running in it.
func (s Schedule) RetiresAt() time.Time {
	instance := s.env.Instance
	if instance.Retiring {
		return instance.StartedAt
	}
	// A call that begins just before that has this long until the deadline.
	lead := min(contract.MaxExecTimeout, instance.Deadline.Sub(instance.StartedAt)/8)
	return earlier(instance.StartedAt.Add(s.env.Keeping.MaxLifetime.Duration()), instance.Deadline.Add(-lead))
}

// retryStopAt is a little after the last order, if that has failed. The next would otherwise end the processes again at once.
func (s Schedule) retryStopAt() time.Time {
	const pause = 30 * time.Second
	if order := s.env.Order; order.Error != nil && order.Committed {
		return order.EndedAt.Add(pause)
	}
	return time.Time{}
}

// StopsAt returns when a running environment is to stop, and why.
func (s Schedule) StopsAt() (time.Time, contract.Reason) {
	e := s.env
	if e.Keeping == nil || e.Status() != contract.EnvironmentRunning {
		return time.Time{}, ""
	}
	busy := later(s.busyUntil(), s.retryStopAt())
	idle, retires := later(s.idleAt(), busy), later(s.RetiresAt(), earlier(busy, e.Instance.Deadline))
	switch {
	case e.Instance.Retiring:
		return retires, contract.ReasonMoving
	case idle.Before(retires):
		return idle, contract.ReasonIdle
	default:
		return retires, contract.ReasonMaxLifetime
	}
}

// SavesAt returns when a snapshot is due that no turn and no stop takes.
func (s Schedule) SavesAt() time.Time {
	e, instance := s.env, s.env.Instance
	running := e.Status() == contract.EnvironmentRunning
	atRest := e.Status() == contract.EnvironmentStopped && instance.Can.ReadAtRest && !instance.HostLost
	if e.Keeping == nil || !e.Keeping.Snapshots || !instance.Can.Snapshot || (!running && !atRest) {
		return time.Time{}
	}
	if e.Saved.Owed() {
		return e.Saved.retryAt()
	}
	// Use is not written every time, so there may have been some for an interval after the last that was.
	if running && e.UsedAt.Add(e.Keeping.useInterval()).After(e.Saved.CheckedAt) {
		return e.Saved.CheckedAt.Add(SaveInterval)
	}
	return time.Time{}
}

// ProcessesEndBy returns the time by which the processes that run now will have ended, unless the environment is extended.
func (s Schedule) ProcessesEndBy() time.Time { return sooner(s.env.ExpiresAt, s.env.Instance.Deadline) }

// Horizon returns until when the sandbox is needed, if there is no more use. A provider that can extend holds it a little longer.
func (s Schedule) Horizon() time.Time {
	e := s.env
	switch {
	case e.Keeping == nil:
		return later(e.ExpiresAt, s.ExpiresAt())
	case e.Instance.Can.Stop:
		return sooner(later(later(s.idleAt(), s.busyUntil()), e.Instance.StartedAt.Add(e.Keeping.Idle.Duration())), s.ExpiresAt())
	default:
		return e.Instance.Deadline // This provider would delete the files, also if the mesh is merely away.
	}
}

// Renewal says what a turn that is about to start does about the age of its instance.
type Renewal int

// The values of Renewal.
const (
	// RenewalNeedless lets the turn start.
	RenewalNeedless Renewal = iota
	// RenewalWanted has the environment stop and wake first, unless another turn is running.
	RenewalWanted
	// RenewalNeeded has the turn wait until the environment has stopped and woken.
	RenewalNeeded
)

// Renewal is wanted in the second half of an instance's time, and needed in its last quarter.
// So every turn has at least a quarter of that time, and one that does not overlap another has half.
func (s Schedule) Renewal(now time.Time) Renewal {
	instance := s.env.Instance
	age, whole := now.Sub(instance.StartedAt), instance.Deadline.Sub(instance.StartedAt)
	switch {
	case s.env.Keeping == nil || now.Before(s.retryStopAt()):
		return RenewalNeedless
	case instance.Retiring || age >= whole/4*3:
		return RenewalNeeded
	case age >= whole/2:
		return RenewalWanted
	default:
		return RenewalNeedless
	}
}
