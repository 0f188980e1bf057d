package spool

import (
	"context"
	"crypto/rand"
	"fmt"
	"strings"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/providers"
	"github.com/agentmesh/agentmesh/providers/internal/shellcall"
)

// pieceBytes is how much of a file one call carries.
const pieceBytes = 2 << 20

// target is what a path in the workspace leads to.
type target struct {
	kind, path string
	mode       int
	size       int64
	modified   time.Time
	// identity tells a file from another that has taken its name.
	identity string
}

// examine looks up a path. Every transfer begins with it, so it also removes what dead workers' transfers have left.
func (s Spool) examine(ctx context.Context, sandboxID, path string) (t target, _ error) {
	abandoned := shellcall.Step("unstage_older", int((2 * contract.MaxTransferTime).Seconds()))
	got, err := s.callThroughThrottle(ctx, sandboxID, nil, abandoned, shellcall.Step("examine", path))
	if err != nil {
		return t, err
	}
	facts, path, _ := strings.Cut(string(got.stdout), "\n")
	var modified string
	if _, err := fmt.Sscanf(facts, "%s %o %d %s %s", &t.kind, &t.mode, &t.size, &modified, &t.identity); err != nil {
		return t, fmt.Errorf("the sandbox's reply is damaged: %.64q", got.stdout)
	}
	if since1970, err := time.ParseDuration(modified + "s"); err == nil {
		t.modified = contract.FileTime(time.Unix(0, 0).Add(since1970))
	}
	t.path = path
	return t, nil
}

// callThroughThrottle is call, but waits and tries again while it is throttled, since a transfer cannot be started again.
func (s Spool) callThroughThrottle(ctx context.Context, sandboxID string, payload []byte, steps ...string) (reply, error) {
	return shellcall.ThroughThrottle(ctx, func() (reply, error) { return s.call(ctx, sandboxID, payload, steps...) })
}

// staging is a directory, inside the spool's, that holds a transfer's bytes.
type staging struct {
	Spool
	sandboxID, name string
}

func (s Spool) newStaging(sandboxID string) staging {
	return staging{s, sandboxID, "transfer-" + rand.Text()}
}

// run runs a script that may take longer than one call, and returns its reply. The script ends at its first failure.
func (s staging) run(ctx context.Context, script string) (reply, error) {
	command := providers.Command{Script: script + "\necho @done", Timeout: contract.ToMillis(contract.MaxTransferTime)}
	ran, err := shellcall.ThroughThrottle(ctx, func() (contract.ExecReply, error) { return s.Exec(ctx, s.sandboxID, command) })
	switch {
	case err != nil:
		return reply{}, err
	case ran.ExitCode == 0:
		return parseReply(ran.Stdout)
	case shellcall.SaysDiskFull(ran.Stderr):
		return reply{}, shellcall.Refusal("full")
	}
	complaint := contract.Prefix(strings.TrimSpace(ran.Stderr), 512)
	return reply{}, contract.Errorf(contract.FailedPrecondition, "the sandbox could not do that: %s", complaint).WithField("path")
}

// discard removes the directory. If that fails, a later transfer removes it.
func (s staging) discard(ctx context.Context) {
	_, _ = s.call(context.WithoutCancel(ctx), s.sandboxID, nil, shellcall.Step("unstage", s.name))
}

// stagedFile writes a file of a staging directory, piece by piece. Runs of zeros become holes.
type stagedFile struct {
	ctx     context.Context
	staging staging
	name    string
	offset  int64
	piece   []byte
}

func (s staging) create(ctx context.Context, name string) *stagedFile {
	return &stagedFile{ctx: ctx, staging: s, name: name}
}

// Write holds a full piece back until more follows, so that the last piece, which sets the size, is always sent.
func (f *stagedFile) Write(data []byte) (written int, _ error) {
	for written < len(data) {
		if len(f.piece) == pieceBytes {
			if !allZero(f.piece) {
				if err := f.Flush(); err != nil {
					return written, err
				}
			}
			f.offset += pieceBytes
			f.piece = f.piece[:0]
		}
		n := min(len(data)-written, pieceBytes-len(f.piece))
		f.piece = append(f.piece, data[written:written+n]...)
		written += n
	}
	return written, nil
}

// Flush sends the piece that is held.
func (f *stagedFile) Flush() error {
	stage := shellcall.Step("stage", f.staging.name, f.name, f.offset, f.offset+int64(len(f.piece)))
	_, err := f.staging.callThroughThrottle(f.ctx, f.staging.sandboxID, f.piece, stage)
	return err
}
