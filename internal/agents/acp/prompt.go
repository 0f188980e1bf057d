package acp

import (
	"cmp"
	"context"
	"encoding/base64"
	"fmt"
	"net/url"
	"path"
	"path/filepath"
	"strings"

	sdk "github.com/coder/acp-go-sdk"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/agents"
)

// promptBlocks returns the content of the turn's prompt. Several workers may call it, and must get the same content.
// A refusal fails the turn, and any other error has it tried again.
func (c *conversation) promptBlocks(context.Context) ([]sdk.ContentBlock, error) {
	workspace := strings.TrimSuffix(c.cwd, path.Join("/", agents.WorkingDir(c.turn.Environment)))
	return promptOf(c.turn.Input, workspace, c.capabilities.PromptCapabilities)
}

// promptOf returns a turn's input as ACP content. Paths are relative to the workspace.
func promptOf(turn contract.TurnInput, workspace string, can sdk.PromptCapabilities) ([]sdk.ContentBlock, error) {
	if len(turn.Parts) == 0 {
		if strings.TrimSpace(turn.Prompt) == "" {
			return nil, contract.Errorf(contract.InvalidArgument,
				"a turn for an agent needs a prompt or parts").WithField("turn.prompt")
		}
		return []sdk.ContentBlock{sdk.TextBlock(turn.Prompt)}, nil
	}
	blocks := make([]sdk.ContentBlock, len(turn.Parts))
	for i, part := range turn.Parts {
		block, problem := blockOf(part, workspace, can)
		if problem != "" {
			field := fmt.Sprintf("turn.parts[%d]", i)
			return nil, contract.Errorf(contract.Unsupported,
				"%s cannot be passed to the agent: %s", field, problem).WithField(field)
		}
		blocks[i] = block
	}
	return blocks, nil
}

// blockOf converts one part, or says why the agent cannot take it.
func blockOf(part contract.Part, workspace string, can sdk.PromptCapabilities) (_ sdk.ContentBlock, problem string) {
	fileURL := func(name string) string {
		return (&url.URL{Scheme: "file", Path: path.Join(workspace, path.Join("/", name))}).String()
	}
	header, data, isBase64 := strings.Cut(part.URL, ";base64,")
	mediaType, isData := strings.CutPrefix(header, "data:")
	decoded, err := base64.StdEncoding.DecodeString(data)
	isData = isData && isBase64 && err == nil

	switch {
	case part.Type == "text":
		return sdk.TextBlock(part.Text), ""
	case isData && (part.Type == "image" || strings.HasPrefix(mediaType, "image/")):
		if !can.Image {
			return sdk.ContentBlock{}, "it takes no images"
		}
		return sdk.ImageBlock(data, cmp.Or(part.MediaType, mediaType)), ""
	case isData && contract.Text(decoded) != string(decoded):
		return sdk.ContentBlock{}, "only text and images can be attached; write other files to the workspace, and give their path"
	case isData || part.Content != "":
		name, text := cmp.Or(part.Filename, part.Path, "attachment"), cmp.Or(part.Content, string(decoded))
		if !can.EmbeddedContext {
			return sdk.TextBlock(name + ":\n" + text), ""
		}
		contents := &sdk.TextResourceContents{Uri: fileURL(name), Text: text}
		return sdk.ResourceBlock(sdk.EmbeddedResourceResource{TextResourceContents: contents}), ""
	case part.Path != "" && !filepath.IsLocal(part.Path):
		return sdk.ContentBlock{}, "its path must be relative to the workspace, and stay in it"
	case part.Path != "":
		return sdk.ResourceLinkBlock(cmp.Or(part.Filename, path.Base(part.Path)), fileURL(part.Path)), ""
	}
	return sdk.ContentBlock{}, "it needs content, a path in the workspace, or a base64 data: URL"
}
