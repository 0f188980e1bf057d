package conformance

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"path"
	"strings"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/agents"
)

// fileAttacher is the part of a client that the check of attachments needs.
type fileAttacher interface {
	transferrer
	AttachFile(ctx context.Context, environmentID, filename, mediaType string, content io.Reader) (contract.Part, error)
	Attachment(ctx context.Context, environmentID, url string) ([]byte, error)
	DeleteAttachment(ctx context.Context, environmentID, url string) error
}

// attachments checks a file that is larger than a message. With [Options.Asking], it also has an agent get the file.
func (s claimChecks) attachments(ctx context.Context) error {
	mesh, env, err := extendedAndShared[fileAttacher](ctx, s.suite)
	if err != nil {
		return err
	}
	content := make([]byte, contract.MaxMessageBytes+1)
	rand.Read(content[8:]) // It begins with zeros, and so looks like no image.
	attach := func() (contract.Part, error) {
		return mesh.AttachFile(ctx, env.ID, "sample.bin", "", bytes.NewReader(content))
	}
	part, err := attach()
	if s.claims.Capabilities.Interactions == nil && contract.CodeOf(err) == contract.Unsupported {
		return nil // The provider does not run the mesh's agents.
	}
	if err != nil {
		return err
	}
	again, err := attach()
	if err != nil {
		return err
	}
	got, err := mesh.Attachment(ctx, env.ID, part.URL)
	if err != nil {
		return err
	}
	if err := mesh.DeleteAttachment(ctx, env.ID, part.URL); err != nil {
		return err
	}
	_, deleted := mesh.Attachment(ctx, env.ID, part.URL)
	if err := errors.Join(
		expect(again == part, "an upload that was repeated gave another part"),
		expect(bytes.Equal(got, content), "an attachment came back with other bytes"),
		refused("fetching a deleted attachment", deleted, contract.NotFound),
	); err != nil || s.Asking.Prompt == "" {
		return err
	}
	return s.attachmentReachesAgent(ctx, mesh, part, content)
}

func (s claimChecks) attachmentReachesAgent(ctx context.Context, mesh fileAttacher, part contract.Part, content []byte) error {
	request, turn := s.ownRequest("attaching"), s.Turn
	request.Input.Backend = cmp.Or(s.Asking.Backend, request.Input.Backend)
	created, err := s.Mesh.Create(ctx, request)
	if err != nil {
		return err
	}
	turn.Parts = []contract.Part{{Type: "text", Text: s.Asking.Prompt}, part}
	_, err = s.Mesh.StartTurn(ctx, created.Environment.ID, turn)
	if err := refused("a turn with an attachment that its environment lacks", err, contract.NotFound); err != nil {
		return err
	}
	if _, err := mesh.AttachFile(ctx, created.Environment.ID, part.Filename, "", bytes.NewReader(content)); err != nil {
		return err
	}
	started, err := s.Mesh.StartTurn(ctx, created.Environment.ID, turn)
	if err != nil {
		return err
	}
	if _, err := read(ctx, s.Mesh, started.ControlRef.RunID, "", nil); err != nil {
		return err
	}
	folder := strings.TrimPrefix(part.URL, contract.AttachmentScheme)[:12]
	saved := path.Join(agents.WorkingDir(request.Input), agents.AttachmentsFolder, folder, part.Filename)
	_, file, err := mesh.Download(ctx, created.Environment.ID, saved)
	if err != nil {
		return fmt.Errorf("download the agent's copy of an attachment: %w", err)
	}
	defer file.Close()
	got, err := io.ReadAll(file)
	return errors.Join(err, expect(bytes.Equal(got, content), "the agent's copy of an attachment has other bytes"))
}
