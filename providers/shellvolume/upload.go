package shellvolume

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/agentmesh/agentmesh/providers"
	"github.com/agentmesh/agentmesh/providers/internal/shellcall"
)

// upload takes staged files and the plan to the sandbox, in pieces. change.sh describes their format.
type upload struct {
	box  sandbox
	name string
	// pieceBytes is the size at which a piece is sent. A file or a part in it has at most a quarter of that.
	pieceBytes int
	// sent counts the pieces, and parts the parts of large files.
	sent, parts int

	// These make up the next piece.
	piece               bytes.Buffer
	archive             *tar.Writer
	steps, plan, finish strings.Builder

	buffer []byte
}

func newUpload(box sandbox) *upload {
	u := &upload{box: box, name: rand.Text(), pieceBytes: 8 << 20}
	if config := box.volume.config; config.Upload == nil || config.UploadsText {
		u.pieceBytes = 1 << 20
	}
	u.archive = tar.NewWriter(&u.piece)
	return u
}

func (u *upload) write(header tar.Header, content []byte) error {
	header.Size, header.Format = int64(len(content)), tar.FormatPAX // PAX keeps times below a second.
	if err := u.archive.WriteHeader(&header); err != nil {
		return err
	}
	_, err := u.archive.Write(content)
	return err
}

// read returns the next bytes of a file. They are valid until the next read.
func (u *upload) read(content io.Reader, count int64) ([]byte, error) {
	u.buffer = slices.Grow(u.buffer[:0], int(count))[:count]
	_, err := io.ReadFull(content, u.buffer)
	return u.buffer, unexpected(err)
}

// add stages a link or a regular file. One that is large or has holes goes in parts, since tar would fill the holes in.
func (u *upload) add(ctx context.Context, name string, change providers.FileChange) error {
	header := tar.Header{Name: "files/" + name, Mode: modeBits(change.Mode), ModTime: change.ModTime}
	if change.Mode&fs.ModeSymlink != 0 {
		header.Typeflag, header.Linkname = tar.TypeSymlink, change.Target
		return u.write(header, nil)
	}
	partBytes := int64(u.pieceBytes / 4)
	data, err := u.read(change.Content, min(change.Size, partBytes))
	if err != nil {
		return err
	}
	if change.Size <= partBytes && !hasHole(data) {
		return u.write(header, data)
	}
	if err := u.write(tar.Header{Typeflag: tar.TypeDir, Name: path.Dir(header.Name), Mode: 0o700}, nil); err != nil {
		return err
	}
	for offset := int64(0); len(data) > 0; {
		if err := u.addPart(ctx, name, offset, data); err != nil {
			return err
		}
		offset += int64(len(data))
		if data, err = u.read(change.Content, min(change.Size-offset, partBytes)); err != nil {
			return err
		}
	}
	u.steps.WriteString(shellcall.Step("seal", name, change.Size, octal(change.Mode), stamp(change.ModTime)) + "\n")
	return nil
}

func (u *upload) addPart(ctx context.Context, name string, offset int64, data []byte) error {
	if allZero(data) {
		return ctx.Err()
	}
	u.parts++
	if err := u.write(tar.Header{Name: fmt.Sprint("parts/", u.parts), Mode: 0o600}, data); err != nil {
		return err
	}
	u.steps.WriteString(shellcall.Step("splice", u.parts, name, offset) + "\n")
	return u.sendIfFull(ctx)
}

// zeros is the shortest run of zeros that makes a small file worth sending in parts.
var zeros [64 << 10]byte

func hasHole(data []byte) bool {
	for block := range slices.Chunk(data, len(zeros)) {
		if bytes.Equal(block, zeros[:]) {
			return true
		}
	}
	return false
}

func allZero(data []byte) bool {
	for block := range slices.Chunk(data, len(zeros)) {
		if !bytes.Equal(block, zeros[:len(block)]) {
			return false
		}
	}
	return true
}

func (u *upload) sendIfFull(ctx context.Context) error {
	if u.piece.Len()+u.steps.Len()+u.plan.Len()+u.finish.Len() < u.pieceBytes {
		return nil
	}
	_, err := u.send(ctx)
	return err
}

// send stages the next piece, and then runs more steps.
func (u *upload) send(ctx context.Context, steps ...string) (reply, error) {
	u.sent++
	number := fmt.Sprintf(".%09d", u.sent)
	for name, script := range map[string]*strings.Builder{"steps": &u.steps, "plan" + number: &u.plan, "finish" + number: &u.finish} {
		if err := u.write(tar.Header{Name: name, Mode: 0o600}, []byte(script.String())); err != nil {
			return reply{}, err
		}
		script.Reset()
	}
	if err := u.archive.Close(); err != nil {
		return reply{}, err
	}
	payload := compress(u.piece.Bytes())
	u.piece.Reset()
	u.archive = tar.NewWriter(&u.piece)
	return u.box.call(ctx, payload, append([]string{shellcall.Step("stage", u.name, u.sent)}, steps...)...)
}

// abandon removes what has been staged.
func (u *upload) abandon(ctx context.Context) {
	if u.sent > 0 {
		u.box.discard(ctx, u.name)
	}
}

// apply sends the last piece, and has the sandbox carry out the plan. That goes on to its end even if the worker dies.
func (u *upload) apply(ctx context.Context) error {
	// The fence is checked once the lock is held, so that a late plan cannot follow that of a later instance.
	prelude := strings.Join([]string{u.box.load(), "hold 600", shellcall.Fence(u.box.instance), u.box.requireRoots()}, " && ")
	apply := shellcall.Step("apply", u.name, prelude)
	got, err := u.send(ctx, apply)
	if refused(err, "full") {
		u.abandon(ctx)
	}
	for err == nil && len(got.out) == 0 {
		got, err = u.box.call(ctx, nil, apply)
	}
	if err != nil {
		return err
	}
	return shellcall.Parse(string(got.out), func(string, string) error { return nil })
}
