package bridge

import (
	"archive/tar"
	"context"
	"crypto/sha256"
	"fmt"
	"hash"
	"io"
	"net/http"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/sandbox/archive"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

// importImage stores a tarball under its SHA-256. It is checked on the way, so that a bad one is refused here and not
// at each create.
func (b *bridge) importImage(ctx context.Context, w http.ResponseWriter, r *http.Request, tenant string, limit int64) error {
	values, err := query(r, "name")
	if err != nil {
		return err
	}
	name := values.Get("name")
	if name != "" && (contract.CheckID("name", name) != nil || contract.ImageDigest(name+"@"+digestOf(sha256.New())) == "") {
		return badParameter("name", `at most 512 characters, without spaces or "@"`)
	}
	sum := sha256.New()
	checked := archive.Pipe(func(out io.Writer) error {
		return checkImage(io.TeeReader(steadyBody{w, r}, io.MultiWriter(sum, out)))
	})
	defer checked.Close()
	describe := func() contract.Image { return contract.Image{Digest: digestOf(sum), Name: name} }
	image, err := b.db.Images.Import(ctx, tenant, checked, limit, describe)
	if err != nil {
		return err
	}
	writeJSON(w, http.StatusOK, jsonx.MustMarshal(image))
	return nil
}

func digestOf(sum hash.Hash) string { return fmt.Sprintf("sha256:%x", sum.Sum(nil)) }

// checkImage reads all of a tarball, and refuses one that is no root file system.
func checkImage(tarball io.Reader) error {
	refuse := func(err error) error {
		if contract.CodeOf(err) == "" {
			return contract.Errorf(contract.InvalidArgument,
				"the bytes are not a whole tar archive, plain or compressed with gzip or zstd")
		}
		return err
	}
	plain, err := archive.Decompress(tarball)
	if err != nil {
		return refuse(err)
	}
	defer plain.Close()
	bounded, entries := &io.LimitedReader{R: plain, N: contract.MaxImageBytes}, 0
	for header, err := range archive.Entries(tar.NewReader(bounded)) {
		switch {
		case bounded.N <= 0 || (err == nil && header.Size > bounded.N):
			return contract.Errorf(contract.TooLarge,
				"unpacked, the image is larger than the limit of %d GiB", contract.MaxImageBytes>>30)
		case err != nil:
			return refuse(err)
		case header.Name == "oci-layout":
			return contract.Errorf(contract.InvalidArgument,
				"this is an OCI layout, and not a root file system; agentmesh image import flattens one")
		}
		entries++
	}
	if entries == 0 {
		return contract.Errorf(contract.InvalidArgument, "the archive is empty")
	}
	// Read on to the end: the archive's padding counts in the digest, and the compression's checksum comes last.
	if _, err := io.Copy(io.Discard, bounded); err != nil {
		return refuse(err)
	}
	_, err = io.Copy(io.Discard, tarball)
	return err
}
