package cli

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

func TestUndoFindsTheLastTurnInEffect(t *testing.T) {
	// In a history, A is a turn that changes files, =A one that changes none, and !A one that ends without a snapshot.
	// The step "exec" changes files between turns, and <N restores the Nth snapshot. The snapshot 0 is that of the create.
	for history, want := range map[string]string{
		"":                    "",
		"A B":                 "B",
		"A B <1":              "A",
		"A B <1 <0":           "",
		"A B <1 <2":           "B",
		"A B <1 C":            "C",
		"A B <1 C <3":         "A",
		"A exec B <2":         "A",
		"A exec":              "A",
		"A =B":                "A",
		"A exec =B":           "A",
		"A B <1 =C":           "A",
		"A !B":                "B",
		"A !B exec <1":        "A",
		"A !B exec C <2":      "B",
		"A B <one-now-pruned": "",
	} {
		var turns []contract.Turn
		var snapshots []contract.Snapshot
		now := time.Unix(0, 0)
		take := func(s contract.Snapshot) string {
			now = now.Add(time.Second)
			s.ID, s.CreatedAt = fmt.Sprint(len(snapshots)), now
			snapshots = append(snapshots, s)
			return s.ID
		}
		latest := take(contract.Snapshot{Cause: contract.CauseReady})
		for step := range strings.FieldsSeq(history) {
			now = now.Add(time.Second)
			turn := contract.Turn{ControlRef: contract.ControlRef{RunID: strings.Trim(step, "=!")}, CreatedAt: now, EndedAt: now}
			switch {
			case step == "exec":
				latest = take(contract.Snapshot{Cause: contract.CauseUse})
				continue
			case step[0] == '<':
				latest = take(contract.Snapshot{Cause: contract.CauseRestore, RestoredFrom: step[1:]})
				continue
			case step[0] == '!':
				turn.Result = &contract.Result{}
			case step[0] == '=':
				turn.Result = &contract.Result{SnapshotID: latest}
			default:
				latest = take(contract.Snapshot{Cause: contract.CauseTurn, RunID: step})
				turn.Result = &contract.Result{SnapshotID: latest}
			}
			turns = append(turns, turn)
		}
		turn, _ := lastInEffect(turns, snapshots)
		testkit.Equal(t, "the turn to undo after "+history, turn.ControlRef.RunID, want)
	}
}

func TestPatchOnATerminal(t *testing.T) {
	const patch = "diff --git a/a b/a\n--- a/a\n+++ b/a\n@@ -1,2 +1,2 @@\n same\r\n--- old\n+\x1b[2J\u009b\u202e\n"
	testkit.Equal(t, "coloured", strings.ReplaceAll(patchForTerminal(patch, true), "\x1b", "ESC"),
		"ESC[1mdiff --git a/a b/aESC[m\nESC[1m--- a/aESC[m\nESC[1m+++ b/aESC[m\nESC[36m@@ -1,2 +1,2 @@ESC[m\n"+
			" same^M\nESC[31m--- oldESC[m\nESC[32m+\ufffd[2J\ufffd\ufffdESC[m\n")
	testkit.Equal(t, "without colour, it has an escape", strings.Contains(patchForTerminal(patch, false), "\x1b"), false)
}

func TestDurations(t *testing.T) {
	for text, want := range map[string]string{
		"30d": "30d", "1.5d": "36h", "48h": "2d", "90m": "90m", "90s": "1m30s",
		"30": "", "d": "", "-1d": "", "1m2d": "", "999999d": "", "30 days": "",
	} {
		var d duration
		got := ""
		if d.Set(text) == nil {
			got = d.String()
		}
		testkit.Equal(t, text, got, want)
	}
}

func TestErrorsAdviseCommandsThatExist(t *testing.T) {
	err := contract.Errorf(contract.NotFound, "no src/env.get; snapshot.list has it, or use env.wake")
	testkit.Equal(t, "the advice", explain(err),
		"not_found: no src/env.get; `agentmesh snapshot ls` has it, or use `agentmesh env wake`")
	root := rootCommand(&stdio{})
	for _, words := range commandsByOperation {
		command, _, err := root.Find(strings.Fields(words))
		testkit.Must(t, err)
		testkit.Equal(t, "the command", command.CommandPath(), "agentmesh "+words)
	}
}
