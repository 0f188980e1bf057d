package local_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/providers"
)

func TestPauseStopsProcessesUntilItsLastHoldEnds(t *testing.T) {
	t.Parallel()
	onBoth(t, func(t *testing.T, b box) {
		ctx := testkit.Context(t)
		// A shell with job control, which would go on to its last line if it saw its child stop.
		script := `sleep 600 & echo $! > parked; kill -STOP $!
			exec bash -c 'set -m; sh -c "echo \$\$ > child; exec sleep 600"; echo > abandoned'`
		testkit.Must(t, b.StartProcess(ctx, b.id, "p", providers.Command{Script: script}))
		b.awaitFile(t, "child")
		stopped := func(name string) bool {
			return strings.Contains(b.exec(t, fmt.Sprintf("cat /proc/$(cat %s)/stat", name)).Stdout, ") T ")
		}

		resume := b.Pause(ctx, time.Minute)
		testkit.Equal(t, "stopped on return", stopped("child"), true)
		b.Pause(ctx, time.Minute)()
		testkit.Equal(t, "stopped while one hold is left", stopped("child"), true)
		resume()
		testkit.Eventually(t, "the child goes on", func() bool { return !stopped("child") })

		defer b.Pause(ctx, 200*time.Millisecond)()
		testkit.Eventually(t, "the child goes on at the limit", func() bool { return !stopped("child") })
		testkit.Equal(t, "a process that its user stopped", stopped("parked"), true)
		testkit.Equal(t, "the shell gave up its job", b.exec(t, "test -e abandoned").ExitCode == 0, false)
	})
}

func TestPauseKeepsAWriterFromFreedSpace(t *testing.T) {
	onFullDisks(t, func(t *testing.T, b box, fill func() func()) {
		ctx := testkit.Context(t)
		b.exec(t, "touch greedy")
		free := fill()
		greedy := providers.Command{Script: "yes & while :; do cat /dev/zero >> greedy; done 2>/dev/null"}
		testkit.Must(t, b.StartProcess(ctx, b.id, "p", greedy))
		for output, err := range b.ProcessOutput(ctx, b.id, "p", "") {
			testkit.Must(t, err)
			if output.Warning != nil {
				break
			}
		}
		size := func() string { return b.exec(t, "wc -c < greedy").Stdout }
		resume := b.Pause(ctx, time.Minute)
		before := size()
		free()
		testkit.Equal(t, "another writer's exit code", b.exec(t, "head -c 12000000 /dev/zero > other && rm other").ExitCode, 0)
		testkit.Equal(t, "the paused writer's bytes", size(), before)
		resume()
		testkit.Eventually(t, "the writer goes on", func() bool { return size() != before })
	})
}
