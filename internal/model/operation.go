package model

import (
	"time"

	"github.com/agentmesh/agentmesh/contract"
)

// Operation is the claim of an operation id: of an exec, a cancel, a clean-up or a restore. It is written before the operation has
// any effect, so that a second request under the same id can be told from the first, and compared with it.
type Operation struct {
	// Call is random, and names the request that made the claim.
	Call string `json:"call"`
	// RequestDigest stands for the request of a cancel, a clean-up or a restore.
	RequestDigest string `json:"requestDigest,omitzero"`
	// Undo is the snapshot of what a restore has replaced.
	Undo string `json:"undo,omitzero"`

	// The other fields are for an exec, which cannot be repeated and so keeps its outcome.

	// Identity holds keyed digests of the request.
	Identity contract.Identity `json:"identity,omitzero"`
	// Worker runs the command, and is done by the Deadline.
	Worker   string    `json:"worker,omitzero"`
	Deadline time.Time `json:"deadline,omitzero"`
	// Reply or Error is set once the outcome is known.
	Reply *contract.ExecReply `json:"reply,omitzero"`
	Error *contract.Error     `json:"error,omitzero"`
}
