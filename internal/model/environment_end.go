package model

import (
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/kv"
)

// These are the transitions by which an environment ends: destroying, and then destroyed or expired.

// BeginEnding decides that the environment ends, which cannot be undone. One that has no sandbox ends at once.
func (e *Environment) BeginEnding(reason contract.Reason, now time.Time) error {
	if e.Status().Gone() {
		return kv.ErrUnchanged
	}
	e.Reason = reason
	e.Failures = FailureStreak{}
	e.Masked, e.Secrets = e.KnownSecrets(), nil
	e.eraseSecrets()
	e.Instance.Adrift = false
	finishOrder(e, contract.Errorf(contract.Gone, "environment %s has ended (%s)", e.ID, reason).WithEnvironment(e.ID), now)
	if err := e.History.advance(contract.EnvironmentDestroying, nil, now); err != nil {
		return err
	}
	if e.Instance.Sent {
		return nil
	}
	return e.MarkEnded(nil, now)
}

// maxTurnGrace is the most by which an open turn moves its environment's expiry at a time.
const maxTurnGrace = time.Minute

// Expire ends an environment whose lifetime has run out. An open turn puts that off, until the limit of its expiry.
func (e *Environment) Expire(hasOpenTurns bool, now time.Time) error {
	if !e.Next(now).Expired {
		return kv.ErrUnchanged
	}
	if hasOpenTurns && now.Before(ScheduleOf(*e).ExpiryLimit()) {
		grace := min(max(e.TTL.Duration(), time.Second), maxTurnGrace)
		e.ExtendTo(now.Add(grace))
		return nil
	}
	return e.BeginEnding(contract.ReasonExpired, now)
}

// Abandon ends an environment whose sandbox cannot be confirmed absent. The environment's error says so, beginning with why.
func (e *Environment) Abandon(reason contract.Reason, why string, now time.Time) error {
	if e.Status().Ended() {
		return kv.ErrUnchanged
	}
	if !e.Status().Gone() {
		if err := e.BeginEnding(reason, now); err != nil || e.Status().Ended() {
			return err
		}
	}
	e.Lease.Epoch++ // This fences a worker that is still at it.
	doubt := contract.Errorf(contract.OutcomeUnknown,
		"%s, so the sandbox is not confirmed absent; it ends with its lifetime, or when a sweep finds it", why)
	return e.MarkEnded(doubt, now)
}

// MarkEnded gives an environment that is being destroyed its final status. The doubt is nil if the sandbox is confirmed absent.
func (e *Environment) MarkEnded(doubt *contract.Error, now time.Time) error {
	e.Lease.Release()
	e.Masked = nil
	if e.Reason == contract.ReasonExpired {
		return e.History.advance(contract.EnvironmentExpired, doubt, now)
	}
	return e.History.advance(contract.EnvironmentDestroyed, doubt, now)
}
