package acp

import (
	"bytes"
	"context"
	"encoding/base64"
	"image"
	"image/png"
	"io"
	"path"
	"slices"
	"strings"
	"testing"

	sdk "github.com/coder/acp-go-sdk"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/agents"
	"github.com/agentmesh/agentmesh/internal/agents/preset"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/providers"
)

// savingSandbox keeps what is uploaded to it.
type savingSandbox struct {
	Sandboxes
	providers.Transferrer
	files map[string]string
	// before, if set, runs at the start of each upload, and can fail it.
	before func(context.Context) error
}

func (s *savingSandbox) UploadFile(ctx context.Context, _ string, upload contract.Upload, content io.Reader) error {
	if s.before != nil {
		return s.before(ctx)
	}
	data, err := io.ReadAll(content)
	s.files[upload.Path] = string(data)
	return err
}

// uploads has attachments whose URLs give their content.
type uploads struct{}

func (uploads) Open(_ context.Context, url string) (io.Reader, int64, error) {
	content := url[len(contract.AttachmentScheme)+12:]
	return strings.NewReader(content), int64(len(content)), nil
}

func uploaded(name, content string) contract.Part {
	return contract.Part{Type: "file", Filename: name, URL: contract.AttachmentScheme + "0123456789ab" + content}
}

func smallPNG(t *testing.T) string {
	var file bytes.Buffer
	testkit.Must(t, png.Encode(&file, image.NewGray(image.Rect(0, 0, 8, 8))))
	return file.String()
}

func conversationWith(agent string, parts ...contract.Part) (*conversation, *savingSandbox) {
	sandbox := &savingSandbox{files: map[string]string{}}
	c := &conversation{
		backend: Backend{Agent: preset.Named(agent), Sandboxes: sandbox},
		turn:    agents.Turn{Input: contract.TurnInput{Parts: parts}, Attachments: uploads{}},
	}
	c.cwd, c.capabilities.PromptCapabilities = "/w", sdk.PromptCapabilities{Image: true, EmbeddedContext: true}
	return c, sandbox
}

// kindsOf returns the text of each text block, and the kind of any other.
func kindsOf(t *testing.T, c *conversation) (kinds []string) {
	t.Helper()
	blocks, err := c.promptBlocks(t.Context())
	testkit.Must(t, err)
	for _, block := range blocks {
		switch {
		case block.Text != nil:
			kinds = append(kinds, block.Text.Text)
		case block.Image != nil:
			kinds = append(kinds, block.Image.MimeType)
		default:
			kinds = append(kinds, "resource")
		}
	}
	return kinds
}

func TestFileIsNamedAndShownByItsContent(t *testing.T) {
	t.Parallel()
	picture, long := smallPNG(t), strings.Repeat("x", maxShownTextBytes+1)
	for _, c := range []struct{ name, content, saved, remark string }{
		{"Bildschirmfoto 1 ü.PNG", picture, "Bildschirmfoto_1_ü.PNG", "It is shown here"},
		{"", picture, "attachment.png", "It is shown here"},
		{"photo.jpg", picture, "photo.jpg.png", "It is shown here"},
		{"cut.png", picture[:40], "cut.png.bin", "It is damaged"},
		{"page.png", "<html>\x00", "page.png.bin", "read the file"},
		{"report", "%PDF-1.4", "report.pdf", "read the file"},
		{"notes.md", "a note", "notes.md", "<file>\na note\n</file>"},
		{"long.txt", long, "long.txt", "read the file"},
		{"empty", "", "empty", "(0 bytes)"},
		{"../../.git/hooks/..", "\x00", "attachment", "read the file"},
		{`C:\Users\me\.gitignore`, "!*", "gitignore", "!*"},
		{"-rf $(id);\n@x\u202e\x00", "\x00", "rf___id____x__", "read the file"},
		{strings.Repeat("é", 400) + ".zip", "\x00", strings.Repeat("é", 50) + ".zip", "read the file"},
	} {
		conversation, sandbox := conversationWith("own", uploaded(c.name, c.content))
		kinds, saved := kindsOf(t, conversation), path.Join(agents.AttachmentsFolder, "0123456789ab", c.saved)
		want := map[string]string{saved: c.content, agents.AttachmentsFolder + "/.gitignore": ignoreRules}
		testkit.Equal(t, "the files", sandbox.files, want)
		testkit.Contains(t, "the note", kinds[0], "/w/"+saved+" (", c.remark)
		testkit.Equal(t, c.saved+" is shown", slices.Contains(kinds, "image/png"), strings.Contains(c.remark, "shown"))
		testkit.Equal(t, "a second worker's prompt", kindsOf(t, conversation), kinds)
	}
}

func TestPromptShowsOnlyWhatItHasRoomFor(t *testing.T) {
	t.Parallel()
	images := slices.Repeat([]contract.Part{uploaded("a", smallPNG(t))}, maxShownImages+1)
	texts := slices.Repeat([]contract.Part{uploaded("b", strings.Repeat("x", maxShownTextBytes))}, 5)
	c, _ := conversationWith("own", slices.Concat(images, texts)...)
	count := func(text string) int { return strings.Count(strings.Join(kindsOf(t, c), ""), text) }
	testkit.Equal(t, "images, texts and the rest", []int{count("image/png"), count("<file>"), count("read the file")}, []int{20, 4, 2})
	c.capabilities.PromptCapabilities.Image = false
	testkit.Equal(t, "images for an agent that takes none", count("image/png"), 0)
}

func TestGeminiGetsNoResourceBesideAnImage(t *testing.T) {
	t.Parallel()
	others := []contract.Part{{Type: "file", Path: "a b.go"}, {Type: "file", Filename: "n.txt", Content: "note"}}
	c, _ := conversationWith("gemini", others...)
	testkit.Equal(t, "without an image", kindsOf(t, c), []string{"resource", "resource"})
	picture := contract.Part{Type: "image", URL: "data:image/jpeg;base64," + base64.StdEncoding.EncodeToString([]byte(smallPNG(t)))}
	c, _ = conversationWith("gemini", append(others, picture)...)
	kinds := kindsOf(t, c)
	testkit.Equal(t, "with one", append(kinds[:2], kinds[3]), []string{"Attached file: /w/a b.go\n", "n.txt:\nnote", "image/png"})
}

func TestDeliveryEndsWithItsTurnAndNamesWhatFails(t *testing.T) {
	t.Parallel()
	c, sandbox := conversationWith("own", contract.Part{Type: "text", Text: "look"}, uploaded("a", "\x00"))
	sandbox.before = func(context.Context) error { return contract.Errorf(contract.ResourceExhausted, "the disk is full") }
	_, err := c.promptBlocks(t.Context())
	refusal := testkit.Refused(t, err, contract.ResourceExhausted)
	testkit.Equal(t, "the message", refusal.Message, "turn.parts[1] cannot be passed to the agent: the disk is full")

	stopping := make(chan struct{})
	c.turn.Stopping, sandbox.before = stopping, func(ctx context.Context) error {
		close(stopping)
		<-ctx.Done()
		return ctx.Err()
	}
	_, err = c.promptBlocks(t.Context())
	testkit.Refused(t, err, contract.FailedPrecondition)
}
