package model

import (
	"slices"
	"time"

	"github.com/agentmesh/agentmesh/kv"
)

// Capture tells an environment's turns to wait for one attempt at a checkpoint.
//
// A checkpoint writes its capture before it looks for open turns, and a turn is open before it reads the captures.
// So at least one of the two sees the other.
type Capture struct {
	CheckpointID string    `json:"checkpointId"`
	Attempt      int       `json:"attempt"`
	Until        time.Time `json:"until"`
}

// Active reports whether the capture still holds.
func (c Capture) Active(now time.Time) bool { return now.Before(c.Until) }

// Captures are the checkpoints that are being taken of an environment, or just were.
type Captures []Capture

// resumeTime is how long a provider may still report a sandbox as paused after it has taken the snapshot.
const resumeTime = 2 * time.Second

// Active reports whether a sandbox that seems to have stopped may only be paused for a checkpoint.
func (cs Captures) Active(now time.Time) bool {
	return slices.ContainsFunc(cs, func(c Capture) bool { return c.Active(now) })
}

// Until returns when the last of the captures runs out.
func (cs Captures) Until() (until time.Time) {
	for _, c := range cs {
		until = later(until, c.Until)
	}
	return until
}

// Begin adds the capture of a checkpoint's current attempt, and drops those that are over.
func (cs *Captures) Begin(checkpoint Checkpoint, now time.Time) {
	id := checkpoint.Ref.CheckpointID
	*cs = slices.DeleteFunc(*cs, func(other Capture) bool {
		return !other.Active(now) || (other.CheckpointID == id && other.Attempt <= checkpoint.Attempt)
	})
	*cs = append(*cs, Capture{CheckpointID: id, Attempt: checkpoint.Attempt, Until: checkpoint.CaptureDeadline()})
}

// End lets the capture of a checkpoint's current attempt run out, as soon as the provider has had time to resume the sandbox.
func (cs Captures) End(checkpoint Checkpoint, now time.Time) error {
	ends := now.Add(resumeTime)
	for i, c := range cs {
		if c.CheckpointID == checkpoint.Ref.CheckpointID && c.Attempt == checkpoint.Attempt && c.Until.After(ends) {
			cs[i].Until = ends
			return nil
		}
	}
	return kv.ErrUnchanged
}
