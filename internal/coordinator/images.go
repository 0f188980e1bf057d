package coordinator

import (
	"context"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/store"
)

// imageHandlers list and delete imported images, and look them up for a create. The bridge imports them.
type imageHandlers struct{ stored store.Images }

func (h imageHandlers) addRoutes(r routes) {
	r[events.ImageList] = decoded(h.list)
	r[events.ImageDelete] = decoded(h.delete)
}

func (h imageHandlers) list(ctx context.Context, cmd command, _ contract.Empty) (contract.ListImagesReply, error) {
	images, err := h.stored.List(ctx, cmd.Tenant)
	return contract.ListImagesReply{Images: images}, err
}

func (h imageHandlers) delete(ctx context.Context, cmd command, request contract.DeleteImageRequest) (contract.Empty, error) {
	return contract.Empty{}, h.stored.Delete(ctx, cmd.Tenant, request.Digest)
}

// resolve puts the tarball of an environment's image in its record.
// The tenant must have its own copy, so that knowing the digest of another tenant's image gives it nothing.
func (h imageHandlers) resolve(ctx context.Context, env *model.Environment) error {
	field := "input.workspace.image"
	if env.Exact != nil {
		field = "input.image"
	}
	digest := contract.ImageDigest(env.Input.Workspace.Image)
	if digest == "" {
		return contract.Errorf(contract.Unsupported,
			`provider %s pulls no images; %s must be "sha256:<hex>", as agentmesh image import prints it`, env.Provider, field).
			WithField(field)
	}
	image, stored, err := h.stored.Get(ctx, env.Tenant, digest)
	if err != nil {
		return err
	}
	if !stored {
		return contract.Errorf(contract.FailedPrecondition, "there is no image %s; import it with agentmesh image import", digest).
			WithField(field)
	}
	env.Image = image.Object
	return nil
}
