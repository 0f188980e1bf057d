package conformance

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"strings"

	"github.com/agentmesh/agentmesh/client"
	"github.com/agentmesh/agentmesh/contract"
)

// transferrer is the part of a client that the check of transfers needs.
type transferrer interface {
	Upload(ctx context.Context, environmentID string, upload contract.Upload, content io.Reader) error
	Download(ctx context.Context, environmentID, path string) (contract.FileInfo, io.ReadCloser, error)
}

func unlessNoBridge(err error) error {
	if errors.Is(err, client.ErrNoBridge) {
		return skip("the suite has no bridge's URL")
	}
	return err
}

// transfers checks all that travels only over HTTP.
func (s claimChecks) transfers(ctx context.Context) error {
	if err := s.streamedFiles(ctx); err != nil {
		return err
	}
	return s.attachments(ctx)
}

func (s claimChecks) streamedFiles(ctx context.Context) error {
	mesh, env, err := extendedAndShared[transferrer](ctx, s.suite)
	if err != nil {
		return err
	}
	const name = "/it's é.bin"
	content := make([]byte, 4*contract.MaxMessageBytes+1)
	rand.Read(content)
	err = mesh.Upload(ctx, env.ID, contract.Upload{Path: "sent" + name, Mode: new(0o750)}, bytes.NewReader(content))
	if !s.claims.Capabilities.Workspace.Upload && !errors.Is(err, client.ErrNoBridge) {
		return refused("an upload, which is not claimed,", err, contract.Unsupported)
	}
	if err != nil {
		return unlessNoBridge(err)
	}
	download := func(path string) (contract.FileInfo, []byte, error) {
		info, stream, err := mesh.Download(ctx, env.ID, path)
		if err != nil {
			return info, nil, err
		}
		defer stream.Close()
		data, err := io.ReadAll(stream)
		return info, data, err
	}
	folder, packed, err := download("sent")
	if err != nil {
		return err
	}
	if err := expect(folder.Folder, "a folder was downloaded as a file"); err != nil {
		return err
	}
	if err := mesh.Upload(ctx, env.ID, contract.Upload{Path: "copied", Unpack: true}, bytes.NewReader(packed)); err != nil {
		return err
	}
	info, got, err := download("copied" + name)
	if err != nil {
		return err
	}
	_, _, missing := download("missing")
	if err := errors.Join(
		expect(bytes.Equal(got, content) && info.Mode == 0o750,
			"a file came back with other bytes, or with the mode %o", info.Mode),
		refused("downloading a missing file", missing, contract.NotFound),
	); err != nil {
		return err
	}
	outside := mesh.Upload(ctx, env.ID, contract.Upload{Path: "../outside"}, strings.NewReader("x"))
	return refused("a path outside the workspace", outside, contract.InvalidArgument)
}
