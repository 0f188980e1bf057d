package acp

import (
	"bytes"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"path"
	"strings"
	"time"

	sdk "github.com/coder/acp-go-sdk"
	"golang.org/x/sync/semaphore"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/agents"
	"github.com/agentmesh/agentmesh/internal/agents/picture"
	"github.com/agentmesh/agentmesh/providers"
)

// These bound what a prompt shows of its files. They keep it within about one write to the agent, and leave room in the
// vendors' limit on a request, which holds every image of the session.
const (
	maxShownImages      = 20
	maxShownImageBytes  = 1 << 20
	maxShownImagesBytes = 2 << 20
	maxShownTextBytes   = 64 << 10
	maxShownTextsBytes  = 256 << 10
)

const (
	// fileTimeout bounds the delivery of one file, and decodeTimeout the part of it that keeps other turns waiting.
	fileTimeout   = 5 * time.Minute
	decodeTimeout = 30 * time.Second
)

// decoding bounds the images that this process has in memory, each of which can take some hundred MB.
// All other content passes through a chunk at a time.
var decoding = semaphore.NewWeighted(2)

// ignoreRules keep the folder of attachments, with this file, out of git and out of env.diff.
const ignoreRules = `# Copies of the files that were attached to an agent's turns.
*
# Gemini CLI reads no ignored file. It takes the next line as an exception, and git does not, because of the space.
 !*
`

// delivery brings one turn's files to its agent. Each is saved in the workspace, and the prompt says where. An image or
// a short text is also shown in the prompt.
//
// ACP's own blocks for files do harm: Codex puts a blob in the prompt as base64, and opencode sends the model any linked file,
// whatever its type. An agent's own tool for reading knows what its model takes.
type delivery struct {
	turn agents.Turn
	cwd  string
	// sandboxes is nil if the provider cannot stream files.
	sandboxes   providers.Transferrer
	showsImages bool

	// images counts the files that are to be shown, and textBytes the text that is.
	images, textBytes int
	// hidden says that the folder has its ignore rules.
	hidden bool
}

// deliver returns the blocks of a prompt's pieces. It is safe to repeat, since a file's path follows from its content.
func (d *delivery) deliver(ctx context.Context, pieces []piece) ([]sdk.ContentBlock, error) {
	for _, p := range pieces {
		if err := d.step(ctx, p.file, d.examine); err != nil {
			return nil, err
		}
	}
	var blocks []sdk.ContentBlock
	for _, p := range pieces {
		if p.file == nil {
			blocks = append(blocks, p.block)
			continue
		}
		err := d.step(ctx, p.file, func(ctx context.Context, file *attachedFile) error {
			more, err := d.blocksOf(ctx, file)
			blocks = append(blocks, more...)
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	return blocks, nil
}

// step does some work for a file, if there is one. The work ends early if the turn is told to stop.
func (d *delivery) step(ctx context.Context, file *attachedFile, work func(context.Context, *attachedFile) error) error {
	if file == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, fileTimeout)
	defer cancel()
	go func() {
		select {
		case <-d.turn.Stopping:
			cancel()
		case <-ctx.Done():
		}
	}()
	err := work(ctx, file)
	if d.turn.IsStopping() {
		return contract.Errorf(contract.FailedPrecondition, "the turn was stopped before the agent had its attachments")
	}
	if refusal, ok := errors.AsType[*contract.Error](err); ok && refusal.Code != contract.Unavailable {
		return contract.Errorf(refusal.Code, "%s cannot be passed to the agent: %s", file.field, refusal.Message).WithField(file.field)
	}
	return err
}

func (d *delivery) open(ctx context.Context, file *attachedFile) (io.Reader, int64, error) {
	if !file.part.IsAttachment() {
		return bytes.NewReader(file.carried), int64(len(file.carried)), nil
	}
	return d.turn.Attachments.Open(ctx, file.part.URL)
}

// examine tells from a file's beginning what it is, and whether the prompt has room to show it.
func (d *delivery) examine(ctx context.Context, file *attachedFile) error {
	content, size, err := d.open(ctx, file)
	if err != nil {
		return err
	}
	head, err := io.ReadAll(io.LimitReader(content, maxShownTextBytes))
	if err != nil {
		return err
	}
	file.size, file.extension = size, extensionOf(head)
	switch {
	case file.isImage() && d.showsImages && d.images < maxShownImages:
		file.toShow = true
		d.images++
	case int64(len(head)) == size && isText(head) && d.textBytes+len(head) <= maxShownTextsBytes:
		file.text = string(head)
		d.textBytes += len(head)
	}
	return nil
}

// blocksOf saves a file, and returns what the prompt says of it.
func (d *delivery) blocksOf(ctx context.Context, file *attachedFile) ([]sdk.ContentBlock, error) {
	var shown []sdk.ContentBlock
	remark := "Its content is not in this message; read the file with your tools."
	if file.text != "" {
		remark = "Its content:\n<file>\n" + file.text + "\n</file>"
	}
	if file.toShow {
		image, err := d.fit(ctx, file)
		switch {
		case errors.Is(err, picture.ErrDamaged):
			file.extension, remark = "", "It is damaged, and cannot be opened as an image."
		case errors.Is(err, picture.ErrTooLarge):
		case err != nil:
			return nil, err
		default:
			shown = append(shown, sdk.ImageBlock(base64.StdEncoding.EncodeToString(image.Data), image.MediaType))
			remark = "It is shown here."
			if image.Reduced {
				remark = "A smaller copy is shown here."
			}
		}
	}
	if d.sandboxes == nil && shown != nil {
		return shown, nil
	}
	if err := d.save(ctx, file); err != nil {
		return nil, err
	}
	note := fmt.Sprintf("Attached file: %s (%d bytes). %s\n", path.Join(d.cwd, file.path()), file.size, remark)
	return append([]sdk.ContentBlock{sdk.TextBlock(note)}, shown...), nil
}

func (d *delivery) fit(ctx context.Context, file *attachedFile) (picture.Picture, error) {
	if err := decoding.Acquire(ctx, 1); err != nil {
		return picture.Picture{}, err
	}
	defer decoding.Release(1)
	limited, cancel := context.WithTimeout(ctx, decodeTimeout)
	defer cancel()
	content, size, err := d.open(limited, file)
	if err != nil {
		return picture.Picture{}, err
	}
	whole := make([]byte, size)
	if _, err := io.ReadFull(content, whole); err != nil {
		return picture.Picture{}, err
	}
	return picture.Fit(limited, whole, min(maxShownImageBytes, maxShownImagesBytes/d.images))
}

func (d *delivery) save(ctx context.Context, file *attachedFile) error {
	if d.sandboxes == nil {
		return contract.Errorf(contract.Unsupported, "the provider cannot stream files; write it with env.write, and give its path")
	}
	upload := func(name string, content io.Reader) error {
		to := contract.Upload{Path: path.Join(agents.WorkingDir(d.turn.Environment), name)}
		return d.sandboxes.UploadFile(ctx, d.turn.SandboxID, to, content)
	}
	if !d.hidden {
		if err := upload(path.Join(agents.AttachmentsFolder, ".gitignore"), strings.NewReader(ignoreRules)); err != nil {
			return err
		}
		d.hidden = true
	}
	content, _, err := d.open(ctx, file)
	if err != nil {
		return err
	}
	return upload(file.path(), content)
}
