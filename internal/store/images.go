package store

import (
	"cmp"
	"context"
	"crypto/rand"
	"io"
	"strings"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/store/objects"
)

// tarballTimer begins the key of a timer that deletes a tarball, unless the tarball belongs to an image by then.
// It is set before a tarball can lose its image, so that a crash leaks nothing.
const tarballTimer = "img"

// Images holds the tenants' imported images.
type Images struct {
	// Tarballs holds the content that [model.Image.Object] names.
	Tarballs *objects.Store

	named       Named[model.Image]
	timers      timers
	storedBytes StoredBytes
}

// Get returns the image with a digest, and reports whether the tenant has it.
func (s Images) Get(ctx context.Context, tenant, digest string) (_ model.Image, stored bool, _ error) {
	return s.named.Get(ctx, tenant, digest)
}

// List returns a tenant's images, in order of their digests.
func (s Images) List(ctx context.Context, tenant string) ([]contract.Image, error) {
	return Summaries(ctx, s.named, tenant, func(image model.Image) contract.Image { return image.About })
}

// Import stores a tarball of up to limit bytes as an image. It calls describe once the tarball has been read,
// when its digest is known. It is safe to repeat.
func (s Images) Import(
	ctx context.Context, tenant string, tarball io.Reader, limit int64, describe func() contract.Image,
) (contract.Image, error) {
	owner := "img_" + strings.ToLower(rand.Text())
	if err := s.settleLater(ctx, tenant, owner, 2*contract.MaxTransferTime); err != nil {
		return contract.Image{}, err
	}
	object, err := s.Tarballs.Put(ctx, owner, tarball, limit)
	if err != nil {
		return contract.Image{}, err
	}
	about := describe()
	about.Bytes, about.ImportedAt = object.Bytes, Now()
	image, err := s.named.change(ctx, tenant, about.Digest, func(image *model.Image, exists bool) {
		if !exists {
			*image = model.Image{About: about, Object: object}
		}
		image.About.Name = cmp.Or(about.Name, image.About.Name)
	})
	if err != nil {
		return image.About, err // The write may still arrive, so only the timer can tell whether the tarball is needed.
	}
	_ = s.settleTarball(ctx, tenant, owner) // If this fails, the timer does it.
	return image.About, nil
}

// Delete removes an image, if it is stored. Sandboxes that run on it go on.
func (s Images) Delete(ctx context.Context, tenant, digest string) error {
	image, stored, err := s.named.Get(ctx, tenant, digest)
	if !stored {
		return err
	}
	if err := s.settleLater(ctx, tenant, image.Object.Owner, model.AdmissionTime); err != nil {
		return err
	}
	if err := s.named.Delete(ctx, tenant, digest); err != nil {
		return err
	}
	return s.settleTarball(ctx, tenant, image.Object.Owner)
}

func (s Images) settleLater(ctx context.Context, tenant, owner string, after time.Duration) error {
	return s.timers.set(ctx, tarballTimer+"."+tenant+"."+owner, Now().Add(after))
}

// settleTarball counts a tarball against the tenant's limit if it belongs to an image, and otherwise deletes it.
func (s Images) settleTarball(ctx context.Context, tenant, owner string) error {
	tarballs, err := Summaries(ctx, s.named, tenant, func(image model.Image) model.Object { return image.Object })
	if err != nil {
		return err
	}
	for _, tarball := range tarballs {
		if tarball.Owner == owner {
			return s.storedBytes.Keep(ctx, tenant, owner, tarball.Bytes)
		}
	}
	if err := s.Tarballs.Delete(ctx, owner); err != nil {
		return err
	}
	return s.storedBytes.Keep(ctx, tenant, owner, 0)
}
