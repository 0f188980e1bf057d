package client

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/natsx/natsio"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

// AttachFile uploads a file for an environment's turns, and returns the part to put in one. It does not wake the
// environment. The name and the media type may be empty. The same arguments give the same part.
func (c *turns) AttachFile(ctx context.Context, environmentID, filename, mediaType string, content io.Reader) (contract.Part, error) {
	// Holding the content makes every upload safe to retry, and lets one that is too large be refused before it is sent.
	whole, err := io.ReadAll(io.LimitReader(content, contract.MaxAttachmentBytes+1))
	if err != nil {
		return contract.Part{}, err
	}
	if len(whole) > contract.MaxAttachmentBytes {
		return contract.Part{}, contract.AttachmentTooLarge()
	}
	query := url.Values{"filename": {contract.Text([]byte(filename))}, "mediaType": {mediaType}}
	return put[contract.Part](ctx, c.caller, attachmentsPath(environmentID)+"?"+query.Encode(), bytes.NewReader(whole))
}

// Attachment returns the content of the attachment that has a URL.
func (c *turns) Attachment(ctx context.Context, environmentID, attachmentURL string) ([]byte, error) {
	path, err := attachmentPath(environmentID, attachmentURL)
	if err != nil {
		return nil, err
	}
	return c.caller.fetch(ctx, http.MethodGet, path)
}

// Attachments returns the attachments that an environment keeps, oldest first.
func (c *turns) Attachments(ctx context.Context, environmentID string) ([]contract.Attachment, error) {
	text, err := c.caller.fetch(ctx, http.MethodGet, attachmentsPath(environmentID))
	if err != nil {
		return nil, err
	}
	var reply contract.ListAttachmentsReply
	err = jsonx.Unmarshal(text, &reply)
	return reply.Attachments, err
}

// DeleteAttachment frees an attachment's room. A copy that a turn has put in the sandbox stays there.
func (c *turns) DeleteAttachment(ctx context.Context, environmentID, attachmentURL string) error {
	path, err := attachmentPath(environmentID, attachmentURL)
	if err != nil {
		return err
	}
	_, err = c.caller.fetch(ctx, http.MethodDelete, path)
	return err
}

// fitParts returns a turn's parts as they are if they fit in a message. Otherwise it uploads the files that they carry.
func (c *turns) fitParts(ctx context.Context, environmentID string, turn contract.TurnInput) ([]contract.Part, error) {
	if turn.PartsFit() {
		return turn.Parts, nil
	}
	parts := slices.Clone(turn.Parts)
	for i, part := range parts {
		content, mediaType, carried := part.Data()
		if !carried {
			continue
		}
		if len(content) > contract.MaxAttachmentBytes {
			return nil, contract.AttachmentTooLarge().WithField(fmt.Sprintf("turn.parts[%d]", i))
		}
		var err error
		if parts[i], err = c.AttachFile(ctx, environmentID, part.Filename, mediaType, bytes.NewReader(content)); err != nil {
			return nil, err
		}
	}
	return parts, nil
}

func attachmentsPath(environmentID string) string {
	return "/v1/environments/" + url.PathEscape(environmentID) + "/attachments"
}

func attachmentPath(environmentID, attachmentURL string) (string, error) {
	path := attachmentsPath(environmentID) + "/" + strings.TrimPrefix(attachmentURL, contract.AttachmentScheme)
	return path, contract.CheckAttachmentURL("url", attachmentURL)
}

// fetch sends a request without a body to the bridge, and returns a reply that is no larger than an attachment.
func (c *caller) fetch(ctx context.Context, method, path string) ([]byte, error) {
	request, err := c.transferRequest(ctx, method, path, nil)
	if err != nil {
		return nil, err
	}
	return persist(ctx, c, func() ([]byte, error) {
		response, err := c.bridge.do(request)
		if err != nil {
			return nil, err
		}
		defer response.Body.Close()
		body, err := io.ReadAll(io.LimitReader(response.Body, contract.MaxAttachmentBytes))
		if err != nil {
			return nil, natsio.ErrNoReply
		}
		return body, nil
	})
}
