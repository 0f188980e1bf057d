//go:build vm

package vm

import (
	"fmt"
	"testing"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

// listing prints all that a snapshot keeps of the workspace and the home, less times and the turns' own files.
const listing = `find /workspace ~ -name .agentmesh -prune -o -printf '%p %y %m %l\n' -type f -exec cksum {} + | sort`

func TestPowerCut(t *testing.T) {
	m := newMesh(t, nil)
	// Linux writes back by itself after half a minute, which an emulated machine would often reach by chance.
	m.run(t, "sysctl vm.dirty_writeback_centisecs=0 vm.dirty_background_ratio=50 vm.dirty_ratio=60; mount -o remount,commit=3600 /")
	turn := func(id, prompt string) string {
		t.Helper()
		_, result := m.Finish(t, m.Start(t, id, contract.TurnInput{Prompt: "set -e; " + prompt}))
		if !result.Success || result.SnapshotID == "" {
			t.Fatalf("%s: %+v", prompt, result)
		}
		return result.SnapshotID
	}
	environments := map[string]string{}
	newEnvironment := func(name string) string {
		environments[name] = m.NewEnvironment(t)
		return environments[name]
	}

	// A fork of many files syncs the whole file system. So it comes first, or it would hide what the others fail to sync.
	source := m.CheckpointAfter(t, m.NewEnvironment(t), "mkdir many; for i in $(seq 300); do echo $i >many/$i; done")
	environments["a fork"] = m.NewFork(t, source, "")

	restored := newEnvironment("a restore")
	first := turn(restored, "seq 1000 >kept")
	turn(restored, "echo other >kept; echo later >later")
	_, err := m.Restore(testkit.Context(t), contract.RestoreRequest{EnvironmentID: restored, SnapshotID: first})
	testkit.Must(t, err)

	executed := newEnvironment("an exec before a turn")
	m.Shell(t, executed, "seq 2000 >executed")
	turn(executed, "true")

	written := newEnvironment("a write after a turn")
	turn(written, "true")
	testkit.Must(t, m.WriteFile(testkit.Context(t), written, "new/written", []byte("written")))

	busy := newEnvironment("turns")
	turn(busy, "mkdir -p a/b gone; seq 100000 >a/b/large; echo one | tee log moved doomed gone/x ~/memory")
	turn(busy, "echo two >>log; mv moved a/moved; rm -r gone; ln -s a/b/large link; : >empty; chmod 750 a/b")
	turn(busy, "echo three >>log; printf X | dd of=a/b/large conv=notrunc status=none")
	turn(busy, "rm doomed")

	before := map[string]string{}
	for name, id := range environments {
		before[name] = m.Shell(t, id, listing)
	}
	open := m.Start(t, busy, contract.TurnInput{Prompt: "echo started; sleep 3600"})
	m.ReadUntil(t, open, "started")
	m.run(t, "seq 1000 >/unsynced")
	m.cutPower()
	m.powerOn(t)

	if m.run(t, "cat /unsynced 2>/dev/null | wc -l") == "1000\n" {
		t.Fatal("the cut lost nothing, so this test proves nothing")
	}
	t.Run("the open turn is interrupted, once", func(t *testing.T) {
		transcript, result := m.Finish(t, open)
		testkit.Equal(t, "reason", result.Reason, contract.ReasonInterrupted)
		testkit.Equal(t, "output", transcript.Text(), "started\n")
		testkit.Equal(t, "statuses", fmt.Sprint(m.Statuses(t, open, "failed")), "[queued starting running failed]")
	})
	for name, id := range environments {
		t.Run("the files are whole after "+name, func(t *testing.T) {
			m.awaitLoss(t, id)
			testkit.Equal(t, "files", m.Shell(t, id, listing), before[name])
		})
	}
	t.Run("the environment works", func(t *testing.T) {
		_, log := m.Ran(t, busy, "echo four >>log; cat log")
		testkit.Equal(t, "log", log, "one\ntwo\nthree\nfour\n")
	})
}
