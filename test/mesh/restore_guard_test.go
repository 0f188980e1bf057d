//go:build integration

package mesh

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/sandbox/confine"
	"github.com/agentmesh/agentmesh/internal/testutil/meshtest"
	"github.com/agentmesh/agentmesh/internal/testutil/sandboxtest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

// guarded is an environment whose first turn has written a .gitignore, and has left a process running.
type guarded struct {
	*meshtest.Mesh
	t  *testing.T
	id string
}

func newGuarded(t *testing.T, m *meshtest.Mesh) guarded {
	g := guarded{m, t, m.NewEnvironment(t)}
	g.say("chat", "printf 'dist\\n.env\\n' >.gitignore; sleep 600 >/dev/null 2>&1 & echo $! >~/pid")
	return g
}

func (g guarded) say(session, script string) string {
	g.t.Helper()
	runID := g.Start(g.t, g.id, contract.TurnInput{SessionID: session, Prompt: script})
	g.Finish(g.t, runID)
	return runID
}

func (g guarded) write(path string) error {
	return g.WriteFile(testkit.Context(g.t), g.id, path, []byte("mine"))
}

func (g guarded) undo(runID string, protect bool) (contract.RestoreReply, error) {
	return g.Restore(testkit.Context(g.t), contract.RestoreRequest{EnvironmentID: g.id, BeforeRunID: runID, ProtectOtherWork: protect})
}

func (g guarded) mustUndo(runID string) contract.RestoreReply {
	g.t.Helper()
	reply, err := g.undo(runID, true)
	testkit.Must(g.t, err)
	return reply
}

func (g guarded) mustRefuse(runID string, reason contract.Reason, cause string) {
	g.t.Helper()
	_, err := g.undo(runID, true)
	refusal := testkit.Refused(g.t, err, contract.FailedPrecondition)
	testkit.Equal(g.t, "the reason", refusal.Details.Reason, reason)
	testkit.Contains(g.t, "the message", refusal.Message, cause)
}

func (g guarded) processLives() bool {
	return g.Shell(g.t, g.id, "kill -0 $(cat ~/pid) 2>/dev/null && grep -c sleep /proc/$(cat ~/pid)/cmdline; true") == "1\n"
}

func TestARestoreProtectsOtherWork(t *testing.T) {
	t.Parallel()
	m := meshtest.Start(t)

	for name, c := range map[string]struct {
		meddle func(guarded)
		reason contract.Reason
		cause  string
	}{
		"a turn of another session that changed nothing": {
			func(g guarded) { g.say("other", "true") }, contract.ReasonOtherSession, "of another session",
		},
		"a write to an ignored file": {
			func(g guarded) { testkit.Must(g.t, g.write(".env")) }, contract.ReasonUserEdit, `".env"`,
		},
		"an upload": {func(g guarded) {
			testkit.Must(g.t, g.Upload(testkit.Context(g.t), g.id, contract.Upload{Path: "dist/logo"}, strings.NewReader("logo")))
		}, contract.ReasonUserEdit, `"dist/logo"`},
		"an exec after the last turn": {
			func(g guarded) { g.Shell(g.t, g.id, "rm app") }, contract.ReasonUserEdit, `"app"`,
		},
		"an exec between turns, whose edit the next turn removed": {func(g guarded) {
			g.Shell(g.t, g.id, "echo mine >notes")
			g.say("chat", "rm notes")
		}, contract.ReasonUserEdit, `"notes"`},
		"a write during a turn": {func(g guarded) {
			runID := g.Start(g.t, g.id, contract.TurnInput{SessionID: "chat", Prompt: "echo begun; " + meshtest.Gate("during")})
			g.ReadUntil(g.t, runID, "begun")
			testkit.Must(g.t, g.write("during"))
			g.Finish(g.t, runID)
		}, contract.ReasonUserEdit, `"during"`},
	} {
		t.Run("it is refused for "+name, func(t *testing.T) {
			t.Parallel()
			g := newGuarded(t, m)
			runID := g.say("chat", "echo one >app; echo one >~/memory")
			c.meddle(g)
			g.mustRefuse(runID, c.reason, c.cause)
			testkit.Equal(t, "the memory", g.Shell(t, g.id, "cat ~/memory"), "one\n")
			testkit.Equal(t, "the process lives", g.processLives(), true)
		})
	}

	t.Run("it passes earlier work, reads, the home and ignored output, again and again", func(t *testing.T) {
		t.Parallel()
		g := newGuarded(t, m)
		g.say("other", "echo theirs >theirs")
		testkit.Must(t, g.write("mine"))
		first := g.say("chat", "echo 1 >>app")
		for range 2 {
			second := g.say("chat", "echo 2 >>app")
			g.Shell(t, g.id, "cat app; mkdir -p dist; date +%N >dist/bundle; date +%N >>~/agent.log")
			g.mustUndo(second)
			testkit.Equal(t, "the file", g.Shell(t, g.id, "cat app"), "1\n")
		}
		g.say("chat", "echo 3 >>app")
		mustStop(t, m, g.id)
		g.mustUndo(first)
		g.say("chat", "echo 4 >>app")
		g.mustUndo(first)
		testkit.Equal(t, "the files", g.Shell(t, g.id, "ls"), "mine\ntheirs\n")
	})

	t.Run("work counts only while it is in effect", func(t *testing.T) {
		t.Parallel()
		g := newGuarded(t, m)
		first := g.say("chat", "echo one >app")
		testkit.Must(t, g.write(".env"))
		theirs := g.say("other", "echo theirs >theirs")
		testkit.Must(t, g.write("later"))
		undone, err := g.undo(theirs, false)
		testkit.Must(t, err)
		g.mustRefuse(first, contract.ReasonUserEdit, `".env"`)
		_, err = g.Restore(testkit.Context(t), contract.RestoreRequest{EnvironmentID: g.id, SnapshotID: undone.UndoSnapshotID})
		testkit.Must(t, err)
		g.mustRefuse(first, contract.ReasonOtherSession, theirs)
		_, err = g.undo(first, false)
		testkit.Must(t, err)
		g.say("chat", "echo two >app")
		g.mustUndo(first)
	})

	t.Run("an open turn is named only if nothing else stands in the way", func(t *testing.T) {
		t.Parallel()
		g := newGuarded(t, m)
		waiting := "echo begun; " + meshtest.Gate("~/done")
		theirs := g.Start(t, g.id, contract.TurnInput{SessionID: "other", Prompt: waiting + "; echo late >theirs"})
		g.ReadUntil(t, theirs, "begun")
		mine := g.say("chat", "true")
		g.mustRefuse(mine, contract.ReasonOtherSession, theirs)
		g.Shell(t, g.id, "touch ~/done")
		g.Finish(t, theirs)
		g.mustRefuse(mine, contract.ReasonOtherSession, theirs) // It began earlier, but wrote later.

		open := g.Start(t, g.id, contract.TurnInput{SessionID: "chat", Prompt: "echo half >app; echo begun; sleep 600"})
		g.ReadUntil(t, open, "begun")
		g.mustRefuse(open, contract.ReasonTurnOpen, "has not ended")
	})
}

// Each look at the files is followed by another, and what slips in after one is caught by the next.
func TestAProtectingRestoreLosesNoRace(t *testing.T) {
	t.Parallel()
	m := meshtest.Start(t)
	db := m.Store(t)
	atScan := func(g guarded, due func(model.Environment) bool, meddle func() error) {
		var once sync.Once
		m.Provider.On(meshtest.BeforeScan, func(ctx context.Context) error {
			row, err := db.Environments.Get(ctx, m.Tenant, g.id)
			if err == nil && due(row.Value) {
				once.Do(func() { err = meddle() })
			}
			return err
		})
	}

	g := newGuarded(t, m)
	runID := g.say("chat", "echo one >app")
	atScan(g, model.Environment.Ready, func() error { return g.write(".env") })
	g.mustRefuse(runID, contract.ReasonUserEdit, `".env"`)
	testkit.Equal(t, "the process lives", g.processLives(), true)
	testkit.Equal(t, "the files", g.Shell(t, g.id, "cat app .env"), "one\nmine")

	runID = g.say("chat", "echo two >app")
	atScan(g, func(env model.Environment) bool { return env.Order.Open() && env.Order.Committed },
		func() error { // The processes have ended, so this stands for what a terminal's last one wrote.
			return os.WriteFile(filepath.Join(sandboxtest.Sandboxes(t, m.Dir)[0], confine.WorkspaceDir, "typed"), []byte("last"), 0o644)
		})
	g.mustRefuse(runID, contract.ReasonUserEdit, `"typed"`)
	testkit.Equal(t, "the files", g.Shell(t, g.id, "cat app typed"), "two\nlast")

	// Whichever comes first, the other session's turn is never undone.
	m.Provider.On(meshtest.BeforeScan, nil)
	for range 6 {
		runID = g.say("chat", "rm -f theirs")
		var racing sync.WaitGroup
		racing.Go(func() { _, _ = g.undo(runID, true) })
		_, result := g.Finish(t, g.Start(t, g.id, contract.TurnInput{SessionID: "other", Prompt: "echo " + runID + " >theirs"}))
		racing.Wait()
		if result.Status == contract.TurnCompleted {
			testkit.Equal(t, "their file", g.Shell(t, g.id, "cat theirs"), runID+"\n")
		}
	}
}

// A repeat that looks at the files while the first request replaces them must not take that for a user's edit.
func TestRacingRepeatsOfAProtectingRestoreAllSucceed(t *testing.T) {
	t.Parallel()
	g := newGuarded(t, meshtest.Start(t))
	for round := range 3 {
		request := contract.RestoreRequest{
			EnvironmentID: g.id, BeforeRunID: g.say("chat", "echo one >app"), ProtectOtherWork: true,
			OperationID: fmt.Sprint("undo-", round),
		}
		replies, errs := race(24, func(i int) (contract.RestoreReply, error) {
			time.Sleep(time.Duration(i*i) * 200 * time.Microsecond) // Some must arrive just as the first is placed, however quick that is.
			return g.Restore(testkit.Context(t), request)
		})
		testkit.Must(t, errors.Join(errs...))
		for _, reply := range replies {
			testkit.Equal(t, "the undo snapshot", reply.UndoSnapshotID, replies[0].UndoSnapshotID)
		}
	}
}

func TestATurnSaysWhetherItIsUndone(t *testing.T) {
	t.Parallel()
	g, ctx := newGuarded(t, meshtest.Start(t)), testkit.Context(t)
	second, third := g.say("chat", "echo 2 >two"), g.say("chat", "echo 3 >three")
	undoneBy := func() (snapshots []string) {
		for listed, err := range g.Turns(ctx, contract.ListTurnsRequest{EnvironmentID: g.id}) {
			testkit.Must(t, err)
			got, err := g.Turn(ctx, listed.ControlRef.RunID)
			testkit.Must(t, err)
			testkit.Equal(t, "turn.get", got, listed)
			testkit.Equal(t, "undone", got.Undone, got.UndoneBy != "")
			snapshots = append(snapshots, got.UndoneBy)
		}
		return snapshots
	}
	withThird := g.mustUndo(third).UndoSnapshotID
	testkit.Equal(t, "after one undo", undoneBy(), []string{"", "", withThird})
	withSecond := g.mustUndo(second).UndoSnapshotID
	testkit.Equal(t, "after two", undoneBy(), []string{"", withSecond, withThird})

	_, err := g.Restore(ctx, contract.RestoreRequest{EnvironmentID: g.id, SnapshotID: withThird})
	testkit.Must(t, err)
	testkit.Equal(t, "after the redo", undoneBy(), []string{"", "", ""})
	testkit.Equal(t, "the files", g.Shell(t, g.id, "cat two three"), "2\n3\n")
}
