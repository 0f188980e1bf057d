package contract

// CleanupKind is what a clean-up removes.
type CleanupKind string

// The values of CleanupKind.
const (
	CleanupCheckpoint CleanupKind = "checkpoint"
	CleanupFork       CleanupKind = "fork"
)

// CleanupRequest is the data of checkpoint.delete and fork.destroy.
type CleanupRequest struct {
	Kind CleanupKind `json:"kind" is:"required,oneof=checkpoint|fork"`
	// TargetID is a checkpointId, or a fork's environmentId.
	TargetID    string `json:"targetId" is:"required,id"`
	Provider    string `json:"provider" is:"required,id"`
	OperationID string `json:"operationId,omitzero" is:"id"`
	// RequestDigest, if given, must be the digest of kind, targetId and provider.
	RequestDigest string `json:"requestDigest,omitzero" is:"digest"`
}

// Digest returns the digest of the request's kind, targetId and provider.
func (r CleanupRequest) Digest() string {
	r.OperationID, r.RequestDigest = "", ""
	return digestOfStruct(r)
}

// Check requires a digest that matches.
func (r CleanupRequest) Check() error { return checkDigest(r.RequestDigest, r.Digest) }

// CleanupStatus says what has become of a clean-up's target.
type CleanupStatus string

// The values of CleanupStatus.
const (
	CleanupDeleted       CleanupStatus = "deleted"
	CleanupAlreadyAbsent CleanupStatus = "already_absent"
	// CleanupInUse is not final: the same request succeeds once the forks are gone.
	CleanupInUse            CleanupStatus = "in_use"
	CleanupConflict         CleanupStatus = "conflict"
	CleanupUnknown          CleanupStatus = "unknown"
	CleanupTransportFailure CleanupStatus = "transport_failure"
)

// Confirmed reports whether the target is known to be absent.
func (s CleanupStatus) Confirmed() bool { return s == CleanupDeleted || s == CleanupAlreadyAbsent }

// CleanupReply answers checkpoint.delete and fork.destroy, and repeats their request.
type CleanupReply struct {
	Kind          CleanupKind   `json:"kind"`
	TargetID      string        `json:"targetId"`
	Provider      string        `json:"provider"`
	OperationID   string        `json:"operationId,omitzero"`
	RequestDigest string        `json:"requestDigest"`
	Status        CleanupStatus `json:"status"`
	Message       string        `json:"message,omitzero"`
	Retryable     *bool         `json:"retryable,omitzero"`
	// BlockingTargetIDs accompanies in_use, and names the live forks.
	BlockingTargetIDs []string `json:"blockingTargetIds,omitzero"`
	// ExistingRequestDigest accompanies a conflict.
	ExistingRequestDigest string `json:"existingRequestDigest,omitzero"`
}
