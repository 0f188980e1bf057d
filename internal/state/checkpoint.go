package state

import (
	"strconv"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/store/objects"
	"github.com/agentmesh/agentmesh/kv"
)

// Checkpoint is the record of one checkpoint key. Its methods are its transitions, and do no I/O.
type Checkpoint struct {
	Tenant      string              `json:"tenant"`
	Ref         contract.Checkpoint `json:"ref"`
	Name        string              `json:"name,omitzero"`
	TraceParent string              `json:"traceparent,omitzero"`
	// These are the source's, since a checkpoint outlives it. Input has no secret values.
	Input      contract.CreateInput `json:"input"`
	Evaluation *contract.Evaluation `json:"evaluation,omitzero"`
	Host       string               `json:"host,omitzero"`
	SandboxID  string               `json:"sandboxId"`
	// Masked holds the source's secret values, which its forks mask too.
	Masked []string `json:"masked,omitzero"`

	Status    contract.CheckpointStatus `json:"status"`
	ChangedAt time.Time                 `json:"changedAt"`
	ExpiresAt time.Time                 `json:"expiresAt"`
	Attempt   int                       `json:"attempt"`
	// Budget, if set, is the room that the tenant's limit leaves.
	Budget int64 `json:"budget,omitzero"`
	// Quiet says that no turn was open once the source knew of this attempt.
	Quiet bool `json:"quiet,omitzero"`
	// Failure says that the attempt is lost. While the status is pending, its clean-up remains.
	Failure *contract.Error `json:"failure,omitzero"`
	Content Content         `json:"content,omitzero"`
	// Forks has a hold for each fork that is live, or may yet be, and for some that have ended.
	Forks holds `json:"forks,omitzero"`

	Lease   kv.Lease `json:"lease,omitzero"`
	Trouble Trouble  `json:"trouble,omitzero"`
}

// Content is where a checkpoint is kept: in the object store, or as a provider's snapshot.
type Content struct {
	Object   objects.Ref `json:"object,omitzero"`
	Snapshot string      `json:"snapshot,omitzero"`
}

// Owner names what the attempt writes, so that a late clean-up cannot reach the next attempt's.
func (c Checkpoint) Owner() string { return c.Ref.CheckpointID + "-" + strconv.Itoa(c.Attempt) }

// Capturing reports whether the attempt still needs its source.
func (c Checkpoint) Capturing() bool {
	return c.Status == contract.CheckpointPending && c.Failure == nil
}

// NeedsWorker reports whether there is something to capture or to remove.
func (c Checkpoint) NeedsWorker() bool {
	return c.Status == contract.CheckpointPending || c.Status == contract.CheckpointDeleting
}

// Route leads to the source's host only while that is needed.
func (c Checkpoint) Route() Route {
	if c.Capturing() {
		return Route{c.Ref.Provider, c.Host}
	}
	return Route{Provider: c.Ref.Provider}
}

// View returns the checkpoint as its tenant sees it.
func (c Checkpoint) View() contract.StoredCheckpoint {
	return contract.StoredCheckpoint{Checkpoint: c.Ref, Name: c.Name, Status: c.Status, Bytes: c.Content.Object.Bytes, ExpiresAt: c.ExpiresAt, Error: c.Failure}
}

func (c *Checkpoint) become(status contract.CheckpointStatus) {
	c.Status, c.ChangedAt, c.Trouble = status, Now(), Trouble{}
}

// BeginAttempt queues a new record, or a failed one again.
func (c *Checkpoint) BeginAttempt(source Environment, retention time.Duration) {
	c.Input, c.Evaluation, c.Host, c.SandboxID = source.Input, source.Evaluation, source.Attempt.Host, source.Attempt.SandboxID
	c.Masked = source.Masked
	c.Attempt, c.Quiet, c.Failure, c.ExpiresAt = c.Attempt+1, false, nil, Now().Add(retention)
	c.become(contract.CheckpointPending)
}

// Settle records how a capture ended, unless the checkpoint has been given up or doomed meanwhile.
func (c *Checkpoint) Settle(content Content, failure *contract.Error) error {
	if !c.Capturing() {
		return kv.ErrUnchanged
	}
	if c.Failure = failure; failure == nil {
		c.Content = content
		c.Lease.Release()
		c.become(contract.CheckpointReady)
	}
	return nil
}

// BeginDeleting dooms a checkpoint that has no fork.
func (c *Checkpoint) BeginDeleting() {
	if c.Status == contract.CheckpointFailed {
		c.become(contract.CheckpointDeleted)
	} else {
		c.become(contract.CheckpointDeleting)
	}
}

// MarkRemoved notes that the attempt has left nothing.
func (c *Checkpoint) MarkRemoved() error {
	c.Lease.Release()
	c.Masked = nil
	if c.Content, c.Input = (Content{}), (contract.CreateInput{}); c.Status == contract.CheckpointDeleting {
		c.become(contract.CheckpointDeleted)
	} else {
		c.become(contract.CheckpointFailed)
	}
	return nil
}

// RequireReady returns why the checkpoint cannot be forked, or nil.
func (c Checkpoint) RequireReady() *contract.Error {
	switch id := c.Ref.CheckpointID; c.Status {
	case contract.CheckpointReady:
		return nil
	case contract.CheckpointPending:
		return contract.Errorf(contract.FailedPrecondition, "checkpoint %s is still being taken; look it up until it is found", id).WithRetry()
	case contract.CheckpointFailed:
		return c.Failure
	default:
		return contract.Errorf(contract.Gone, "checkpoint %s is %s; take another under a new key", id, c.Status)
	}
}
