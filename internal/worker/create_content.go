package worker

import (
	"context"
	"errors"
	"io"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/sandbox/archive"
	"github.com/agentmesh/agentmesh/providers"
)

// storedReader reads an object for a provider. It rewords the store's errors, so that they cannot be mistaken
// for the provider's refusals when they come back.
type storedReader struct {
	io.Reader
	what string
}

func (s storedReader) Read(into []byte) (int, error) {
	n, err := s.Reader.Read(into)
	switch {
	case contract.CodeOf(err) == contract.Gone:
		return n, contract.Errorf(contract.FailedPrecondition, "the %s has been deleted", s.what)
	case errors.Is(err, io.EOF):
		return n, err
	default:
		return n, providerError("read the "+s.what, err)
	}
}

// loadImage gives the provider the environment's imported image, if it has one.
func (c *creation) loadImage(ctx context.Context) error {
	env := c.record
	if env.Image == (model.Object{}) {
		return nil
	}
	return measured(ctx, c.provider.Name, "image", func(ctx context.Context) error {
		tarball := storedReader{c.db.Images.Tarballs.Open(ctx, env.Image), "image"}
		return c.sandboxes.provider.(providers.ImageLoader).LoadImage(ctx, contract.ImageDigest(env.Input.Workspace.Image), tarball)
	})
}

// prepareFork puts a checkpoint's files into a new sandbox. A confidential sandbox must attest before it gets any of them.
func (c *creation) prepareFork(ctx context.Context, sandboxID string) error {
	fork := *c.record.Fork
	if fork.Confidential != nil && fork.Ref.ConfidentialAttestation == nil {
		if err := c.attest(ctx, sandboxID, fork); err != nil {
			return err
		}
	}
	if fork.Content.Snapshot != "" {
		return nil // The provider made the sandbox from its own snapshot.
	}
	return c.sandboxes.call(ctx, "restore", contract.MaxTransferTime, func(ctx context.Context) error {
		content, err := archive.Decompress(storedReader{c.db.Archives.Open(ctx, fork.Content.Object), "checkpoint"})
		if err != nil {
			return err
		}
		defer content.Close()
		return c.sandboxes.provider.(providers.Archiver).Restore(ctx, sandboxID, content)
	})
}

func (c *creation) attest(ctx context.Context, sandboxID string, fork model.Fork) error {
	err := c.sandboxes.call(ctx, "attest", providerTimeout, func(ctx context.Context) error {
		attestation, err := c.sandboxes.provider.(providers.Attester).Attest(ctx, sandboxID, fork.Ref, *fork.Confidential)
		fork.Ref.ConfidentialAttestation = &attestation
		return err
	})
	if err != nil {
		return err
	}
	if err := fork.Ref.CheckBindings(*fork.Confidential); err != nil {
		return contract.Errorf(contract.ProviderFailed, "%v, so the sandbox was deleted", err).WithField("confidential")
	}
	err = c.update(ctx, func(env *model.Environment) error {
		env.Fork = &fork
		return nil
	})
	return providerError("record the attestation", err)
}
