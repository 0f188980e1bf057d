package model

import (
	"cmp"
	"time"

	"github.com/agentmesh/agentmesh/contract"
)

// These are the transitions of a create: pending, provisioning, and then running, unknown or failed.
// A wake that needs a new sandbox takes the same steps, and has the status waking throughout.

// neverReadyTTL is how long an environment without a lifetime is kept if it never gets ready.
const neverReadyTTL = time.Hour

// BeginInstance makes a new environment, or one that has failed, wait for a worker.
func (e *Environment) BeginInstance(lifetime Lifetime, now time.Time) error {
	e.Instance = Instance{Generation: e.Instance.Generation + 1}
	e.Instance.StartClock(lifetime, now)
	e.TTL = contract.ToMillis(lifetime.TTL)
	if e.Keeping != nil {
		e.Keeping.MaxLifetime, e.Keeping.ExpiryLimit = contract.ToMillis(lifetime.Max), now.Add(lifetime.Max)
	}
	e.ExpiresAt = earlier(now.Add(lifetime.Startup+e.LoadTime()+cmp.Or(lifetime.TTL, neverReadyTTL)), ScheduleOf(*e).ExpiryLimit())
	if e.Fork != nil {
		e.Instance.Host = e.Fork.Ref.Placement.MachineID
		e.Fork.Ref.ConfidentialAttestation = nil
	}
	return e.History.advance(contract.EnvironmentPending, nil, now)
}

// MarkSent records that the provider is about to be asked for the sandbox. The host is empty unless the provider is host-bound.
func (e *Environment) MarkSent(host string, now time.Time) error {
	e.Instance.Sent = true
	e.Instance.Host = host
	if e.Status() == contract.EnvironmentWaking {
		return nil
	}
	return e.History.advance(contract.EnvironmentProvisioning, nil, now)
}

// MarkUnknown records that the provider may or may not have made a sandbox.
func (e *Environment) MarkUnknown(cause *contract.Error, now time.Time) error {
	e.Lease.Release()
	e.Instance.Doubted = e.Status() == contract.EnvironmentWaking
	if e.Status() == contract.EnvironmentUnknown || e.Instance.Doubted {
		return nil
	}
	return e.History.advance(contract.EnvironmentUnknown, cause, now)
}

// Adopt records the id of the sandbox that the provider has made.
func (e *Environment) Adopt(sandboxID string, now time.Time) error {
	e.Instance.SandboxID = sandboxID
	if e.Status() == contract.EnvironmentUnknown {
		return e.History.advance(contract.EnvironmentProvisioning, nil, now)
	}
	return nil
}

// MarkRunning records that the sandbox has passed its probe. The environment's lifetime counts from here.
func (e *Environment) MarkRunning(now time.Time) error {
	if e.Status() == contract.EnvironmentWaking {
		return WakeOf(e).Succeed(now)
	}
	e.settleSecrets(e.Keeping != nil)
	e.ExpiresAt = time.Time{}
	if e.TTL > 0 {
		e.ExpiresAt = earlier(now.Add(e.TTL.Duration()), ScheduleOf(*e).ExpiryLimit())
	}
	e.UsedAt = now
	if e.Keeping != nil {
		e.Saved.Owe()
	}
	if e.Keeping != nil && e.Fork != nil {
		e.Saved.SnapshotID = e.Fork.Content.SnapshotID // A fork can wake from its checkpoint before it has a snapshot of its own.
	}
	return e.History.advance(contract.EnvironmentRunning, nil, now)
}

// MarkFailed records that an instance with a failure has left nothing behind.
func (e *Environment) MarkFailed(now time.Time) error {
	failure := e.Instance.Failure
	e.Instance = Instance{Generation: e.Instance.Generation, Deadline: e.Instance.Deadline}
	if e.Status() == contract.EnvironmentWaking {
		return WakeOf(e).Fail(failure, now)
	}
	return e.History.advance(contract.EnvironmentFailed, failure, now)
}
