package state

import (
	"crypto/rand"
	"regexp"
	"strings"

	"github.com/agentmesh/agentmesh/kv"
)

// An id is a prefix, the hash of the key that claimed it, and a random suffix.
// The hash names the record, so that a key and an id lead to the same one and a
// claim is a single write. The suffix keeps the id unique when, after its
// retention, the key is used again.
const (
	environmentPrefix = "env_"
	runPrefix         = "run_"
	checkpointPrefix  = "ckp_"
	suffixLength      = 8
)

var idPattern = regexp.MustCompile(`^(env|run|ckp)_[a-z2-7]{32}$`)

// NewEnvironmentID mints the id that a key would claim. An empty key claims nothing.
func NewEnvironmentID(tenant, key string) string {
	return newID(environmentPrefix, key, tenant, "environment")
}

// NewRunID mints the id that a turn id would claim. An empty one claims nothing.
func NewRunID(tenant, environmentID, turnID string) string {
	return newID(runPrefix, turnID, tenant, "turn", environmentID)
}

// NewForkID mints the id that a fork's key would claim. It is an environment's, but the keys are apart from those of creates.
func NewForkID(tenant, key string) string { return newID(environmentPrefix, key, tenant, "fork") }

// NewExactID is NewForkID for an exact environment.
func NewExactID(tenant, key string) string { return newID(environmentPrefix, key, tenant, "exact") }

// NewCheckpointID mints the id that a checkpoint's key would claim.
func NewCheckpointID(tenant, key string) string {
	return newID(checkpointPrefix, key, tenant, "checkpoint")
}

func newID(prefix, key string, scope ...string) string {
	if key == "" {
		key = rand.Text()
	}
	return prefix + kv.Hash(append(scope, key)...) + strings.ToLower(rand.Text()[:suffixLength])
}

// validID reports whether text that a caller sent may be put in a key or subject.
func validID(prefix, id string) bool {
	return strings.HasPrefix(id, prefix) && idPattern.MatchString(id)
}

// recordKey turns "env_<hash><suffix>" into "env.<hash>", and likewise for runs.
func recordKey(id string) string {
	kind, rest, _ := strings.Cut(id, "_")
	return kind + "." + rest[:kv.HashLength]
}
