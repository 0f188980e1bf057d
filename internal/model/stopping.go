package model

import (
	"cmp"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/kv"
)

// Order is a stop, a move or a restore. All three begin with the status stopping, and the last two end with a wake.
type Order struct {
	// Number counts an environment's orders from 1.
	Number int             `json:"n"`
	Reason contract.Reason `json:"reason"`
	// Discard has the sandbox deleted once a snapshot has its files.
	Discard bool `json:"discard,omitzero"`
	// Wake has the environment wake as soon as it has stopped.
	Wake bool `json:"wake,omitzero"`
	// Target is where a move goes, and Source is the provider to which it returns if it fails.
	Target Route  `json:"target,omitzero"`
	Source string `json:"source,omitzero"`

	// Committed says that no turn was running once the environment was stopping. From here on its processes may have ended.
	Committed bool `json:"committed,omitzero"`
	// Paused says that the provider has stopped the sandbox.
	Paused bool `json:"paused,omitzero"`
	// FilesSaved says that the last snapshot of a sandbox that is discarded has been taken. The sandbox may be gone in part.
	FilesSaved bool `json:"filesSaved,omitzero"`

	// EndedAt is set when the order has been carried out, or has failed with the Error.
	EndedAt time.Time       `json:"endedAt,omitzero"`
	Error   *contract.Error `json:"error,omitzero"`
}

// Open reports whether the order is still being carried out.
func (o Order) Open() bool { return o.Number > 0 && o.EndedAt.IsZero() }

// finishOrder ends the open order, if there is one. The first failure counts.
// A restore that has changed the files has succeeded, whatever happens to the wake that follows.
func finishOrder(e *Environment, failure *contract.Error, now time.Time) {
	if !e.Order.Open() {
		return
	}
	e.Order.EndedAt, e.Order.Error = now, cmp.Or(e.Order.Error, failure)
	if e.Order.Reason != contract.ReasonRestoring {
		return
	}
	e.Restore.Done = true
	if e.Order.Error != nil && !e.Restore.Applied {
		e.Restore.Error = e.Order.Error
		RestoreOf(e).revert()
	}
}

// RequireKeeping refuses an operation on an environment that ends with its sandbox.
func RequireKeeping(e Environment, op string) error {
	if err := e.RequireOrdinary(op); err != nil {
		return err
	}
	if e.Keeping != nil {
		return nil
	}
	return contract.Errorf(contract.Unsupported,
		"environment %s ends with its sandbox, and has no %s: it is confidential, an earlier release made it, "+
			"or its provider lacks the capability lifecycle; see provider.list", e.ID, op).WithEnvironment(e.ID)
}

// ErrTurnOpen refuses a stop, a move or a restore.
var ErrTurnOpen = contract.Errorf(contract.FailedPrecondition,
	"the environment has a turn that has not ended; wait for its result or cancel it, and send the request again").
	WithReason(contract.ReasonTurnOpen).WithRetry()

// Stopping has the transitions by which an environment stops: stopping, and then stopped.
type Stopping struct{ env *Environment }

// StopOf returns those transitions of an environment.
func StopOf(env *Environment) Stopping { return Stopping{env} }

// Begin places an order on an environment that is running, or that is stopped and whose files can be read as they are.
// One that is stopped and has no sandbox needs no worker to stop, and goes straight on.
func (s Stopping) Begin(order Order, now time.Time) error {
	e := s.env
	stopped := e.Status() == contract.EnvironmentStopped
	if !stopped {
		if err := e.RequireRunning(); err != nil {
			return err
		}
		e.Saved.Owe()
	}
	order.Number, order.Source = e.Order.Number+1, e.Provider
	order.Discard = order.Discard || (!e.Instance.Can.Stop && order.Reason != contract.ReasonRestoring)
	order.Committed = stopped
	e.Order, e.Failures = order, FailureStreak{}
	if stopped && e.Instance.SandboxID == "" {
		return s.goOn(now)
	}
	return e.History.advanceFor(order.Reason, contract.EnvironmentStopping, nil, now)
}

// Abort lets the environment run on, before any of its processes has ended.
func (s Stopping) Abort(why *contract.Error, now time.Time) error {
	finishOrder(s.env, why, now)
	return s.env.History.advance(contract.EnvironmentRunning, nil, now)
}

// Commit records that no turn runs in the environment. A turn that starts from here on does not reach the sandbox.
func (s Stopping) Commit() {
	e := s.env
	e.Order.Committed = true
	e.Instance.Unclean = e.Instance.Unclean || len(e.Outage.Unstopped) > 0
	e.Outage = Outage{}
	if e.Order.Reason == contract.ReasonRequested {
		e.Keeping.AwakeUntil = time.Time{}
	}
}

// Fail gives up an order whose processes may have ended. The sandbox stays, and is woken unless it can rest as it is.
func (s Stopping) Fail(why *contract.Error, now time.Time) error {
	e := s.env
	e.Order.Error, e.Order.Discard, e.Order.Target = why, false, Route{}
	e.Order.Wake = e.Order.Wake || !e.Instance.Can.Stop
	e.Instance.Restless = !e.Order.Wake
	if e.Order.Reason == contract.ReasonRestoring && !e.Restore.Applied {
		RestoreOf(e).revert()
	}
	return s.Finish(now)
}

// Finish records that the sandbox is stopped or, if the order discards it, deleted.
func (s Stopping) Finish(now time.Time) error {
	e := s.env
	if e.Order.Discard {
		e.Instance = Instance{Generation: e.Instance.Generation}
	}
	e.Failures = FailureStreak{}
	if err := e.History.advanceFor(e.Order.Reason, contract.EnvironmentStopped, nil, now); err != nil {
		return err
	}
	return s.goOn(now)
}

// goOn ends the order of an environment that has stopped, or begins the wake that belongs to it.
func (s Stopping) goOn(now time.Time) error {
	e := s.env
	if !e.Order.Wake && !e.Keeping.AwakeUntil.After(now) {
		finishOrder(e, nil, now)
		return nil
	}
	last := e.Instance
	if err := WakeOf(e).Begin(false, now); err != nil {
		return err
	}
	if last.SandboxID != "" && !e.Order.Paused && !last.Can.ReadAtRest {
		// The provider still counts from when the sandbox began to run.
		e.Instance.StartedAt, e.Instance.Deadline, e.Instance.Margin = last.StartedAt, last.Deadline, last.Margin
	}
	switch target := e.Order.Target; {
	case target != Route{}:
		e.FirstProvider = cmp.Or(e.FirstProvider, e.Provider)
		e.Provider, e.Instance.Host = target.Provider, target.Host
	case e.Order.Reason != contract.ReasonRestoring:
		finishOrder(e, nil, now) // The stop is done, whatever becomes of the wake.
	}
	return nil
}

// Retire stops a running environment whose instance is old, or is on a host that is being drained.
// It returns [kv.ErrUnchanged] while a call or a checkpoint needs the instance, unless that has reached its deadline.
func (s Stopping) Retire(now time.Time) error {
	instance := s.env.Instance
	if now.Before(earlier(ScheduleOf(*s.env).busyUntil(), instance.Deadline)) {
		return kv.ErrUnchanged
	}
	if instance.Retiring {
		return s.Begin(Order{Reason: contract.ReasonMoving, Discard: true}, now)
	}
	return s.Begin(Order{Reason: contract.ReasonMaxLifetime}, now)
}

// Vacate has the environment leave its host: at once if it is stopped, and between turns if it is running.
func (s Stopping) Vacate(now time.Time) error {
	e := s.env
	switch {
	case e.Status() == contract.EnvironmentRunning && !e.Instance.Retiring:
		e.Instance.Retiring = true
		return nil
	case e.Status() != contract.EnvironmentStopped || e.Instance.SandboxID == "":
		return kv.ErrUnchanged
	case e.Instance.Can.ReadAtRest:
		return s.Begin(Order{Reason: contract.ReasonMoving, Discard: true}, now)
	default:
		return WakeOf(e).Begin(false, now)
	}
}
