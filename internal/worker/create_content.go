package worker

import (
	"cmp"
	"context"
	"errors"
	"io"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/agents"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/sandbox/archive"
	"github.com/agentmesh/agentmesh/internal/store"
	"github.com/agentmesh/agentmesh/kv"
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
func (j *environmentJob) loadImage(ctx context.Context) error {
	env := j.record
	if env.Image == (model.Object{}) {
		return nil
	}
	return measured(ctx, j.sandboxes.descriptor.Name, "image", func(ctx context.Context) error {
		tarball := storedReader{j.db.Images.Tarballs.Open(ctx, env.Image), "image"}
		return j.sandboxes.provider.(providers.ImageLoader).LoadImage(ctx, contract.ImageDigest(env.Input.Workspace.Image), tarball)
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
	if fork.Content.SnapshotID != "" {
		if err := c.shareCheckpoint(ctx, fork.Content, true); err != nil {
			return err
		}
	}
	switch {
	case fork.Content.ProviderSnapshot != "":
		// The provider made the sandbox from its own snapshot, which has more than the files that the mesh's would.
		if err := dropInheritedGitRoute(ctx, c.worker, c.record); err != nil {
			return err
		}
		return c.endInheritedServices(ctx)
	case fork.Content.SnapshotID != "":
		return c.putBack(ctx, fork.Content.SnapshotID, nil, onlyCheckLease)
	}
	return c.sandboxes.call(ctx, "restore", contract.MaxTransferTime, func(ctx context.Context) error {
		content, err := archive.Decompress(storedReader{c.db.Archives.Open(ctx, fork.Content.Object), "checkpoint"})
		if err != nil {
			return err
		}
		defer content.Close()
		return c.sandboxes.provider.(providers.Restorer).Restore(ctx, sandboxID, content)
	})
}

// shareCheckpoint gives the environment's timeline the data of a checkpoint, so that its own first snapshot stores next to nothing.
// A fork lists the checkpoint's snapshot as its own. An environment from a template must not, because that has the source's sessions.
func (c *creation) shareCheckpoint(ctx context.Context, content model.Content, listed bool) error {
	snapshots, tenant := c.db.Snapshots, c.record.Tenant
	err := snapshots.Of(tenant, c.record.ID).Share(ctx, snapshots.Of(tenant, content.Timeline), content.SnapshotID, listed)
	if store.IsMissing(err) {
		return contract.Errorf(contract.FailedPrecondition, "the checkpoint has been deleted")
	}
	return providerError("share the checkpoint", err)
}

func onlyCheckLease(*model.Environment) error { return kv.ErrUnchanged }

// fillFromTemplate does its work once. A successor must not undo what the setup command has changed since.
func (c *creation) fillFromTemplate(ctx context.Context) error {
	if c.record.Instance.Filled {
		return nil
	}
	content := c.record.Template.Content
	if err := c.shareCheckpoint(ctx, content, false); err != nil {
		return err
	}
	if err := c.putBack(ctx, content.SnapshotID, agents.KeptInTemplate, onlyCheckLease); err != nil {
		return err
	}
	return providerError("record the restore", c.update(ctx, func(env *model.Environment) error {
		env.Instance.Filled = true
		return nil
	}))
}

// fillFromSnapshot gives the new sandbox of an environment that wakes its files. From here on no earlier instance can add a snapshot.
func (c *creation) fillFromSnapshot(ctx context.Context) error {
	env := c.record
	latest, err := c.db.Snapshots.Of(env.Tenant, env.ID).Fence(ctx, env.Instance.Generation)
	if err != nil {
		return providerError("find the latest snapshot", err)
	}
	id := cmp.Or(env.Saved.WakeFrom, latest.ID)
	if err := c.putBack(ctx, id, nil, onlyCheckLease); err != nil {
		return err
	}
	return providerError("record the restore", c.update(ctx, func(env *model.Environment) error {
		model.WakeOf(env).MarkFilled(id)
		return nil
	}))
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
