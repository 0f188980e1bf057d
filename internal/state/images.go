package state

import (
	"cmp"
	"context"
	"crypto/rand"
	"io"
	"slices"
	"strings"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/store/objects"
)

// Image is an imported image, and its tarball.
type Image struct {
	About  contract.Image `json:"about"`
	Object objects.Ref    `json:"object"`
}

// imageTimerPrefix begins the key of a timer that deletes a tarball, unless it belongs to an image by then.
const imageTimerPrefix = "img."

// ImportImage stores a tarball as the image that describe returns once it is read. It is safe to repeat.
func (s *Store) ImportImage(ctx context.Context, tenant string, tarball io.Reader, limit int64, describe func() contract.Image) (contract.Image, error) {
	owner := "img_" + strings.ToLower(rand.Text())
	if err := s.setTimer(ctx, imageTimerPrefix+tenant+"."+owner, Now().Add(2*contract.MaxTransferTime)); err != nil {
		return contract.Image{}, err
	}

	object, err := s.Tarballs.Put(ctx, owner, tarball, limit)
	if err != nil {
		return contract.Image{}, err
	}
	about := describe()
	about.Bytes, about.ImportedAt = object.Bytes, Now()
	image, err := s.Images.Change(ctx, tenant, about.Digest, func(image *Image, exists bool) {
		if !exists {
			*image = Image{about, object}
		}
		image.About.Name = cmp.Or(about.Name, image.About.Name)
	})
	if err == nil { // Otherwise the write may yet arrive, and only the timer can tell.
		_ = s.settleTarball(ctx, tenant, owner) // If this fails, the timer does it.
	}
	return image.About, err
}

// DeleteImage removes an image, if it is stored. Sandboxes that run on it go on.
func (s *Store) DeleteImage(ctx context.Context, tenant, digest string) error {
	image, stored, err := s.Images.Get(ctx, tenant, digest)
	if !stored {
		return err
	}
	if err := s.setTimer(ctx, imageTimerPrefix+tenant+"."+image.Object.Owner, Now().Add(claimPatience)); err != nil {
		return err
	}
	if err := s.Images.Delete(ctx, tenant, digest); err != nil {
		return err
	}
	return s.settleTarball(ctx, tenant, image.Object.Owner)
}

// settleTarball counts a tarball as stored if it belongs to an image, and otherwise deletes it.
func (s *Store) settleTarball(ctx context.Context, tenant, owner string) error {
	tarballs, err := Summaries(ctx, s.Images, tenant, func(image Image) objects.Ref { return image.Object })
	if err != nil {
		return err
	}
	if i := slices.IndexFunc(tarballs, func(ref objects.Ref) bool { return ref.Owner == owner }); i >= 0 {
		return s.keep(ctx, tenant, owner, tarballs[i].Bytes)
	}
	if err := s.Tarballs.Delete(ctx, owner); err != nil {
		return err
	}
	return s.keep(ctx, tenant, owner, 0)
}
