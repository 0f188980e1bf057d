package spool

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/util/shellword"
	"github.com/agentmesh/agentmesh/providers"
	"github.com/agentmesh/agentmesh/providers/internal/shellcall"
)

const (
	maxPieceBytes = 64 << 10
	maxBatchBytes = 8 * maxPieceBytes
)

// position counts the bytes of each stream.
type position struct{ stdout, stderr int64 }

func (p position) String() string { return fmt.Sprintf("%d,%d", p.stdout, p.stderr) }

// launch returns the payload and the step that start a command.
// blocks is how many 512-byte blocks of each stream are kept, or 0 for all of it.
func launch(sandboxID, name string, command providers.Command, blocks int) ([]byte, string) {
	fence := shellcall.Fence(providers.Instance{SandboxID: sandboxID, Generation: command.Generation})
	seconds := fmt.Sprintf("%.3f", command.Timeout.Duration().Seconds())
	cwd := cmp.Or(command.Cwd, ".")
	start := shellcall.Step("start", shellcall.FileName(name), cwd, seconds, blocks, command.Input, shellcall.FileName(sandboxID))
	return []byte(exports(command.Env) + command.Script), fence + " && " + start
}

// exports returns commands that set variables. They are all on one line, so that a script after them keeps its line numbers.
func exports(variables map[string]string) string {
	var script strings.Builder
	for name, value := range variables {
		fmt.Fprintf(&script, "export %s=%s; ", name, shellword.Quote(value))
	}
	return script.String()
}

// Exec implements [providers.Executor].
func (s Spool) Exec(ctx context.Context, sandboxID string, command providers.Command) (contract.ExecReply, error) {
	if err := checkNames(command.Env); err != nil {
		return contract.ExecReply{}, err
	}
	name := rand.Text()
	script, start := launch(sandboxID, name, command, contract.MaxBulkBytes/512+1)
	collect := shellcall.Step("collect", shellcall.FileName(name), contract.MaxBulkBytes)
	got, err := s.call(ctx, sandboxID, script, start, collect)
	for err == nil && got.end == nil {
		// The command has started, so a throttle must not reach the caller: it would say that nothing happened.
		got, err = s.callThroughThrottle(ctx, sandboxID, nil, collect)
	}
	if err != nil {
		return contract.ExecReply{}, err
	}
	// This is a call of its own, so that the result can be fetched again if its reply is lost.
	// If it fails, the output stays until the sandbox ends.
	_, _ = s.call(ctx, sandboxID, nil, shellcall.Step("forget", shellcall.FileName(name)))
	size := got.end.size
	return contract.ExecReply{
		ExitCode:  got.end.exit.Code,
		TimedOut:  got.end.exit.TimedOut,
		Truncated: max(size.stdout, size.stderr) > contract.MaxBulkBytes,
		Stdout:    contract.Text(upTo(got.stdout, size.stdout)),
		Stderr:    contract.Text(upTo(got.stderr, size.stderr)),
	}, nil
}

func upTo(data []byte, count int64) []byte { return data[:max(0, min(int64(len(data)), count))] }

// StartProcess implements [providers.ProcessRunner].
func (s Spool) StartProcess(ctx context.Context, sandboxID, name string, command providers.Command) error {
	if err := checkNames(command.Env); err != nil {
		return err
	}
	script, start := launch(sandboxID, name, command, 0)
	_, err := s.call(ctx, sandboxID, script, start)
	return err
}

// ProcessOutput implements [providers.ProcessRunner]. Each stream is in order, but the two are not in order with each other.
func (s Spool) ProcessOutput(ctx context.Context, sandboxID, name, offset string) iter.Seq2[providers.Output, error] {
	return func(yield func(providers.Output, error) bool) {
		var at position
		if _, err := fmt.Sscanf(cmp.Or(offset, "0,0"), "%d,%d", &at.stdout, &at.stderr); err != nil {
			yield(providers.Output{}, fmt.Errorf("the offset %.64q is not one of this provider's", offset))
			return
		}
		deliver := func(data []byte, count *int64, stderr bool) bool {
			for piece := range slices.Chunk(data, maxPieceBytes) {
				*count += int64(len(piece))
				if !yield(providers.Output{Data: piece, Stderr: stderr, Offset: at.String()}, nil) {
					return false
				}
			}
			return true
		}
		for {
			got, err := s.follow(ctx, sandboxID, name, at)
			if err != nil {
				yield(providers.Output{}, err)
				return
			}
			if !deliver(got.stdout, &at.stdout, false) || !deliver(got.stderr, &at.stderr, true) {
				return
			}
			if got.end != nil && at.stdout >= got.end.size.stdout && at.stderr >= got.end.size.stderr {
				yield(providers.Output{Exit: &got.end.exit, Offset: at.String()}, nil)
				return
			}
		}
	}
}

// follow returns the output after a position. If there is none yet, it waits some seconds for it.
func (s Spool) follow(ctx context.Context, sandboxID, name string, at position) (reply, error) {
	got, err := s.call(ctx, sandboxID, nil, shellcall.Step("follow", shellcall.FileName(name), at.stdout, at.stderr, maxBatchBytes))
	if got.end != nil {
		got.stdout = upTo(got.stdout, got.end.size.stdout-at.stdout)
		got.stderr = upTo(got.stderr, got.end.size.stderr-at.stderr)
	}
	return got, err
}

// KillProcess implements [providers.ProcessRunner].
func (s Spool) KillProcess(ctx context.Context, sandboxID, name string) error {
	_, err := s.call(ctx, sandboxID, nil, shellcall.Step("kill_process", shellcall.FileName(name)))
	return err
}

// ReleaseProcess implements [providers.ProcessRunner].
func (s Spool) ReleaseProcess(ctx context.Context, sandboxID, name string) error {
	_, err := s.call(ctx, sandboxID, nil, shellcall.Step("release", shellcall.FileName(name)))
	return err
}

// WriteInput implements [providers.ProcessInput].
func (s Spool) WriteInput(ctx context.Context, sandboxID, name, key string, data []byte) error {
	_, err := s.call(ctx, sandboxID, data, shellcall.Step("write_input", shellcall.FileName(name), shellcall.FileName(key)))
	return err
}

// CloseInput implements [providers.ProcessInput].
func (s Spool) CloseInput(ctx context.Context, sandboxID, name string) error {
	_, err := s.call(ctx, sandboxID, nil, shellcall.Step("close_input", shellcall.FileName(name)))
	return err
}
