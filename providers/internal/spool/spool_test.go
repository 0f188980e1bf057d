package spool_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/standin"
	"github.com/agentmesh/agentmesh/internal/testutil/standin/e2b"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/providers"
	adapter "github.com/agentmesh/agentmesh/providers/e2b"
)

// box is a sandbox of the E2B stand-in, where the spool's script runs for real.
type box struct {
	*adapter.Provider
	t   *testing.T
	ctx context.Context
	id  string
}

func newBox(t *testing.T, changes ...func(standin.Service)) box {
	t.Parallel()
	service := e2b.Start(t)
	for _, change := range changes {
		change(service)
	}
	b := box{Provider: service.Open().(*adapter.Provider), t: t, ctx: testkit.Context(t)}
	var err error
	b.id, err = b.Create(b.ctx, providers.Spec{Token: "a", Lifetime: time.Hour})
	testkit.Must(t, err)
	testkit.Must(t, b.Probe(b.ctx, b.id))
	return b
}

func (b box) exec(script string) contract.ExecReply {
	b.t.Helper()
	reply, err := b.Exec(b.ctx, b.id, providers.Command{Script: script})
	testkit.Must(b.t, err)
	return reply
}

func (b box) start(name string, command providers.Command) {
	b.t.Helper()
	testkit.Must(b.t, b.StartProcess(b.ctx, b.id, name, command))
}

func (b box) await(file string) { b.exec("until [ -s " + file + " ]; do sleep 0.01; done") }

func (b box) output(name, offset string) (text string, offsets []string, exit providers.Exit, _ error) {
	for item, err := range b.ProcessOutput(b.ctx, b.id, name, offset) {
		if err != nil {
			return text, offsets, exit, err
		}
		text, offsets = text+string(item.Data), append(offsets, item.Offset)
		if item.Exit != nil {
			exit = *item.Exit
		}
	}
	return text, offsets, exit, nil
}

func TestExec(t *testing.T) {
	b := newBox(t)
	for script, want := range map[string]contract.ExecReply{
		"kill -TERM $$":                                     {ExitCode: 143},
		"kill -INT $$; echo deaf":                           {ExitCode: 130},
		"echo a; echo b > /dev/stdout; echo @done >&2":      {Stdout: "a\nb\n", Stderr: "@done\n"},
		"cat; echo $#":                                      {Stdout: "0\n"},
		"sleep 600 & echo $! > background; echo left":       {Stdout: "left\n"},
		"env | grep -c -e _SPOOL -e _PAYLOAD":               {ExitCode: 1, Stdout: "0\n"},
		strings.Repeat("# padding\n", 40_000) + "echo long": {Stdout: "long\n"},
		"head -c 3000000 /dev/zero | tr '\\0' x; exit 5": {
			ExitCode: 5, Stdout: strings.Repeat("x", contract.MaxBulkBytes), Truncated: true,
		},
	} {
		if got := b.exec(script); got != want {
			t.Errorf("%.50q gave %d %.50q %.200q %v", script, got.ExitCode, got.Stdout, got.Stderr, got.Truncated)
		}
	}
	testkit.Equal(t, "what was left in the background", b.exec("kill -0 $(cat background)").ExitCode, 0)
	testkit.Equal(t, "a script that looks like an option", b.exec("-x").ExitCode, 127)
	testkit.Equal(t, "what commands leave in the spool", b.exec("find ~/.local/state/agentmesh -name out | wc -l").Stdout, "1\n")

	reply, err := b.Exec(b.ctx, b.id, providers.Command{Script: "echo begun; sleep 600", Timeout: 500})
	testkit.Must(t, err)
	testkit.Equal(t, "a timeout", reply, contract.ExecReply{ExitCode: 137, TimedOut: true, Stdout: "begun\n"})
	for field, command := range map[string]providers.Command{"cwd": {Cwd: "missing"}, "env": {Env: map[string]string{"a;b": ""}}} {
		_, err = b.Exec(b.ctx, b.id, command)
		testkit.Equal(t, "field", testkit.Refused(t, err, contract.InvalidArgument).Field, field)
	}
}

func TestFilesStayInTheWorkspace(t *testing.T) {
	b := newBox(t)
	for path, content := range map[string]string{
		"empty": "", "-a/$(b)\n": "\x00\xff", "largest": strings.Repeat("x", contract.MaxBulkBytes),
	} {
		testkit.Must(t, b.WriteFile(b.ctx, b.id, path, []byte(content)))
		got, err := b.ReadFile(b.ctx, b.id, path)
		if err != nil || string(got) != content {
			t.Errorf("%q came back as %.40q, %v", path, got, err)
		}
	}
	b.exec("echo x >> largest; echo x > ../outside; ln -s ../outside link; mkfifo fifo")
	_, err := b.ReadFile(b.ctx, b.id, "largest")
	testkit.Refused(t, err, contract.TooLarge)
	for _, path := range []string{"link", "fifo", "-a", "../outside", "empty/below"} {
		testkit.Refused(t, b.WriteFile(b.ctx, b.id, path, nil), contract.InvalidArgument)
		if _, err := b.ReadFile(b.ctx, b.id, path); contract.CodeOf(err) == "" {
			t.Errorf("reading %s gave %v", path, err)
		}
	}
}

func TestProcessStartsOnceAndResumesAnywhere(t *testing.T) {
	b := newBox(t)
	command := providers.Command{Script: "echo ran >> runs; seq 200000"}
	var starters sync.WaitGroup
	for range 8 {
		starters.Go(func() {
			if err := b.StartProcess(b.ctx, b.id, "p", command); err != nil {
				t.Error(err)
			}
		})
	}
	starters.Wait()
	all, offsets, _, err := b.output("p", "")
	testkit.Must(t, err)
	testkit.Equal(t, "lines", strings.Count(all, "\n"), 200_000)
	for _, offset := range []string{offsets[0], offsets[len(offsets)/2], offsets[len(offsets)-1]} {
		at, err := strconv.Atoi(strings.TrimSuffix(offset, ",0"))
		testkit.Must(t, err)
		rest, _, _, err := b.output("p", offset)
		testkit.Equal(t, "the rest after "+offset, err == nil && rest == all[at:], true)
	}

	testkit.Must(t, b.ReleaseProcess(b.ctx, b.id, "p"))
	b.start("p", command)
	_, _, _, err = b.output("p", "")
	testkit.Equal(t, "a released process is unknown", errors.Is(err, providers.ErrNoProcess), true)
	testkit.Equal(t, "runs", b.exec("cat runs").Stdout, "ran\n")
}

func TestKillEndsTheWholeTreeAndNothingElse(t *testing.T) {
	b := newBox(t)
	b.start("bystander", providers.Command{Script: "echo $$ > bystander; sleep 600"})
	b.start("victim", providers.Command{Script: "setsid sh -c 'echo $$ > daemon; exec sleep 600' & sleep 600"})
	b.await("bystander")
	b.await("daemon")
	testkit.Must(t, b.KillProcess(b.ctx, b.id, "victim"))
	_, _, exit, err := b.output("victim", "")
	testkit.Must(t, err)
	testkit.Equal(t, "exit", exit, providers.Exit{Code: 137, Killed: true})
	survivors := b.exec("for p in daemon bystander; do grep -qs . /proc/$(cat $p)/cmdline && echo $p; done").Stdout
	testkit.Equal(t, "survivors", survivors, "bystander\n")
}

func TestInput(t *testing.T) {
	b := newBox(t)
	write := func(name, key, data string) error { return b.WriteInput(b.ctx, b.id, name, key, []byte(data)) }
	testkit.Equal(t, "input before the start", errors.Is(write("p", "0", ""), providers.ErrNoProcess), true)
	b.start("deaf", providers.Command{Script: "sleep 600"})
	testkit.Refused(t, write("deaf", "0", ""), contract.FailedPrecondition)

	b.start("p", providers.Command{Script: "echo $$ > begun; until [ -e go ]; do sleep 0.01; done; wc -c # a-planted-secret", Input: true})
	b.await("begun")
	listed := b.exec("grep -l 'a-planted-secre[t]' /proc/$(cat begun)/cmdline /proc/$(cat begun)/environ").Stdout
	testkit.Equal(t, "the script in process lists", listed, "")
	for _, key := range []string{"1", "2", "1"} { // Nothing reads yet, and no write waits for that.
		testkit.Must(t, write("p", key, strings.Repeat("x", 1<<20)))
	}
	testkit.Must(t, b.CloseInput(b.ctx, b.id, "p"))
	testkit.Must(t, write("p", "3", "late"))
	b.exec("touch go")
	count, _, _, err := b.output("p", "")
	testkit.Must(t, err)
	testkit.Must(t, write("p", "4", "after the end"))
	testkit.Equal(t, "bytes read", count, fmt.Sprintln(2<<20))
}

func TestProcessWhoseKeeperDiedIsLost(t *testing.T) {
	b := newBox(t)
	b.start("p", providers.Command{Script: `kill -KILL $(cat "$AGENTMESH_PROCESS/keeper")`})
	_, _, _, err := b.output("p", "")
	testkit.Equal(t, "it is unknown", errors.Is(err, providers.ErrNoProcess), true)
}
