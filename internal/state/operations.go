package state

import (
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/kv"
)

// Exec is the claim of an exec's operation id. It is written before the command runs.
type Exec struct {
	// Identity is keyed.
	Identity contract.Identity `json:"identity"`
	// Worker runs the command, in the call that Call names, and is done by Deadline.
	Worker   string    `json:"worker"`
	Call     string    `json:"call"`
	Deadline time.Time `json:"deadline"`
	// Reply or Error is set once the outcome is known.
	Reply *contract.ExecReply `json:"reply,omitzero"`
	Error *contract.Error     `json:"error,omitzero"`
}

// Cancel is the claim of the operation id of a cancellation or a clean-up.
type Cancel struct {
	RequestDigest string `json:"requestDigest"`
	Call          string `json:"call"`
}

// ExecKey returns the key of an exec's claim.
func ExecKey(tenant, environmentID, operationID string) string {
	return "exec." + kv.Hash(tenant, "exec", environmentID, operationID)
}

// CancelKey returns the key of a cancellation's claim.
func CancelKey(tenant, environmentID, operationID string) string {
	return "cancel." + kv.Hash(tenant, "cancel", environmentID, operationID)
}

// CleanupKey returns the key of a clean-up's claim.
func CleanupKey(tenant, operationID string) string {
	return "cancel." + kv.Hash(tenant, "cleanup", operationID)
}
