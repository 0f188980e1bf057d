package contract

import (
	"encoding/json"
	"slices"
	"strings"
	"time"
)

// Environment is a workspace, a home and the sandbox that they are in, as their tenant sees them.
type Environment struct {
	ID           string            `json:"id"`
	Provider     string            `json:"provider"`
	Backend      string            `json:"backend"`
	Status       EnvironmentStatus `json:"status"`
	Name         string            `json:"name,omitzero"`
	Metadata     json.RawMessage   `json:"metadata,omitzero"`
	BillingOwner string            `json:"billingOwner,omitzero"`
	CreatedAt    time.Time         `json:"createdAt"`
	// IdempotencyKey is the key of the create, if it had one.
	IdempotencyKey string `json:"idempotencyKey,omitzero"`
	// ExpiresAt is when the environment is destroyed. Without it, the environment lasts until its owner destroys it.
	ExpiresAt time.Time `json:"expiresAt,omitzero"`
	// Idle is how long the environment may go unused before it stops. Without it, the environment cannot stop.
	Idle Millis `json:"idleMs,omitzero"`
	// LastUsedAt lags behind the last use by up to a minute.
	LastUsedAt time.Time `json:"lastUsedAt,omitzero"`
	// SnapshotID names the latest snapshot.
	SnapshotID string `json:"snapshotId,omitzero"`
	// RestoredFrom names the snapshot that the files came from when the environment last woke after the loss of its sandbox.
	RestoredFrom string      `json:"restoredFrom,omitzero"`
	EndedAt      time.Time   `json:"endedAt,omitzero"`
	Evaluation   *Evaluation `json:"evaluation,omitzero"`
	// Exact says that it runs only spawned processes, and has no backend.
	Exact bool `json:"exact,omitzero"`
	// SourceCheckpointID is set for a fork.
	SourceCheckpointID string `json:"sourceCheckpointId,omitzero"`
	// Reason says why the environment is stopping, stopped, ending or has ended.
	Reason Reason `json:"reason,omitzero"`
	// Error says why the status is failed or unknown. With the status stopped, it says why the last wake failed.
	Error *Error `json:"error,omitzero"`
}

// EnvironmentStatus is a stage in an environment's life.
type EnvironmentStatus string

// The statuses of an environment.
const (
	// EnvironmentPending is claimed and waits for a worker.
	EnvironmentPending EnvironmentStatus = "pending"
	// EnvironmentProvisioning is being created by a worker.
	EnvironmentProvisioning EnvironmentStatus = "provisioning"
	// EnvironmentRunning has passed a probe and accepts work.
	EnvironmentRunning EnvironmentStatus = "running"
	// EnvironmentStopping is saving its files, and ending its processes.
	EnvironmentStopping EnvironmentStatus = "stopping"
	// EnvironmentStopped keeps its files and runs nothing. Any use wakes it.
	EnvironmentStopped EnvironmentStatus = "stopped"
	// EnvironmentWaking is getting a sandbox that runs, with its files in it.
	EnvironmentWaking EnvironmentStatus = "waking"
	// EnvironmentFailed has no sandbox. An equal create, or env.retry, makes a new attempt.
	EnvironmentFailed EnvironmentStatus = "failed"
	// EnvironmentUnknown may or may not have a sandbox, until a look-up finds one.
	// A running environment also has this status for as long as its sandbox does not answer.
	EnvironmentUnknown EnvironmentStatus = "unknown"
	// EnvironmentDestroying is being removed, irreversibly.
	EnvironmentDestroying EnvironmentStatus = "destroying"
	// EnvironmentDestroyed is confirmed absent.
	EnvironmentDestroyed EnvironmentStatus = "destroyed"
	// EnvironmentExpired is confirmed absent, because its lifetime ran out.
	EnvironmentExpired EnvironmentStatus = "expired"
)

var environmentTransitions = map[EnvironmentStatus][]EnvironmentStatus{
	"":                      {EnvironmentPending},
	EnvironmentPending:      {EnvironmentProvisioning, EnvironmentDestroying},
	EnvironmentProvisioning: {EnvironmentRunning, EnvironmentFailed, EnvironmentUnknown, EnvironmentDestroying},
	EnvironmentUnknown:      {EnvironmentProvisioning, EnvironmentRunning, EnvironmentFailed, EnvironmentStopped, EnvironmentDestroying},
	EnvironmentFailed:       {EnvironmentPending, EnvironmentDestroying},
	EnvironmentRunning:      {EnvironmentUnknown, EnvironmentStopping, EnvironmentStopped, EnvironmentDestroying},
	EnvironmentStopping:     {EnvironmentStopped, EnvironmentRunning, EnvironmentDestroying},
	EnvironmentStopped:      {EnvironmentWaking, EnvironmentStopping, EnvironmentDestroying},
	EnvironmentWaking:       {EnvironmentRunning, EnvironmentStopped, EnvironmentDestroying},
	EnvironmentDestroying:   {EnvironmentDestroyed, EnvironmentExpired},
}

// CanBecome reports whether next may directly follow s.
func (s EnvironmentStatus) CanBecome(next EnvironmentStatus) bool {
	return slices.Contains(environmentTransitions[s], next)
}

// Starting reports whether a create is still under way.
func (s EnvironmentStatus) Starting() bool {
	return s == EnvironmentPending || s == EnvironmentProvisioning
}

// Asleep reports whether the environment is stopping, stopped or waking, so that work has to wait for a wake.
func (s EnvironmentStatus) Asleep() bool {
	return s == EnvironmentStopping || s == EnvironmentStopped || s == EnvironmentWaking
}

// Ended reports whether the sandbox is confirmed absent for good.
func (s EnvironmentStatus) Ended() bool {
	return s == EnvironmentDestroyed || s == EnvironmentExpired
}

// Gone reports whether the environment has ended or is being destroyed.
func (s EnvironmentStatus) Gone() bool { return s == EnvironmentDestroying || s.Ended() }

// Reason says why an environment stopped or ended, or why a turn ended.
type Reason string

// The reasons. Clients should expect others in later releases.
const (
	// ReasonRequested means that a caller stopped or destroyed the environment, or cancelled the turn.
	ReasonRequested Reason = "requested"
	// ReasonExpired means that the environment's lifetime ran out.
	ReasonExpired Reason = "expired"
	// ReasonIdle means that the environment stopped because nobody used it.
	ReasonIdle Reason = "idle"
	// ReasonMaxLifetime means that the environment stopped because its sandbox had run for as long as one may.
	ReasonMaxLifetime Reason = "max_lifetime"
	// ReasonProviderStopped means that the provider stopped the sandbox by itself, and keeps its files.
	ReasonProviderStopped Reason = "provider_stopped"
	// ReasonMoving means that the environment stopped in order to go to another provider or host.
	ReasonMoving Reason = "moving"
	// ReasonRestoring means that the environment stopped so that its files can be put back to a snapshot.
	ReasonRestoring Reason = "restoring"
	// ReasonSandboxLost means that the sandbox died, or that the provider no longer has it.
	ReasonSandboxLost Reason = "sandbox_lost"
	// ReasonDestroyed means that the turn's environment was destroyed.
	ReasonDestroyed Reason = "environment_destroyed"
	// ReasonSuperseded means that a later turn of the session has interrupted this one.
	ReasonSuperseded Reason = "superseded"
	// ReasonExit means that the turn's command exited with a status other than 0.
	ReasonExit Reason = "exit"
	// ReasonAgentFailed means that the agent reported an error, or ended in mid-turn.
	ReasonAgentFailed Reason = "agent_failed"
	// ReasonPermissionDenied means that the agent stopped because it was denied a tool.
	ReasonPermissionDenied Reason = "permission_denied"
	// ReasonTimeout means that the turn ran past its timeoutMs.
	ReasonTimeout Reason = "timeout"
	// ReasonLogLimit means that the turn's log reached its size limit.
	ReasonLogLimit Reason = "log_limit"
	// ReasonBudgetExceeded means that the turn asked for a call of its model after a budget was spent.
	ReasonBudgetExceeded Reason = "budget_exceeded"
	// ReasonOutOfMemory means that the turn passed its sandbox's limit on memory or on processes.
	ReasonOutOfMemory Reason = "out_of_memory"
	// ReasonDiskFull means that the turn passed its sandbox's limit on disk, or took the host's disk down to its floor.
	ReasonDiskFull Reason = "disk_full"
	// ReasonStartFailed means that the turn could not be started and did not run.
	ReasonStartFailed Reason = "start_failed"
	// ReasonInterrupted means that the turn was lost and may have run, in part or whole.
	ReasonInterrupted Reason = "interrupted"
	// ReasonHostLost stops the environments, and ends the turns, of a host that has had no worker for too long.
	ReasonHostLost Reason = "host_lost"
	// ReasonAbandoned ends a turn whose job has kept failing.
	ReasonAbandoned Reason = "abandoned"
	// ReasonExposed appears in an error. It means that a profile was trained on its evaluation's held-out set.
	ReasonExposed Reason = "held_out_exposed"
	// ReasonNoWorker appears in an error. It means that the mesh answers, but has no worker that could do the work.
	ReasonNoWorker Reason = "no_worker"
	// ReasonTokenExpired appears in an error. It means that the request would succeed with a new token.
	ReasonTokenExpired Reason = "token_expired"
)

// Creation says whether a keyed call made something or found it.
type Creation string

// The values of Creation.
const (
	Created  Creation = "created"
	Replayed Creation = "replayed"
)

// GetEnvironmentRequest is the data of env.get. It takes the id or the key.
type GetEnvironmentRequest struct {
	EnvironmentID  string `json:"environmentId,omitzero" is:"id"`
	IdempotencyKey string `json:"idempotencyKey,omitzero" is:"id"`
	// Wait delays the reply by up to this long, while the environment is pending, provisioning, stopping or waking.
	Wait Millis `json:"waitMs,omitzero" is:"min=0"`
}

// Check requires exactly one of the id and the key.
func (r GetEnvironmentRequest) Check() error {
	if (r.EnvironmentID == "") == (r.IdempotencyKey == "") {
		return violate("environmentId", "or idempotencyKey is required, but not both")
	}
	return nil
}

// EnvironmentReply answers env.get, env.retry, env.extend, env.stop, env.wake, env.move and env.destroy, and is the
// data of an environment's status event.
type EnvironmentReply struct {
	Environment Environment `json:"environment"`
}

// ListEnvironmentsRequest is the data of env.list. Every given filter must match.
type ListEnvironmentsRequest struct {
	Name string `json:"name,omitzero"`
	// Search is a part of the name, the idempotency key or the id, in any case.
	Search string `json:"search,omitzero"`
	// Metadata is an object, each of whose members must equal the environment's.
	Metadata json.RawMessage   `json:"metadata,omitzero"`
	Status   EnvironmentStatus `json:"status,omitzero" is:"oneof=pending|provisioning|running|stopping|stopped|waking|failed|unknown|destroying|destroyed|expired"`
	Limit    int               `json:"limit,omitzero" is:"min=1"`
	Cursor   string            `json:"cursor,omitzero"`
	// NewestFirst turns the order round. Send it with every page.
	NewestFirst bool `json:"newestFirst,omitzero"`
}

// Matches reports whether env passes the request's filters.
func (r ListEnvironmentsRequest) Matches(env Environment) bool {
	if (r.Name != "" && r.Name != env.Name) || (r.Status != "" && r.Status != env.Status) {
		return false
	}
	search := strings.ToLower(r.Search)
	found := func(text string) bool { return strings.Contains(strings.ToLower(text), search) }
	if !found(env.Name) && !found(env.IdempotencyKey) && !found(env.ID) {
		return false
	}
	if r.Metadata == nil {
		return true
	}
	// Absent metadata does not parse, which leaves a value with no members.
	wanted, _ := parseObject(r.Metadata)
	actual, _ := parseObject(env.Metadata)
	for _, m := range wanted.Members {
		if member := actual.Get(m.Name); !member.Present() || !slices.Equal(member.Canonical(), m.Value.Canonical()) {
			return false
		}
	}
	return true
}

// ListEnvironmentsReply is a page of environments, in the order of their creation or its reverse. Only a missing
// NextCursor ends the list: a page may be short, or empty, before that.
type ListEnvironmentsReply struct {
	Environments []Environment `json:"environments"`
	NextCursor   string        `json:"nextCursor,omitzero"`
}

// ExtendRequest is the data of env.extend.
type ExtendRequest struct {
	EnvironmentID string `json:"environmentId" is:"required,id"`
	// TTL counts from now. It never shortens a lifetime, so a retry is harmless.
	// An environment without an expiry is kept awake for this long instead.
	TTL Millis `json:"ttlMs" is:"required,min=1"`
}

// MoveRequest is the data of env.move. It needs a provider, a machine or both.
type MoveRequest struct {
	EnvironmentID string `json:"environmentId" is:"required,id"`
	// Provider defaults to the environment's present one.
	Provider string `json:"provider,omitzero" is:"id"`
	// MachineID is a host of that provider, as provider.list shows it.
	MachineID string `json:"machineId,omitzero" is:"id"`
	// FromSnapshot lets the move go on from the latest snapshot if the sandbox is out of reach, and may have files that this lacks.
	FromSnapshot bool `json:"fromSnapshot,omitzero"`
}

// Check requires a target.
func (r MoveRequest) Check() error {
	if r.Provider == "" && r.MachineID == "" {
		return violate("provider", "or machineId is required")
	}
	return nil
}

// DestroyRequest is the data of env.destroy.
type DestroyRequest struct {
	EnvironmentID string `json:"environmentId" is:"required,id"`
}
