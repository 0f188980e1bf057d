package acp

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"path"
	"path/filepath"
	"slices"
	"strings"

	sdk "github.com/coder/acp-go-sdk"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/agents"
	"github.com/agentmesh/agentmesh/providers"
)

// promptBlocks returns the content of the turn's prompt, and puts its files in the sandbox. Several workers may call it,
// and must get the same content. A refusal fails the turn, and any other error has it tried again.
func (c *conversation) promptBlocks(ctx context.Context) ([]sdk.ContentBlock, error) {
	can := c.capabilities.PromptCapabilities
	workspace := strings.TrimSuffix(c.cwd, path.Join("/", agents.WorkingDir(c.turn.Environment)))
	pieces, err := promptOf(c.turn.Input, workspace, can)
	if err != nil {
		return nil, err
	}
	files := &delivery{turn: c.turn, cwd: c.cwd, showsImages: can.Image}
	files.sandboxes, _ = c.backend.Sandboxes.(providers.Transferrer)
	blocks, err := files.deliver(ctx, pieces)

	// Gemini CLI drops every image of a prompt that also has a resource or a link.
	if c.backend.Agent.Name == "gemini" && slices.ContainsFunc(blocks, func(b sdk.ContentBlock) bool { return b.Image != nil }) {
		for i, block := range blocks {
			blocks[i] = withoutResource(block)
		}
	}
	return blocks, err
}

// piece is one part of a turn's input: a block that is ready to send, or else a file that has yet to be delivered.
type piece struct {
	block sdk.ContentBlock
	file  *attachedFile
}

// promptOf returns the pieces of a turn's input, or refuses it. It does no I/O. Paths are relative to the workspace.
func promptOf(turn contract.TurnInput, workspace string, can sdk.PromptCapabilities) ([]piece, error) {
	if len(turn.Parts) == 0 {
		if strings.TrimSpace(turn.Prompt) == "" {
			return nil, contract.Errorf(contract.InvalidArgument,
				"a turn for an agent needs a prompt or parts").WithField("turn.prompt")
		}
		return []piece{{block: sdk.TextBlock(turn.Prompt)}}, nil
	}
	pieces, files := make([]piece, len(turn.Parts)), 0
	for i, part := range turn.Parts {
		field := fmt.Sprintf("turn.parts[%d]", i)
		next, problem := pieceOf(part, workspace, can)
		if problem != "" {
			return nil, contract.Errorf(contract.Unsupported, "%s cannot be passed to the agent: %s", field, problem).WithField(field)
		}
		if pieces[i] = next; next.file != nil {
			next.file.field = field
			files++
		}
	}
	if files > contract.MaxTurnAttachments {
		return nil, contract.Errorf(contract.TooLarge,
			"turn.parts has more than the limit of %d attachments; send several turns", contract.MaxTurnAttachments).WithField("turn.parts")
	}
	return pieces, nil
}

// pieceOf converts one part, or says why the agent cannot take it.
func pieceOf(part contract.Part, workspace string, can sdk.PromptCapabilities) (_ piece, problem string) {
	fileURL := func(name string) string {
		return (&url.URL{Scheme: "file", Path: path.Join(workspace, path.Join("/", name))}).String()
	}
	content, _, carried := part.Data()
	switch {
	case part.Type == "text":
		return piece{block: sdk.TextBlock(part.Text)}, ""
	case part.IsAttachment() && (part.Content != "" || part.Path != ""):
		return piece{}, "an attachment takes neither content nor a path"
	case part.IsAttachment():
		return piece{file: &attachedFile{part: part}}, ""
	case carried && part.Content == "" && !isText(content):
		return piece{file: &attachedFile{part: part, carried: content}}, ""
	case carried:
		name := cmp.Or(part.Filename, part.Path, "attachment")
		if !can.EmbeddedContext {
			return piece{block: sdk.TextBlock(name + ":\n" + string(content))}, ""
		}
		contents := &sdk.TextResourceContents{Uri: fileURL(name), Text: string(content)}
		return piece{block: sdk.ResourceBlock(sdk.EmbeddedResourceResource{TextResourceContents: contents})}, ""
	case part.Path != "" && !filepath.IsLocal(part.Path):
		return piece{}, "its path must be relative to the workspace, and stay in it"
	case part.Path != "":
		return piece{block: sdk.ResourceLinkBlock(cmp.Or(part.Filename, path.Base(part.Path)), fileURL(part.Path))}, ""
	}
	return piece{}, "it needs content, a path in the workspace, a data: URL or the url of an attachment"
}

// withoutResource returns a resource or a link as text, and any other block as it is.
func withoutResource(block sdk.ContentBlock) sdk.ContentBlock {
	pathOf := func(uri string) string {
		name, _ := url.PathUnescape(strings.TrimPrefix(uri, "file://")) // It was escaped by pieceOf.
		return name
	}
	switch {
	case block.ResourceLink != nil:
		return sdk.TextBlock(fmt.Sprintf("Attached file: %s\n", pathOf(block.ResourceLink.Uri)))
	case block.Resource != nil:
		contents := block.Resource.Resource.TextResourceContents
		return sdk.TextBlock(path.Base(pathOf(contents.Uri)) + ":\n" + contents.Text)
	default:
		return block
	}
}
