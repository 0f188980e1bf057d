package providers

import (
	"context"
	"io"

	"github.com/agentmesh/agentmesh/contract"
)

// A provider that claims branching is an [Archiver] or a [Snapshotter]. The mesh adds keys, look-ups and clean-up.

// Archiver is a provider whose checkpoints the mesh keeps in its object store, so that a fork can start on any host.
type Archiver interface {
	// Archive returns a sandbox's files as a stream. An error in reading it is classed like any other.
	Archive(ctx context.Context, sandboxID string) (io.ReadCloser, error)
	// Restore puts them into a new sandbox, and nowhere else. Once it has succeeded, another call has no effect.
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
