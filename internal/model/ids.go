package model

import (
	"crypto/rand"
	"regexp"
	"strings"

	"github.com/agentmesh/agentmesh/kv"
)

// Kind is a kind of record. It is the prefix of the record's id, and the first token of its key.
type Kind string

// The kinds of record that have ids.
const (
	KindEnvironment Kind = "env"
	KindTurn        Kind = "run"
	KindCheckpoint  Kind = "ckp"
)

// An id is its kind, the hash of the idempotency key that claimed it, and a random suffix.
// The hash names the record, so a key and an id lead to the same record and a claim is a single write.
// The suffix keeps the id unique when the key is used again after its retention.
const suffixLength = 8

var idPattern = regexp.MustCompile(`^(env|run|ckp)_[a-z2-7]{32}$`)

// NewEnvironmentID returns a new id for the key of an env.create. An empty key gives an id that no other call can claim.
func NewEnvironmentID(tenant, key string) string {
	return newID(KindEnvironment, key, tenant, "environment")
}

// NewForkID returns a new environment id for the key of a fork.create. Such keys are separate from those of env.create.
func NewForkID(tenant, key string) string { return newID(KindEnvironment, key, tenant, "fork") }

// NewExactID returns a new environment id for the key of an exact.create. Such keys are separate from the others.
func NewExactID(tenant, key string) string { return newID(KindEnvironment, key, tenant, "exact") }

// NewRunID returns a new run id for a turn id, which is the idempotency key of a turn within its environment.
func NewRunID(tenant, environmentID, turnID string) string {
	return newID(KindTurn, turnID, tenant, "turn", environmentID)
}

// NewCheckpointID returns a new id for the key of a checkpoint.create.
func NewCheckpointID(tenant, key string) string {
	return newID(KindCheckpoint, key, tenant, "checkpoint")
}

func newID(kind Kind, key string, scope ...string) string {
	if key == "" {
		key = rand.Text()
	}
	return string(kind) + "_" + kv.Hash(append(scope, key)...) + strings.ToLower(rand.Text()[:suffixLength])
}

// Valid reports whether text that a caller sent is an id of this kind. Only then may it be put in a key or a subject.
func (k Kind) Valid(id string) bool { return KindOf(id) == k && idPattern.MatchString(id) }

// KindOf returns the kind of a valid id.
func KindOf(id string) Kind {
	kind, _, _ := strings.Cut(id, "_")
	return Kind(kind)
}

// RecordKey returns the key of a valid id's record: "env_<hash><suffix>" is stored under "env.<hash>".
func RecordKey(id string) string {
	kind, rest, _ := strings.Cut(id, "_")
	return kind + "." + rest[:kv.HashLength]
}
