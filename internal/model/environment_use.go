package model

import (
	"slices"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/kv"
)

// These are the transitions of an environment that is in use.

// UseInterval is how often use is written to the record. Within it, further use costs no write.
const UseInterval = time.Minute

// Use lets work into the sandbox, or returns an error that says why it cannot.
// It returns [kv.ErrUnchanged] if the work may enter and the record already shows recent use.
func (e *Environment) Use(now time.Time) error {
	if err := e.RequireRunning(); err != nil {
		return err
	}
	if now.Sub(e.UsedAt) < e.Keeping.useInterval() {
		return kv.ErrUnchanged
	}
	e.UsedAt = now
	return nil
}

// A call in flight is given busyGrace at a time, and asks again once less than busyLead is left.
const (
	busyGrace = 3 * time.Second
	busyLead  = 2 * time.Second
)

// StayBusy keeps the environment from stopping or expiring under a call that began at the given time, and is still in flight.
// Like Use it returns [kv.ErrUnchanged] nearly always. A call that began after the expiry does not put it off.
func StayBusy(e *Environment, began, now time.Time) error {
	if e.Status() != contract.EnvironmentRunning {
		return kv.ErrUnchanged
	}
	used, due := e.Use(now), e.ExpiresAt
	if e.Keeping != nil {
		due = sooner(due, ScheduleOf(*e).RetiresAt())
	}
	soon := now.Add(busyLead)
	if e.Exact != nil || due.After(soon) || e.BusyUntil.After(soon) || began.After(due) {
		return used
	}
	e.BusyUntil = now.Add(busyGrace)
	return nil
}

// ExtendTo moves the expiry later, but not past its limit. An environment without an expiry is kept awake instead.
func (e *Environment) ExtendTo(expiry time.Time) {
	if e.ExpiresAt.IsZero() {
		e.Keeping.AwakeUntil = later(e.Keeping.AwakeUntil, expiry)
		return
	}
	if expiry = earlier(expiry, ScheduleOf(*e).ExpiryLimit()); expiry.After(e.ExpiresAt) {
		e.ExpiresAt = expiry
	}
}

// MarkHeld records until when the provider holds the sandbox.
// If the provider will not extend that time again, the environment has to stop or end before it.
func (e *Environment) MarkHeld(until time.Time, final bool) {
	e.Instance.HeldUntil = until
	if final {
		e.Instance.Deadline = until.Add(-e.Instance.Margin.Duration())
		e.ExpiresAt = earlier(e.ExpiresAt, ScheduleOf(*e).ExpiryLimit())
	}
}

// maxUnstopped bounds Outage.Unstopped. An unreachable environment admits no turn, so only turns that were open add to it.
const maxUnstopped = 1024

// Outage is what is known of a ready sandbox that has failed to answer. An outage deletes nothing:
// the environment is unknown while it lasts, and runs again afterwards.
type Outage struct {
	// Suspected says that a worker must probe the sandbox until it answers.
	Suspected bool `json:"suspected,omitzero"`
	// Unstopped holds the run ids of turns that have ended, but whose commands or agents may still run.
	Unstopped []string `json:"unstopped,omitzero"`
}

// SuspectOutage has a worker probe a running environment's sandbox. The environment stays in service meanwhile.
func (e *Environment) SuspectOutage() error {
	if e.Status() != contract.EnvironmentRunning || e.Outage.Suspected {
		return kv.ErrUnchanged
	}
	e.Outage.Suspected = true
	return nil
}

// MarkUnreachable takes a ready environment out of service until its sandbox answers.
// The given turns are about to end although the sandbox has not confirmed that they stopped.
func (e *Environment) MarkUnreachable(now time.Time, unstopped ...string) error {
	if !e.Ready() {
		return kv.ErrUnchanged
	}
	known := len(e.Outage.Unstopped)
	for _, runID := range unstopped {
		if len(e.Outage.Unstopped) < maxUnstopped && !slices.Contains(e.Outage.Unstopped, runID) {
			e.Outage.Unstopped = append(e.Outage.Unstopped, runID)
		}
	}
	if e.Unreachable() && len(e.Outage.Unstopped) == known {
		return kv.ErrUnchanged
	}
	if e.Unreachable() {
		return nil
	}
	e.Outage.Suspected = true
	cause := contract.Errorf(contract.ProviderFailed,
		"the sandbox does not answer; nothing is deleted, and the environment runs again as soon as it does").WithRetry()
	return e.History.advance(contract.EnvironmentUnknown, cause, now)
}

// MarkReachable records that the sandbox has answered, and that the given turns are stopped in it.
func (e *Environment) MarkReachable(stopped []string, now time.Time) error {
	if !e.Ready() {
		return kv.ErrUnchanged
	}
	e.Outage.Unstopped = slices.DeleteFunc(e.Outage.Unstopped, func(runID string) bool {
		return slices.Contains(stopped, runID)
	})
	if len(e.Outage.Unstopped) > 0 {
		return nil // Another turn was left running meanwhile, so the outage goes on.
	}
	e.Outage = Outage{}
	e.Failures = FailureStreak{}
	if e.Status() == contract.EnvironmentRunning {
		return nil
	}
	return e.History.advance(contract.EnvironmentRunning, nil, now)
}
