package providers

import (
	"context"
	"io"

	"github.com/agentmesh/agentmesh/contract"
)

// A provider that claims branching is a [Volume] or a [Snapshotter]. The mesh adds keys, look-ups and clean-up.

// Restorer is a provider whose checkpoints of stored format 1 are archives in the mesh's object store. No new ones are made.
type Restorer interface {
	// Restore puts an archive's files into a new sandbox, and nowhere else. Once it has succeeded, another call has no effect.
	Restore(ctx context.Context, sandboxID string, archive io.Reader) error
}

// Snapshotter is a provider that keeps checkpoints itself. A fork is a create with [Spec.Snapshot].
// A name is lowercase letters, digits and hyphens, and stands for one attempt at one checkpoint.
type Snapshotter interface {
	// Snapshot returns an id once the snapshot can be used. A repeat with the same name returns the same snapshot.
	Snapshot(ctx context.Context, sandboxID, name string) (snapshotID string, err error)
	// DeleteSnapshot returns nil once no snapshot has the name.
	DeleteSnapshot(ctx context.Context, name string) error
}

// Attester is a provider that claims branching.confidential. Its Create honours [Spec.Confidential], or refuses it.
type Attester interface {
	// Attest returns the signed claim about a sandbox that was made for a fork.
	Attest(
		ctx context.Context, sandboxID string, fork contract.Fork, request contract.ConfidentialRequest,
	) (contract.Attestation, error)
}
