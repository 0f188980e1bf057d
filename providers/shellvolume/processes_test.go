//go:build linux

package shellvolume_test

import (
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/providers"
)

// background starts a script, and returns its process's id. The process ends with the test.
func (b *box) background(script string) string {
	pid := b.sh("mkdir -p workspace; cd workspace; setsid sh -c '" + script + "' >/dev/null 2>&1 & echo $!")
	b.t.Cleanup(func() {
		if group, err := strconv.Atoi(strings.TrimSpace(pid)); err == nil && stateOf(pid) != "" {
			_ = syscall.Kill(-group, syscall.SIGKILL)
		}
	})
	return pid
}

func TestEndProcessesEndsOnlyTheSandboxsOwn(t *testing.T) {
	t.Parallel()
	b, neighbour := newBox(t), newBox(t)
	spared := neighbour.background("sleep 600")
	parent := b.background(`env -i /bin/sh -c "echo \$\$ >child; exec /bin/sleep 600" & wait`)
	child := b.sh("until [ -s workspace/child ]; do sleep 0.01; done; cat workspace/child")
	testkit.Must(t, b.EndProcesses(b.ctx, b.instance))
	testkit.Equal(t, "a command, and its child without the mark", stateOf(parent)+stateOf(child), "")
	testkit.Equal(t, "another sandbox's process of the same user runs", stateOf(spared) != "" && stateOf(spared) != "T", true)
}

// The writer keeps two files as a database and its journal do: at any moment, the second is equal to the first or one line behind.
const writer = `while :; do echo x >>first; echo x >>second; done`

func TestReadAtOnceSeesOneMoment(t *testing.T) {
	t.Parallel()
	b := newBox(t)
	pid := b.background(writer)
	b.sh("until [ -s workspace/second ]; do sleep 0.01; done")
	for range 2 {
		got := b.read(true, "workspace/first", "workspace/second")
		if ahead := len(got["workspace/first"]) - len(got["workspace/second"]); len(got) != 2 || (ahead != 0 && ahead != 2) {
			t.Errorf("of %d files, the first is %d bytes ahead", len(got), ahead)
		}
		testkit.Equal(t, "the writer is paused", stateOf(pid) == "T", false)
	}
}

// A vendor kills a command's process group when its caller has gone. Here that happens while cp hangs.
func TestKilledReadLeavesNothingPaused(t *testing.T) {
	t.Parallel()
	b := newBox(t)
	pid := b.background(writer)
	b.sh("mkdir bin; until [ -s workspace/second ]; do sleep 0.01; done")
	hang := "#!/bin/sh\n! grep -q ') T' /proc/" + strings.TrimSpace(pid) + "/stat || ! mkdir \"$HOME/hung\" || sleep 600\n" +
		"exec /bin/cp \"$@\"\n"
	testkit.WriteProgram(t, filepath.Join(b.home, "bin/cp"), []byte(hang))
	b.path = filepath.Join(b.home, "bin") + ":" + b.path
	var reading sync.WaitGroup
	reading.Go(func() {
		ignore := func(providers.File, io.Reader) error { return nil }
		if err := b.ReadFiles(b.ctx, b.instance, []string{"workspace/first"}, true, ignore); err != nil {
			t.Error(err)
		}
	})
	testkit.Eventually(t, "the copy hangs", func() bool {
		_, err := os.Stat(filepath.Join(b.home, "hung"))
		return err == nil
	})
	testkit.Equal(t, "the writer's state", stateOf(pid), "T")
	testkit.Must(t, syscall.Kill(-int(b.group.Load()), syscall.SIGKILL))
	reading.Wait() // The resend leaves alone what it finds paused, so only the first call's watcher can resume the writer.
	testkit.Eventually(t, "the writer runs again", func() bool { return stateOf(pid) == "R" })
}
