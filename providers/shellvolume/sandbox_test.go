//go:build linux

package shellvolume_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/providers"
	"github.com/agentmesh/agentmesh/providers/shellvolume"
)

const nobody = 65534

// box is a sandbox that is a scratch directory. Its commands never run as root, whom modes would not hinder.
type box struct {
	*shellvolume.Volume
	t        *testing.T
	ctx      context.Context
	instance providers.Instance
	home     string
	path     string
	commands atomic.Int64
	// group is the process group of the latest command.
	group atomic.Int64
}

// newBox returns a sandbox whose workspace is ~/workspace, unless a change to the config says otherwise.
func newBox(t *testing.T, changes ...func(*shellvolume.Config)) *box {
	dir, err := os.MkdirTemp("", "volume [*] ")
	testkit.Must(t, err)
	b := &box{t: t, ctx: testkit.Context(t), instance: providers.Instance{SandboxID: rand.Text()}, home: dir, path: "/usr/bin:/bin"}
	if os.Getuid() == 0 {
		testkit.Must(t, os.Chown(dir, nobody, nobody))
	}
	config := shellvolume.Config{Workspace: "$HOME/workspace", Hidden: []string{".vendor"}}
	for _, change := range changes {
		change(&config)
	}
	b.Volume = shellvolume.New(b, config)
	t.Cleanup(func() {
		b.ctx = context.WithoutCancel(b.ctx)
		b.sh("chmod -R u+rwx . 2>/dev/null || true")
		os.RemoveAll(dir)
	})
	return b
}

// withTransfers gives the volume a vendor's own ways to move files.
func withTransfers(config *shellvolume.Config) {
	config.Download = func(_ context.Context, _, path string) (io.ReadCloser, error) { return os.Open(path) }
	config.Upload = func(_ context.Context, _, path string, content []byte) error {
		if err := os.WriteFile(path, content, 0o600); err != nil || os.Getuid() != 0 {
			return err
		}
		return os.Chown(path, nobody, nobody)
	}
}

func (b *box) Exec(ctx context.Context, sandboxID string, command providers.Command) (contract.ExecReply, error) {
	b.commands.Add(1)
	cmd := exec.CommandContext(ctx, "/bin/sh", "-c", strings.ToValidUTF8(command.Script, "?")) // Vendors take commands as JSON.
	cmd.Dir, cmd.Env, cmd.SysProcAttr = b.home, []string{"HOME=" + b.home, "PATH=" + b.path}, &syscall.SysProcAttr{Setpgid: true}
	for name, value := range shellvolume.Mark(sandboxID, command).Env {
		cmd.Env = append(cmd.Env, name+"="+value)
	}
	if os.Getuid() == 0 {
		cmd.SysProcAttr.Credential = &syscall.Credential{Uid: nobody, Gid: nobody}
	}
	var stdout, stderr strings.Builder
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Start(); err != nil {
		return contract.ExecReply{}, err
	}
	b.group.Store(int64(cmd.Process.Pid))
	_ = cmd.Wait() // The state says all that matters.
	if stdout.Len() > contract.MaxBulkBytes {
		b.t.Errorf("a command printed %d bytes, which an executor may cut short", stdout.Len())
	}
	return contract.ExecReply{ExitCode: cmd.ProcessState.ExitCode(), Stdout: stdout.String(), Stderr: stderr.String()}, ctx.Err()
}

// sh runs a script in the home, and returns what it printed.
func (b *box) sh(script string) string {
	b.t.Helper()
	ran, err := b.Exec(b.ctx, b.instance.SandboxID, providers.Command{Script: "set -e; umask 022; " + script})
	if err != nil || ran.ExitCode != 0 {
		b.t.Fatalf("%s: %v, %+v", script, err, ran)
	}
	return ran.Stdout
}

func (b *box) scan() map[string]providers.File {
	b.t.Helper()
	files := map[string]providers.File{}
	for file, err := range b.ScanFiles(b.ctx, b.instance) {
		testkit.Must(b.t, err)
		if _, twice := files[file.Path]; twice {
			b.t.Errorf("%q is scanned twice", file.Path)
		}
		files[file.Path] = file
	}
	return files
}

func (b *box) read(atOnce bool, paths ...string) map[string]string {
	b.t.Helper()
	contents := map[string]string{}
	testkit.Must(b.t, b.ReadFiles(b.ctx, b.instance, paths, atOnce, func(file providers.File, content io.Reader) error {
		data, err := io.ReadAll(content)
		contents[file.Path] = string(data)
		return err
	}))
	return contents
}

func (b *box) change(changes ...providers.FileChange) error {
	return b.ChangeFiles(b.ctx, b.instance, inOrder(changes, nil))
}

// inOrder yields changes, and then an error if there is one.
func inOrder(changes []providers.FileChange, last error) iter.Seq2[providers.FileChange, error] {
	return func(yield func(providers.FileChange, error) bool) {
		for _, change := range changes {
			if !yield(change, nil) {
				return
			}
		}
		if last != nil {
			yield(providers.FileChange{}, last)
		}
	}
}

var someTime = time.Unix(1_700_000_000, 123_456_789)

func file(path, content string) providers.FileChange {
	described := providers.File{Path: path, Mode: 0o644, Size: int64(len(content)), ModTime: someTime}
	return providers.FileChange{File: described, Content: strings.NewReader(content)}
}

func folder(path string) providers.FileChange {
	return providers.FileChange{File: providers.File{Path: path, Mode: fs.ModeDir | 0o755, ModTime: someTime}}
}

func removal(path string) providers.FileChange {
	return providers.FileChange{File: providers.File{Path: path}, Remove: true}
}

// lasting describes files by all that a restore must bring back, but for their content.
func lasting(files map[string]providers.File) map[string]string {
	described := map[string]string{}
	for path, f := range files {
		if f.Mode.IsDir() {
			f.Links = 0
		}
		described[path] = fmt.Sprint(f.Mode, " ", f.Size, " ", f.ModTime.UnixNano(), " ", f.Links, " ", f.Target)
	}
	return described
}

// stateOf returns the letter by which Linux shows a process's state, or "" if the process has ended.
func stateOf(pid string) string {
	status, _ := os.ReadFile(filepath.Join("/proc", strings.TrimSpace(pid), "stat"))
	_, after, found := bytes.Cut(status, []byte(") "))
	if !found || after[0] == 'Z' {
		return ""
	}
	return string(after[:1])
}
