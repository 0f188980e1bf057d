package worker

import (
	"context"
	"errors"
	"io"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/sandbox/archive"
	"github.com/agentmesh/agentmesh/internal/state"
	"github.com/agentmesh/agentmesh/internal/store/objects"
	"github.com/agentmesh/agentmesh/providers"
)

// stored is an object as a provider reads it. The store's errors must not pass for the provider's refusals.
type stored struct {
	io.Reader
	what string
}

func (s stored) Read(into []byte) (int, error) {
	n, err := s.Reader.Read(into)
	switch {
	case contract.CodeOf(err) == contract.Gone:
		err = contract.Errorf(contract.FailedPrecondition, "the %s has been deleted", s.what)
	case err != nil && !errors.Is(err, io.EOF):
		err = providerError("read the "+s.what, err)
	}
	return n, err
}

func (j *environmentJob) loadImage(ctx context.Context) error {
	if j.env.Image == (objects.Ref{}) {
		return nil
	}
	return observe(ctx, j.descriptor.Name, "image", func(ctx context.Context) error {
		return j.provider.(providers.ImageLoader).LoadImage(ctx, contract.ImageDigest(j.env.Input.Workspace.Image), stored{j.store.Tarballs.Open(ctx, j.env.Image), "image"})
	})
}

// prepareFork puts a checkpoint into its new sandbox. A confidential one must have attested before it gets any of that.
func (j *environmentJob) prepareFork(ctx context.Context, sandboxID string) error {
	fork := *j.env.Fork
	if fork.Confidential != nil && fork.Ref.ConfidentialAttestation == nil {
		if err := j.attest(ctx, sandboxID, fork); err != nil {
			return err
		}
	}
	if fork.Content.Snapshot != "" {
		return nil
	}
	return j.calls.do(ctx, "restore", contract.MaxTransferTime, func(ctx context.Context) error {
		content, err := archive.Decompress(stored{j.store.Archives.Open(ctx, fork.Content.Object), "checkpoint"})
		if err != nil {
			return err
		}
		defer content.Close()
		return j.provider.(providers.Archiver).Restore(ctx, sandboxID, content)
	})
}

func (j *environmentJob) attest(ctx context.Context, sandboxID string, fork state.Fork) error {
	err := j.calls.do(ctx, "attest", providerTimeout, func(ctx context.Context) error {
		attestation, err := j.provider.(providers.Attester).Attest(ctx, sandboxID, fork.Ref, *fork.Confidential)
		fork.Ref.ConfidentialAttestation = &attestation
		return err
	})
	if err != nil {
		return err
	}
	if err := fork.Ref.CheckBindings(*fork.Confidential); err != nil {
		return contract.Errorf(contract.ProviderFailed, "%v, so the sandbox was deleted", err).WithField("confidential")
	}
	if err := j.update(ctx, func(env *state.Environment) error { env.Fork = &fork; return nil }); err != nil {
		return providerError("record the attestation", err)
	}
	return nil
}
