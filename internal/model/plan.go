package model

import (
	"time"

	"github.com/agentmesh/agentmesh/contract"
)

// Desired is the state that an environment should be in. [Environment.Next] compares it with the instance.
type Desired string

// The desired states.
const (
	// DesiredRunning means that the environment should have a ready sandbox.
	DesiredRunning Desired = "running"
	// DesiredStopped means that it should keep its files, and run nothing.
	DesiredStopped Desired = "stopped"
	// DesiredAbsent means that it should have none, because it is ending or its sandbox never got ready.
	DesiredAbsent Desired = "absent"
)

// Work is something that a worker must do with an environment's instance.
type Work string

// The kinds of work.
const (
	NoWork Work = ""
	// WorkCreate asks the provider for the sandbox for the first time, and waits until it is ready.
	WorkCreate Work = "create"
	// WorkResumeCreate finds out what an earlier send has made, and waits until that is ready.
	WorkResumeCreate Work = "resume the create"
	// WorkCleanUp removes whatever a failed create has made. The environment then becomes failed, or stopped again.
	WorkCleanUp Work = "clean up"
	// WorkProbe checks a sandbox that has failed to answer.
	WorkProbe Work = "probe"
	// WorkExtend asks the provider to hold the sandbox for longer.
	WorkExtend Work = "extend"
	// WorkSave takes a snapshot.
	WorkSave Work = "save"
	// WorkStop carries out the order of an environment that is stopping.
	WorkStop Work = "stop"
	// WorkQuiet stops the sandbox of an environment that is stopped already.
	WorkQuiet Work = "quiet"
	// WorkWake has the provider wake the sandbox, and waits until it is ready.
	WorkWake Work = "wake"
	// WorkDestroy removes the sandbox. The environment then ends.
	WorkDestroy Work = "destroy"
)

// Recheck is how often the reconciler queues unfinished work again if no worker holds it.
// The queue redelivers a job much sooner, so this matters only if the queue has lost the job.
const Recheck = time.Minute

// Plan is what an environment needs next. A worker does the Work, and the reconciler attends to the rest.
// They act side by side: an environment can expire while its sandbox is being created.
type Plan struct {
	Work Work
	// RetryDelay is how long the work must wait because it has failed before.
	RetryDelay time.Duration
	// Unsettled says that the work waits for a create whose outcome is open. Its sandbox may still appear.
	Unsettled bool
	// Expired says that the lifetime has run out, and [Environment.Expire] is due.
	Expired bool
	// Stop, if set, is why the environment should stop, unless its turns keep it awake.
	Stop contract.Reason
	// ReviewAt is when the reconciler must look again if the record does not change. It is zero if there is no such time.
	ReviewAt time.Time
}

// Desired returns the state that the environment should be in.
func (e Environment) Desired() Desired {
	if e.Status().Gone() || e.Status() == contract.EnvironmentFailed || e.Instance.Failure != nil {
		return DesiredAbsent
	}
	if e.Status() == contract.EnvironmentStopping || e.Status() == contract.EnvironmentStopped {
		return DesiredStopped
	}
	return DesiredRunning
}

// Next decides what the environment needs, from nothing but its record and the time.
func (e Environment) Next(now time.Time) Plan {
	status := e.Status()
	if status.Ended() {
		return Plan{}
	}
	schedule := ScheduleOf(e)
	expiresAt, savesAt := schedule.ExpiresAt(), schedule.SavesAt()
	stopsAt, reason := schedule.StopsAt()
	plan := Plan{Work: nextWork(e), ReviewAt: sooner(expiresAt, stopsAt), Expired: reached(expiresAt, now)}
	if reached(stopsAt, now) {
		plan.Stop = reason
	}
	if !reached(savesAt, now) {
		plan.ReviewAt = sooner(plan.ReviewAt, savesAt)
	} else if plan.Work == NoWork {
		plan.Work = WorkSave
	}
	if plan.Work == NoWork {
		return plan
	}
	plan.RetryDelay = e.Failures.RetryDelay(now)
	stillCreating := plan.Work == WorkResumeCreate && status != contract.EnvironmentUnknown && !e.Instance.Doubted
	plan.Unsettled = !stillCreating && e.Instance.MayStillAppear(now)
	plan.ReviewAt = sooner(plan.ReviewAt, now.Add(Recheck))
	return plan
}

// nextWork returns what brings the instance of an environment that has not ended closer to the desired state.
func nextWork(e Environment) Work {
	if e.Desired() == DesiredAbsent {
		switch {
		case e.Status().Gone():
			return WorkDestroy
		case e.Instance.Failure != nil:
			return WorkCleanUp
		default:
			return NoWork
		}
	}
	if e.Desired() == DesiredStopped {
		switch {
		case e.Status() == contract.EnvironmentStopping:
			return WorkStop
		case e.Instance.Restless && !e.Instance.HostLost:
			return WorkQuiet
		default:
			return NoWork
		}
	}
	switch {
	case !e.Instance.Sent:
		return WorkCreate
	case !e.Ready() && e.Instance.Origin != 0:
		return WorkWake
	case !e.Ready():
		return WorkResumeCreate
	case e.Outage.Suspected:
		return WorkProbe
	case e.Instance.NeedsExtension(ScheduleOf(e).Horizon()):
		return WorkExtend
	default:
		return NoWork
	}
}
