package model

import (
	"strconv"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/kv"
)

// Checkpoint is the record of one checkpoint's idempotency key.
type Checkpoint struct {
	Tenant      string              `json:"tenant"`
	Ref         contract.Checkpoint `json:"ref"`
	Name        string              `json:"name,omitzero"`
	TraceParent string              `json:"traceparent,omitzero"`

	// These are copied from the source, because a checkpoint outlives it. Input has no secret values.
	Input       contract.CreateInput `json:"input"`
	ProfileName string               `json:"profileName,omitzero"`
	Evaluation  *contract.Evaluation `json:"evaluation,omitzero"`
	// Masked holds the source's secret values, which the output of forks is masked for too.
	Masked []string `json:"masked,omitzero"`
	Binding

	Status    contract.CheckpointStatus `json:"status"`
	ChangedAt time.Time                 `json:"changedAt"`
	// ExpiresAt is zero for a checkpoint that lasts until it is deleted.
	ExpiresAt time.Time `json:"expiresAt,omitzero"`
	// SourceHostBound is for a source that had no sandbox, and so no host, when the checkpoint was taken.
	SourceHostBound bool `json:"sourceHostBound,omitzero"`
	// Of, if set, is the source's snapshot that the checkpoint names. The source's sandbox is not needed then.
	Of      string `json:"of,omitzero"`
	Attempt int    `json:"attempt"`
	// Quiet says that the source had no open turn after it was given this attempt's capture.
	Quiet bool `json:"quiet,omitzero"`
	// Failure says that the attempt has failed. While the status is still pending, its clean-up remains.
	Failure *contract.Error `json:"failure,omitzero"`
	Content Content         `json:"content,omitzero"`
	// Forks has a hold for each fork that is live or being admitted. It may also have some for forks that have ended.
	Forks Holds `json:"forks,omitzero"`
	JobState
}

// Content says where a checkpoint is kept.
type Content struct {
	// SnapshotID names the one snapshot in the checkpoint's own Timeline, which keeps Bytes.
	Timeline   string `json:"timeline,omitzero"`
	SnapshotID string `json:"snapshotId,omitzero"`
	Bytes      int64  `json:"bytes,omitzero"`
	// Object is an archive that the first release has stored.
	Object Object `json:"object,omitzero"`
	// ProviderSnapshot is the provider's own copy of the whole sandbox. If there is one, forks start from it.
	ProviderSnapshot string `json:"snapshot,omitzero"`
}

// Size returns how many bytes the mesh stores for it.
func (c Content) Size() int64 { return c.Bytes + c.Object.Bytes }

// Owner names what the current attempt writes, so that a late clean-up cannot remove what the next attempt wrote.
func (c Checkpoint) Owner() string { return c.Ref.CheckpointID + "-" + strconv.Itoa(c.Attempt) }

// Capturing reports whether the attempt still needs its source.
func (c Checkpoint) Capturing() bool {
	return c.Status == contract.CheckpointPending && c.Failure == nil
}

// HostBound reports whether the provider's sandboxes each live on one host.
func (c Checkpoint) HostBound() bool { return c.Host != "" || c.SourceHostBound }

// CaptureDeadline returns the time by which a checkpoint that is capturing must be done.
func (c Checkpoint) CaptureDeadline() time.Time { return c.ChangedAt.Add(contract.MaxTransferTime) }

// NeedsWorker reports whether there is something to capture or to remove.
func (c Checkpoint) NeedsWorker() bool {
	return c.Status == contract.CheckpointPending || c.Status == contract.CheckpointDeleting
}

// Route returns the workers that can do the checkpoint's job. Only a capture needs the source's host.
func (c Checkpoint) Route() Route {
	if c.Capturing() && c.Of == "" {
		return Route{Provider: c.Ref.Provider, Host: c.Host}
	}
	return Route{Provider: c.Ref.Provider}
}

// View returns the checkpoint as its tenant sees it.
func (c Checkpoint) View() contract.StoredCheckpoint {
	return contract.StoredCheckpoint{
		Checkpoint: c.Ref, Name: c.Name, Status: c.Status, ExpiresAt: c.ExpiresAt, Error: c.Failure,
		SnapshotID: c.Content.SnapshotID, Bytes: c.Content.Size(),
	}
}

// InheritedSecrets returns the source's secret values. A fork's files may hold them, even if they have been replaced since.
func (c Checkpoint) InheritedSecrets() []string { return fitting(c.Masked) }

// RequireReady returns why the checkpoint cannot be forked, or nil.
func (c Checkpoint) RequireReady() *contract.Error {
	id := c.Ref.CheckpointID
	switch c.Status {
	case contract.CheckpointReady:
		return nil
	case contract.CheckpointPending:
		return contract.Errorf(contract.FailedPrecondition, "checkpoint %s is still being taken; look it up until it is found", id).
			WithRetry()
	case contract.CheckpointFailed:
		return c.Failure
	default:
		return contract.Errorf(contract.Gone, "checkpoint %s is %s; take another under a new key", id, c.Status)
	}
}

func (c *Checkpoint) become(status contract.CheckpointStatus, now time.Time) {
	c.Status = status
	c.ChangedAt = now
	c.Failures = FailureStreak{}
}

// BeginAttempt makes a new checkpoint, or one that has failed, wait for a worker.
func (c *Checkpoint) BeginAttempt(source Environment, retention time.Duration, now time.Time) {
	c.Input, c.ProfileName, c.Evaluation, c.Masked = source.Input, source.ProfileName, source.Evaluation, source.KnownSecrets()
	c.Binding = source.Instance.Binding()
	c.Attempt++
	c.Quiet = false
	c.Failure = nil
	c.ExpiresAt = time.Time{}
	if retention > 0 {
		c.ExpiresAt = now.Add(retention)
	}
	c.become(contract.CheckpointPending, now)
}

// MarkReady records the captured content, unless the checkpoint was given up or deleted meanwhile.
func (c *Checkpoint) MarkReady(content Content, now time.Time) error {
	if !c.Capturing() {
		return kv.ErrUnchanged
	}
	c.Content = content
	c.Lease.Release()
	c.become(contract.CheckpointReady, now)
	return nil
}

// Fail records why the given attempt cannot succeed. The status becomes failed once a worker has removed what it wrote.
func (c *Checkpoint) Fail(attempt int, failure *contract.Error) error {
	if !c.Capturing() || c.Attempt != attempt {
		return kv.ErrUnchanged
	}
	c.Failure = failure
	return nil
}

// BeginDeleting decides that a checkpoint without forks is deleted. One that has failed has no content, and is deleted at once.
func (c *Checkpoint) BeginDeleting(now time.Time) {
	if c.Status == contract.CheckpointFailed {
		c.become(contract.CheckpointDeleted, now)
		return
	}
	c.become(contract.CheckpointDeleting, now)
}

// MarkRemoved records that nothing of the attempt is left.
func (c *Checkpoint) MarkRemoved(now time.Time) {
	c.Lease.Release()
	c.Masked, c.Content, c.Input = nil, Content{}, contract.CreateInput{}
	if c.Status == contract.CheckpointDeleting {
		c.become(contract.CheckpointDeleted, now)
		return
	}
	c.become(contract.CheckpointFailed, now)
}
