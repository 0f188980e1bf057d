package main

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/providers"
)

// directories is a provider whose sandboxes are directories under root.
// Of the optional methods it has only Exec, which is enough for the mesh to run a turn.
type directories struct{ root string }

func (directories) Describe() providers.Descriptor {
	capabilities := providers.MeshCapabilities()
	capabilities.Workspace.Exec = true
	// A directory is named after its create's token, so a create that is sent again finds the same directory.
	return providers.Descriptor{Name: "directories", CreateGuarantee: contract.ExactlyOne, Capabilities: capabilities}
}

func (d directories) path(id string) string { return filepath.Join(d.root, id) }

func (d directories) Create(_ context.Context, spec providers.Spec) (string, error) {
	return spec.Token, os.MkdirAll(d.path(spec.Token), 0o700)
}

func (d directories) Lookup(ctx context.Context, token string) (string, error) {
	return token, d.Probe(ctx, token)
}

func (d directories) Probe(_ context.Context, id string) error {
	_, err := os.Stat(d.path(id))
	if errors.Is(err, fs.ErrNotExist) {
		return providers.ErrNotFound
	}
	return err
}

func (d directories) Destroy(_ context.Context, id string) error { return os.RemoveAll(d.path(id)) }

func (d directories) Exec(ctx context.Context, id string, command providers.Command) (contract.ExecReply, error) {
	if err := d.Probe(ctx, id); err != nil {
		return contract.ExecReply{}, err
	}
	if command.Cwd != "" {
		return contract.ExecReply{}, contract.Errorf(contract.Unsupported, "this provider takes no cwd; use cd").WithField("cwd")
	}
	running := ctx
	if command.Timeout > 0 {
		var cancel context.CancelFunc
		running, cancel = context.WithTimeout(ctx, command.Timeout.Duration())
		defer cancel()
	}
	var stdout, stderr capped
	shell := exec.CommandContext(running, "sh", "-c", command.Script)
	shell.Dir = d.path(id)
	shell.Stdout, shell.Stderr = &stdout, &stderr
	shell.Env = []string{"PATH=" + os.Getenv("PATH")}
	for name, value := range command.Env {
		shell.Env = append(shell.Env, name+"="+value)
	}
	// The shell gets a process group of its own, so that a timeout also kills what it started.
	shell.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	shell.WaitDelay = time.Second
	shell.Cancel = func() error { return syscall.Kill(-shell.Process.Pid, syscall.SIGKILL) }
	err := shell.Run()
	if shell.ProcessState == nil || ctx.Err() != nil {
		// Return a plain error, because the command may have run. A *contract.Error would say that it was refused.
		return contract.ExecReply{}, errors.Join(err, ctx.Err())
	}
	return contract.ExecReply{
		ExitCode: shell.ProcessState.ExitCode(), TimedOut: running.Err() != nil,
		Stdout: contract.Text(stdout.kept), Stderr: contract.Text(stderr.kept), Truncated: stdout.cut || stderr.cut,
	}, nil
}

// capped is a writer that keeps as much output as a reply can hold, and discards the rest.
type capped struct {
	kept []byte
	cut  bool
}

func (c *capped) Write(p []byte) (int, error) {
	room := min(len(p), contract.MaxBulkBytes-len(c.kept))
	c.kept = append(c.kept, p[:room]...)
	if room < len(p) {
		c.cut = true
	}
	return len(p), nil
}
