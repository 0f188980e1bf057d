package client

import (
	"context"
	"io"
	"net/url"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
)

// images holds Client's methods for images.
type images struct{ caller *caller }

// ImportImage stores a root file system's tarball, plain or compressed with gzip or zstd. The name may be empty. It is
// retried as Upload is.
func (c *images) ImportImage(ctx context.Context, name string, tarball io.Reader) (contract.Image, error) {
	return put[contract.Image](ctx, c.caller, importPath(name), tarball)
}

// ImportImageFrom is ImportImage for a tarball that can be made again.
func (c *images) ImportImageFrom(ctx context.Context, name string, open Opener) (contract.Image, error) {
	return putFrom[contract.Image](ctx, c.caller, importPath(name), open)
}

func importPath(name string) string { return "/v1/images?" + url.Values{"name": {name}}.Encode() }

// Images lists the tenant's images.
func (c *images) Images(ctx context.Context) ([]contract.Image, error) {
	reply, err := call[contract.ListImagesReply](ctx, c.caller, events.ImageList, contract.Empty{})
	return reply.Images, err
}

// DeleteImage removes an image, if it is stored. Environments that run on it go on.
func (c *images) DeleteImage(ctx context.Context, digest string) error {
	return c.caller.do(ctx, events.ImageDelete, contract.DeleteImageRequest{Digest: digest})
}
