package spool

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"math"
	"strings"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/archive"
	"github.com/agentmesh/agentmesh/internal/shellword"
	"github.com/agentmesh/agentmesh/internal/wait"
	"github.com/agentmesh/agentmesh/providers"
	"github.com/agentmesh/agentmesh/providers/internal/rest"
)

// pieceBytes is how much of a file one call carries.
const pieceBytes = 2 << 20

// target is what a path in the workspace leads to.
type target struct {
	kind, path string
	mode       int
	size       int64
}

func (s Spool) examine(ctx context.Context, sandboxID, path string) (t target, _ error) {
	got, err := s.patientCall(ctx, sandboxID, nil, step("examine", path))
	if err != nil {
		return t, err
	}
	fields := strings.SplitN(string(got.stdout), " ", 4)
	if _, err := fmt.Sscanf(string(got.stdout), "%s %o %d", &t.kind, &t.mode, &t.size); err != nil || len(fields) < 4 {
		return t, fmt.Errorf("the sandbox's reply is damaged: %.64q", got.stdout)
	}
	t.path = fields[3]
	return t, nil
}

// patientCall waits out a rate limit, since a transfer cannot begin again.
func (s Spool) patientCall(ctx context.Context, sandboxID string, payload []byte, steps ...string) (reply, error) {
	for {
		got, err := s.call(ctx, sandboxID, payload, steps...)
		throttled, ok := errors.AsType[*providers.Throttled](err)
		if !ok {
			return got, err
		}
		if err := wait.Sleep(ctx, max(throttled.After, time.Second)); err != nil {
			return got, err
		}
	}
}

// staging is a file in the spool's directory that holds a transfer's bytes.
type staging struct {
	Spool
	sandboxID, name string
}

func (s Spool) newStaging(sandboxID string) staging {
	return staging{s, sandboxID, "transfer-" + rand.Text()}
}

// run runs a script, in which $staged is the file and $target a path, for longer than one call may last.
func (s staging) run(ctx context.Context, script, path string) error {
	reply, err := s.Exec(ctx, s.sandboxID, providers.Command{
		Script:  `staged=${AGENTMESH_PROCESS%/*}/` + s.name + ` target=` + shellword.Quote(path) + "\n" + script,
		Timeout: contract.ToMillis(contract.MaxTransferTime),
	})
	if err == nil && reply.ExitCode != 0 {
		return contract.Errorf(contract.InvalidArgument, "the sandbox could not do that: %s", contract.Prefix(strings.TrimSpace(reply.Stderr), 256)).WithField("path")
	}
	return err
}

// discard may fail, and then the file ends with its sandbox.
func (s staging) discard(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), callTimeout)
	defer cancel()
	_, _ = s.call(ctx, s.sandboxID, nil, step("unstage", s.name))
}

// UploadFile implements [providers.Transferrer]. An archive is unpacked by the sandbox's own tar.
func (s Spool) UploadFile(ctx context.Context, sandboxID string, upload contract.Upload, content io.Reader) error {
	to, err := s.examine(ctx, sandboxID, upload.Path)
	if err != nil {
		return err
	}
	staged := s.newStaging(sandboxID)
	defer staged.discard(ctx)
	var piece bytes.Buffer
	for more, offset := true, 0; more; offset += pieceBytes {
		piece.Reset()
		n, err := io.CopyN(&piece, content, pieceBytes)
		if more = n == pieceBytes; err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		if _, err := s.patientCall(ctx, sandboxID, piece.Bytes(), step("stage", staged.name, offset)); err != nil {
			return err
		}
	}
	if upload.Unpack {
		return staged.run(ctx, `mkdir -p "$target" && tar -xf "$staged" --no-same-owner -C "$target"`, to.path)
	}
	mode := 0o644
	if upload.Mode != nil {
		mode = *upload.Mode
	} else if to.kind == "file" {
		mode = to.mode
	}
	return staged.run(ctx, fmt.Sprintf(`chmod %o "$staged" && mkdir -p "${target%%/*}" && mv -fT "$staged" "$target"`, mode), to.path)
}

// DownloadFile implements [providers.Transferrer].
func (s Spool) DownloadFile(ctx context.Context, sandboxID, path string) (contract.FileInfo, io.ReadCloser, error) {
	from, err := s.examine(ctx, sandboxID, path)
	if err == nil && from.kind == "none" {
		err = rest.NoSuchFile()
	}
	if err != nil {
		return contract.FileInfo{}, nil, err
	}
	if from.kind == "file" {
		return contract.FileInfo{Mode: from.mode, Bytes: from.size}, archive.Pipe(func(w io.Writer) error {
			copied, err := s.copyOut(ctx, w, sandboxID, from.path, from.size)
			if err == nil && copied < from.size {
				err = contract.Errorf(contract.FailedPrecondition, "the file shrank while it was read; try again").WithField("path")
			}
			return err
		}), nil
	}
	staged := s.newStaging(sandboxID)
	// Status 1 only says that a file changed meanwhile.
	if err := staged.run(ctx, `tar -cf "$staged" -C "$target" . || [ $? = 1 ]`, from.path); err != nil {
		staged.discard(ctx)
		return contract.FileInfo{}, nil, err
	}
	return contract.FileInfo{Folder: true, Mode: from.mode, Bytes: -1}, archive.Pipe(func(w io.Writer) error {
		defer staged.discard(ctx)
		_, err := s.copyOut(ctx, w, sandboxID, staged.name, math.MaxInt64)
		return err
	}), nil
}

// copyOut copies a file until its end, or a limit.
func (s Spool) copyOut(ctx context.Context, w io.Writer, sandboxID, file string, limit int64) (copied int64, _ error) {
	for copied < limit {
		got, err := s.patientCall(ctx, sandboxID, nil, step("piece", file, copied, min(pieceBytes, limit-copied)))
		if err == nil {
			_, err = w.Write(got.stdout)
		}
		if copied += int64(len(got.stdout)); err != nil || len(got.stdout) < pieceBytes {
			return copied, err
		}
	}
	return copied, nil
}
