package local_test

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/sandboxtest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/providers"
	"github.com/agentmesh/agentmesh/providers/local"
)

const smallDiskMB = 16

// fillDisk uses up the blocks of a small disk, and its inodes too if asked. It returns the way to free them.
func fillDisk(t *testing.T, dir string, inodes bool) (free func()) {
	filler, err := os.MkdirTemp(dir, "filler")
	testkit.Must(t, err)
	err = os.WriteFile(filepath.Join(filler, "blocks"), make([]byte, smallDiskMB<<20), 0o600)
	testkit.Equal(t, "the blocks are used up", errors.Is(err, syscall.ENOSPC), true)
	if inodes {
		err = nil
		for i := 0; err == nil && i < 100*smallDiskMB; i++ {
			err = os.WriteFile(filepath.Join(filler, strconv.Itoa(i)), nil, 0o600)
		}
		testkit.Equal(t, "the inodes are used up", errors.Is(err, syscall.ENOSPC), true)
	}
	return func() { testkit.Must(t, os.RemoveAll(filler)) }
}

// onFullDisks runs a test for a disk that runs out of blocks, and for one that also runs out of inodes.
func onFullDisks(t *testing.T, test func(t *testing.T, b box, fill func() (free func()))) {
	if !sandboxtest.Isolated(t) {
		return
	}
	for name, inodes := range map[string]bool{"blocks": false, "inodes": true} {
		t.Run(name, func(t *testing.T) {
			dir := sandboxtest.SmallDisk(t, smallDiskMB)
			b := create(t, sandboxtest.Confined(t, local.Config{Dir: dir}), dir, spec())
			test(t, b, func() func() { return fillDisk(t, dir, inodes) })
		})
	}
}

func refusedForTheDisk(t *testing.T, err error, dir string) {
	t.Helper()
	message := testkit.Refused(t, err, contract.ResourceExhausted).Message
	if !strings.Contains(message, "disk") || !strings.Contains(message, dir) {
		t.Errorf("the refusal does not name the disk: %s", message)
	}
}

func TestWorkerStartsAndDestroysOnAFullDisk(t *testing.T) {
	onFullDisks(t, func(t *testing.T, b box, fill func() func()) {
		ctx := testkit.Context(t)
		// The kernel frees a few of a destroyed sandbox's inodes late. The small files make up for those.
		b.exec(t, "head -c 8000000 /dev/zero > big; touch $(seq 20)")
		fill()
		restarted, err := local.New(ctx, local.Config{Dir: b.dir})
		testkit.Must(t, err)
		testkit.Equal(t, "provider and host", []string{restarted.Describe().Name, restarted.Host()}, []string{local.Name, b.Host()})
		testkit.Must(t, restarted.Destroy(ctx, b.id))
		next := create(t, restarted, b.dir, spec())
		testkit.Equal(t, "the freed space", next.exec(t, "head -c 7000000 /dev/zero > big").ExitCode, 0)
	})
}

func TestCreateFailsCleanlyOnAFullDisk(t *testing.T) {
	onFullDisks(t, func(t *testing.T, b box, fill func() func()) {
		ctx, refused, repeated := testkit.Context(t), spec(), spec()
		free := fill()
		_, err := b.Create(ctx, refused)
		refusedForTheDisk(t, err, b.dir)
		refusedForTheDisk(t, b.LoadImage(ctx, imageDigest, bytes.NewReader(shellImage(t))), b.dir)
		testkit.Equal(t, "sandboxes", len(sandboxtest.Sandboxes(t, b.dir)), 1)

		repeated.Token = b.id
		testkit.Equal(t, "a repeated create's sandbox", create(t, b.Provider, b.dir, repeated).exec(t, "echo alive").Stdout, "alive\n")
		free()
		testkit.Equal(t, "the same create later", create(t, b.Provider, b.dir, refused).exec(t, "echo ok").Stdout, "ok\n")
	})
}

func TestCommandsRunAndStopOnAFullDisk(t *testing.T) {
	onFullDisks(t, func(t *testing.T, b box, fill func() func()) {
		ctx := testkit.Context(t)
		b.openRoute(t, "m", "http://127.0.0.1:1")
		fill()
		testkit.Must(t, b.StartProcess(ctx, b.id, "short", providers.Command{Script: "echo whole; exit 3"}))
		text, _, exit := b.output(t, "short", "")
		testkit.Equal(t, "a short command", fmt.Sprint(text, exit), fmt.Sprint("whole\n", providers.Exit{Code: 3}))

		testkit.Must(t, b.StartProcess(ctx, b.id, "endless", providers.Command{Script: "yes"}))
		for output, err := range b.ProcessOutput(ctx, b.id, "endless", "") {
			testkit.Must(t, err)
			if output.Warning != nil {
				testkit.Must(t, b.KillProcess(ctx, b.id, "endless"))
			} else if output.Exit != nil {
				testkit.Equal(t, "the exit of a paused command", *output.Exit, providers.Exit{Code: 128 + 9, Killed: true})
			}
		}
		testkit.Must(t, b.CloseRoute(ctx, b.id, "m"))
	})
}

func TestOutputWaitsForSpaceAndStaysWhole(t *testing.T) {
	onFullDisks(t, func(t *testing.T, b box, fill func() func()) {
		const lines = 1_000_000
		ctx := testkit.Context(t)
		var want, got bytes.Buffer
		for i := range lines {
			fmt.Fprintln(&want, i+1)
		}
		free, pauses := fill(), 0
		testkit.Must(t, b.StartProcess(ctx, b.id, "p", providers.Command{Script: fmt.Sprint("seq ", lines)}))
		for output, err := range b.ProcessOutput(ctx, b.id, "p", "") {
			testkit.Must(t, err)
			got.Write(output.Data)
			if output.Warning != nil && strings.Contains(output.Warning.Message, "disk") {
				pauses++
				free()
			} else if output.Exit != nil {
				testkit.Equal(t, "exit", *output.Exit, providers.Exit{})
			}
		}
		again, _, _ := b.output(t, "p", "")
		testkit.Equal(t, "pauses", pauses, 1)
		testkit.Equal(t, "whole, and whole again", []bool{got.String() == want.String(), again == want.String()}, []bool{true, true})
	})
}
