package contract

import (
	"cmp"
	"encoding/json"
	"time"

	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

// MaxForks bounds the live forks of one checkpoint.
const MaxForks = 1000

// CheckpointRequest is the data of checkpoint.create. It takes a source or an environmentId.
type CheckpointRequest struct {
	// Source is the whole controlRef of a turn that has ended. Its environment is captured as it is now.
	Source ControlRef `json:"source,omitzero"`
	// EnvironmentID is captured as it is now or, with a SnapshotID, as it was then.
	EnvironmentID  string          `json:"environmentId,omitzero" is:"id"`
	SnapshotID     string          `json:"snapshotId,omitzero" is:"id"`
	Name           string          `json:"name,omitzero" is:"id"`
	Metadata       json.RawMessage `json:"metadata,omitzero"`
	IdempotencyKey string          `json:"idempotencyKey,omitzero" is:"id"`
	// RequestDigest, if given, must be the digest of the members above, less the key.
	RequestDigest string `json:"requestDigest,omitzero" is:"digest"`
	// Wait bounds the wait for the outcome, and defaults to a minute.
	Wait *Millis `json:"waitMs,omitzero" is:"min=0"`
}

// Digest returns the digest of what the request captures, and of its name and metadata.
func (r CheckpointRequest) Digest() string {
	r.IdempotencyKey, r.RequestDigest, r.Wait = "", "", nil
	return digestOfStruct(r)
}

// Check requires an exact source or an environment, and a digest that matches.
func (r CheckpointRequest) Check() error {
	if err := checkSource(r.Source, r.EnvironmentID); err != nil {
		return err
	}
	if r.SnapshotID != "" && r.EnvironmentID == "" {
		return violate("snapshotId", "goes with environmentId, and not with source")
	}
	if err := checkEchoed(r.Metadata); err != nil {
		return err
	}
	return checkDigest(r.RequestDigest, r.Digest)
}

func checkSource(source ControlRef, environmentID string) error {
	if (source == ControlRef{}) == (environmentID == "") {
		return violate("source", "or environmentId is required, but not both")
	}
	if environmentID != "" {
		return nil
	}
	return requireExact(source)
}

func requireExact(source ControlRef) error {
	if !source.Exact() {
		return violate("source", "must be the whole controlRef that turn.start returned")
	}
	return nil
}

// checkEchoed bounds metadata that replies repeat. A fork's record and replies hold it beside the input of the fork's
// source, and both must fit in a message.
func checkEchoed(metadata json.RawMessage) error {
	const limit = 64 << 10
	if len(metadata) > limit {
		return jsonx.Oversize("metadata", limit)
	}
	return nil
}

func checkDigest(given string, compute func() string) error {
	if given != "" && given != compute() {
		return violate("requestDigest", "is not the digest of this request; leave it out to have it computed")
	}
	return nil
}

func checkTime(field, text string) error {
	if _, err := time.Parse(time.RFC3339Nano, text); err != nil {
		return violate(field, "must be an RFC 3339 timestamp")
	}
	return nil
}

// Timestamp formats a time as the refs of checkpoints and forks hold it. Digests cover this text.
func Timestamp(t time.Time) string { return t.UTC().Format("2006-01-02T15:04:05.000Z") }

// Checkpoint is the ref that identifies a checkpoint. A request for a fork must repeat all of it.
type Checkpoint struct {
	CheckpointID string `json:"checkpointId" is:"required,id"`
	Provider     string `json:"provider" is:"required,id"`
	// A checkpoint has a Source or an EnvironmentID, as its request had.
	Source         ControlRef      `json:"source,omitzero"`
	EnvironmentID  string          `json:"environmentId,omitzero" is:"id"`
	IdempotencyKey string          `json:"idempotencyKey" is:"required,id"`
	RequestDigest  string          `json:"requestDigest" is:"required,digest"`
	CreatedAt      string          `json:"createdAt" is:"required"`
	Metadata       json.RawMessage `json:"metadata,omitzero"`
}

// Check applies the rules that span the ref's members.
func (c Checkpoint) Check() error {
	if err := checkSource(c.Source, c.EnvironmentID); err != nil {
		return err
	}
	if c.EnvironmentID == "" && c.Provider != c.Source.Provider {
		return violate("provider", "must be that of the source")
	}
	return checkTime("createdAt", c.CreatedAt)
}

// SourceEnvironmentID returns the environment that the checkpoint was taken of.
func (c Checkpoint) SourceEnvironmentID() string {
	return cmp.Or(c.EnvironmentID, c.Source.EnvironmentID)
}

// Equal reports whether two refs are the same, whatever the order of their metadata.
func (c Checkpoint) Equal(other Checkpoint) bool { return digestOfStruct(c) == digestOfStruct(other) }

// ForkRequest is the data of fork.create.
type ForkRequest struct {
	Checkpoint Checkpoint      `json:"checkpoint" is:"required"`
	Name       string          `json:"name,omitzero" is:"id"`
	Metadata   json.RawMessage `json:"metadata,omitzero"`
	// Placement of the kind "provider" leaves the choice to the mesh. On local, a machineId chooses the host.
	Placement      Placement            `json:"placement" is:"required"`
	Confidential   *ConfidentialRequest `json:"confidential,omitzero"`
	IdempotencyKey string               `json:"idempotencyKey,omitzero" is:"id"`
	// RequestDigest, if given, must be the digest of checkpoint, name, metadata, placement and confidential.
	RequestDigest string `json:"requestDigest,omitzero" is:"digest"`
	// TTL, Idle, Snapshots and Budget are as for env.create.
	TTL       Millis `json:"ttlMs,omitzero" is:"min=1"`
	Idle      Millis `json:"idleMs,omitzero" is:"min=1"`
	Snapshots *bool  `json:"snapshots,omitzero"`
	Budget    Budget `json:"budget,omitzero"`
	// Wait bounds the wait for the outcome, and defaults to a minute.
	Wait *Millis `json:"waitMs,omitzero" is:"min=0"`
}

// Digest returns the digest of the request's checkpoint, name, metadata, placement and confidential.
func (r ForkRequest) Digest() string {
	r.IdempotencyKey, r.RequestDigest, r.TTL, r.Idle, r.Snapshots, r.Budget, r.Wait = "", "", 0, 0, nil, Budget{}, nil
	return digestOfStruct(r)
}

// Check requires a digest that matches.
func (r ForkRequest) Check() error {
	if err := checkEchoed(r.Metadata); err != nil {
		return err
	}
	return checkDigest(r.RequestDigest, r.Digest)
}

// Fork is the ref that identifies a fork. The fork itself is an environment like any other.
type Fork struct {
	Provider              string     `json:"provider"`
	EnvironmentID         string     `json:"environmentId"`
	SourceEnvironmentID   string     `json:"sourceEnvironmentId"`
	Source                ControlRef `json:"source,omitzero"`
	SourceCheckpointID    string     `json:"sourceCheckpointId"`
	IdempotencyKey        string     `json:"idempotencyKey"`
	RequestDigest         string     `json:"requestDigest"`
	CreatedAt             string     `json:"createdAt"`
	Placement             Placement  `json:"placement"`
	ConfidentialRequested bool       `json:"confidentialRequested"`
	// ConfidentialAttestation is the provider's claim. Only attestation.verify says whether it holds.
	ConfidentialAttestation *Attestation    `json:"confidentialAttestation,omitzero"`
	Metadata                json.RawMessage `json:"metadata,omitzero"`
}

// BranchStatus says what became of the checkpoint or fork that has an idempotency key.
type BranchStatus string

// The values of BranchStatus. A create answers created or replayed, a look-up found or not_found.
const (
	BranchCreated  BranchStatus = "created"
	BranchReplayed BranchStatus = "replayed"
	BranchFound    BranchStatus = "found"
	BranchNotFound BranchStatus = "not_found"
	// BranchConflict means that the key was first used for a different request.
	BranchConflict BranchStatus = "conflict"
	// BranchUnknown means that there is no outcome yet. Look the key up, or send the create again.
	BranchUnknown BranchStatus = "unknown"
)

// BranchReply answers checkpoint.create, checkpoint.lookup, fork.create and fork.lookup.
type BranchReply struct {
	Status         BranchStatus `json:"status"`
	IdempotencyKey string       `json:"idempotencyKey"`
	// RequestDigest is absent only if the status is not_found and the look-up gave no digest.
	RequestDigest string `json:"requestDigest,omitzero"`
	// Checkpoint or Environment accompanies created, replayed and found.
	Checkpoint  *Checkpoint `json:"checkpoint,omitzero"`
	Environment *Fork       `json:"environment,omitzero"`
	// ExistingRequestDigest accompanies a conflict.
	ExistingRequestDigest string `json:"existingRequestDigest,omitzero"`
	Message               string `json:"message,omitzero"`
	Retryable             *bool  `json:"retryable,omitzero"`
	// Admitted accompanies unknown, if it was this call that claimed the key.
	Admitted bool `json:"admitted,omitzero"`
	// Error accompanies not_found, if the key's create has failed or what it made is gone.
	Error *Error `json:"error,omitzero"`
}

// LookupRequest is the data of checkpoint.lookup and fork.lookup, which have no effect.
type LookupRequest struct {
	IdempotencyKey string `json:"idempotencyKey" is:"required,id"`
	// RequestDigest is the digest of the create. Without it, the look-up finds whatever has the key.
	RequestDigest string `json:"requestDigest,omitzero" is:"digest"`
	// Wait delays the reply by up to this long, while there is no outcome yet.
	Wait Millis `json:"waitMs,omitzero" is:"min=0"`
}

// CheckpointStatus is a stage in a checkpoint's life.
type CheckpointStatus string

// The statuses of a checkpoint.
const (
	CheckpointPending CheckpointStatus = "pending"
	CheckpointReady   CheckpointStatus = "ready"
	// CheckpointFailed means that nothing was stored. An equal create makes a new attempt.
	CheckpointFailed   CheckpointStatus = "failed"
	CheckpointDeleting CheckpointStatus = "deleting"
	CheckpointDeleted  CheckpointStatus = "deleted"
)

// StoredCheckpoint answers checkpoint.get.
type StoredCheckpoint struct {
	Checkpoint Checkpoint       `json:"checkpoint"`
	Name       string           `json:"name,omitzero"`
	Status     CheckpointStatus `json:"status"`
	// SnapshotID is the snapshot that the checkpoint names, if its provider has snapshots.
	SnapshotID string `json:"snapshotId,omitzero"`
	// Bytes is what the checkpoint keeps in the mesh's store. It may share that with its environment.
	Bytes int64 `json:"bytes,omitzero"`
	// ExpiresAt is when the checkpoint is deleted. If it still has a live fork then, it is deleted after its last fork.
	// Without it, the checkpoint lasts until its owner deletes it.
	ExpiresAt time.Time `json:"expiresAt,omitzero"`
	Error     *Error    `json:"error,omitzero"`
}

// GetCheckpointRequest is the data of checkpoint.get.
type GetCheckpointRequest struct {
	CheckpointID string `json:"checkpointId" is:"required,id"`
}

// ListCheckpointsRequest is the data of checkpoint.list.
type ListCheckpointsRequest struct {
	EnvironmentID string `json:"environmentId,omitzero" is:"id"`
	Limit         int    `json:"limit,omitzero" is:"min=1"`
	Cursor        string `json:"cursor,omitzero"`
}

// ListCheckpointsReply is a page of the checkpoints that are not deleted, oldest first. Only a missing NextCursor ends the list.
type ListCheckpointsReply struct {
	Checkpoints []StoredCheckpoint `json:"checkpoints"`
	NextCursor  string             `json:"nextCursor,omitzero"`
}
