package coordinator

import (
	"context"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/state"
)

func (c *Coordinator) listImages(ctx context.Context, cmd call, _ contract.Empty) (contract.ListImagesReply, error) {
	images, err := state.Summaries(ctx, c.store.Images, cmd.Tenant, func(image state.Image) contract.Image { return image.About })
	return contract.ListImagesReply{Images: images}, err
}

func (c *Coordinator) deleteImage(ctx context.Context, cmd call, request contract.DeleteImageRequest) (contract.Empty, error) {
	return contract.Empty{}, c.store.DeleteImage(ctx, cmd.Tenant, request.Digest)
}

// resolveImage requires the tenant's own copy, so that knowing another's digest gives nothing.
func (c *Coordinator) resolveImage(ctx context.Context, env *state.Environment) error {
	field := map[bool]string{false: "input.workspace.image", true: "input.image"}[env.Exact != nil]
	digest := contract.ImageDigest(env.Input.Workspace.Image)
	if digest == "" {
		return contract.Errorf(contract.Unsupported, `provider %s pulls no images; %s must be "sha256:<hex>", as agentmesh image import prints it`, env.Provider, field).WithField(field)
	}
	image, stored, err := c.store.Images.Get(ctx, env.Tenant, digest)
	if env.Image = image.Object; err == nil && !stored {
		err = contract.Errorf(contract.FailedPrecondition, "there is no image %s; import it with agentmesh image import", digest).WithField(field)
	}
	return err
}
