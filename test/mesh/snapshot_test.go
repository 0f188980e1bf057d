//go:build integration

package mesh

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/agentmesh/agentmesh/client"
	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/testutil/meshtest"
	"github.com/agentmesh/agentmesh/internal/testutil/natstest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

func snapshotsOf(t *testing.T, m *meshtest.Mesh, id string) (all []contract.Snapshot) {
	t.Helper()
	for snapshot, err := range m.Snapshots(testkit.Context(t), contract.ListSnapshotsRequest{EnvironmentID: id, Limit: 2}) {
		testkit.Must(t, err)
		all = append(all, snapshot)
	}
	return all
}

func changed(t *testing.T, m *meshtest.Mesh, request contract.DiffRequest) (files []string) {
	t.Helper()
	reply, err := m.Diff(testkit.Context(t), request)
	testkit.Must(t, err)
	for _, file := range reply.Files {
		files = append(files, string(file.Change)+" "+file.Path)
	}
	return files
}

func TestDiffUndoAndTemplates(t *testing.T) {
	t.Parallel()
	m := meshtest.Start(t)

	t.Run("an undo takes back one turn, once, and can itself be undone", func(t *testing.T) {
		t.Parallel()
		ctx, id := testkit.Context(t), m.NewEnvironment(t)
		m.Ran(t, id, "echo one >a; echo one >~/memory")
		m.Shell(t, id, "echo by hand >b; sleep 600 >/dev/null 2>&1 &")
		ref, _ := m.Ran(t, id, "echo two >a; rm b; echo two >c; echo two >~/memory")
		testkit.Equal(t, "the turn's changes", changed(t, m, contract.DiffRequest{EnvironmentID: id, RunID: ref.RunID}),
			[]string{"modified a", "deleted b", "added c"})

		const show = "cat * ~/memory"
		request := contract.RestoreRequest{EnvironmentID: id, BeforeRunID: ref.RunID, OperationID: "undo"}
		undone, err := m.Restore(ctx, request)
		testkit.Must(t, err)
		testkit.Equal(t, "after the undo", m.Shell(t, id, show), "one\nby hand\none\n")
		testkit.Equal(t, "changes since", changed(t, m, contract.DiffRequest{EnvironmentID: id, From: undone.UndoSnapshotID}),
			[]string{"modified a", "added b", "deleted c"})

		mustStop(t, m, id)
		_, err = m.Restore(ctx, contract.RestoreRequest{EnvironmentID: id, SnapshotID: undone.UndoSnapshotID})
		testkit.Must(t, err)
		retried, err := m.Restore(ctx, request)
		testkit.Must(t, err)
		testkit.Equal(t, "a late retry's undo", retried.UndoSnapshotID, undone.UndoSnapshotID)
		testkit.Equal(t, "after undoing the undo, and that retry", m.Shell(t, id, show), "two\ntwo\ntwo\n")
		request.BeforeRunID, request.SnapshotID = "", undone.UndoSnapshotID
		_, err = m.Restore(ctx, request)
		testkit.Refused(t, err, contract.IdempotencyConflict)

		open := m.Start(t, id, prompt("echo begun; "+meshtest.Gate("never")))
		m.ReadUntil(t, open, "begun")
		body := fmt.Sprintf(`{"environmentId":%q,"beforeRunId":%q}`, id, ref.RunID)
		_, err = meshtest.Send[contract.RestoreReply](t, m.User, events.EnvRestore, body, nil)
		testkit.Refused(t, err, contract.FailedPrecondition)
	})

	t.Run("a snapshot is its environment's alone", func(t *testing.T) {
		t.Parallel()
		ctx, id, other := testkit.Context(t), m.NewEnvironment(t), m.As(t, natstest.OtherTenant)
		ref, _ := m.Ran(t, id, "echo private >file")
		_, result := m.Finish(t, ref.RunID)
		for user, theirs := range map[*client.Client]string{m.Client: m.NewEnvironment(t), other.Client: other.NewEnvironment(t)} {
			_, restore := user.Restore(ctx, contract.RestoreRequest{EnvironmentID: theirs, SnapshotID: result.SnapshotID})
			_, undo := user.Restore(ctx, contract.RestoreRequest{EnvironmentID: theirs, BeforeRunID: ref.RunID})
			_, diff := user.Diff(ctx, contract.DiffRequest{EnvironmentID: theirs, From: result.SnapshotID})
			_, checkpoint := user.Checkpoint(ctx, contract.CheckpointRequest{EnvironmentID: theirs, SnapshotID: result.SnapshotID})
			for _, err := range []error{restore, undo, diff, checkpoint} {
				testkit.Refused(t, err, contract.NotFound)
			}
		}
	})

	t.Run("a template outlives its source, and gives neither its sessions nor its credentials", func(t *testing.T) {
		t.Parallel()
		ctx, source := testkit.Context(t), m.NewEnvironment(t)
		ref, _ := m.Ran(t, source, "echo app >app; mkdir -p ~/.local/bin ~/.claude; cd; touch .local/bin/tool .claude/session .netrc")
		_, earlier := m.Finish(t, ref.RunID)
		m.Ran(t, source, "echo later >app")
		mustStop(t, m, source)
		taken, err := m.Checkpoint(ctx, contract.CheckpointRequest{EnvironmentID: source, SnapshotID: earlier.SnapshotID})
		testkit.Must(t, err)
		m.AwaitStatus(t, source, contract.EnvironmentStopped)
		_, err = m.Destroy(ctx, source)
		testkit.Must(t, err)

		workspace := contract.Workspace{Checkpoint: taken.Checkpoint, ProviderOptions: []byte(`{"setup":"echo set up >>app"}`)}
		id := m.NewEnvironmentFor(t, contract.CreateRequest{Input: contract.CreateInput{Workspace: workspace}})
		const show = "cat app; cd; ls -d .local/bin/tool .claude .netrc 2>/dev/null; true"
		testkit.Equal(t, "the fork's files",
			m.Shell(t, m.NewFork(t, *taken.Checkpoint, ""), show), "app\n.claude\n.local/bin/tool\n.netrc\n")
		testkit.Equal(t, "the template's files", m.Shell(t, id, show), "app\nset up\n.local/bin/tool\n")
		_, err = m.Restore(ctx, contract.RestoreRequest{EnvironmentID: id, SnapshotID: earlier.SnapshotID})
		testkit.Refused(t, err, contract.NotFound)

		// A create that fails gives up its share of the template when its key goes to another.
		workspace.ProviderOptions = []byte(`{"setup":"false"}`)
		_, err = m.Create(ctx, contract.CreateRequest{Input: contract.CreateInput{IdempotencyKey: "k", Workspace: workspace}})
		failed := m.Store(t).Snapshots.Of(m.Tenant, testkit.Refused(t, err, contract.ProviderFailed).Details.EnvironmentID)
		before, beforeErr := failed.Collect(ctx)
		m.NewEnvironmentFor(t, contract.CreateRequest{Input: contract.CreateInput{IdempotencyKey: "k"}})
		after, afterErr := failed.Collect(ctx)
		testkit.Must(t, errors.Join(beforeErr, afterErr))
		testkit.Equal(t, "it keeps data, before and after", []bool{before > 0, after > 0}, []bool{true, false})
	})
}

func TestResultWaitsForItsSnapshotButNotForEver(t *testing.T) {
	t.Parallel()
	m := meshtest.Start(t)
	ctx, id := testkit.Context(t), m.NewEnvironment(t)
	runID := m.Start(t, id, prompt("echo begun; "+meshtest.Gate("go")+"; echo work >file"))
	m.ReadUntil(t, runID, "begun")
	m.Provider.On(meshtest.BeforeScan, func(context.Context) error { return errors.New("the store is away") })
	m.Shell(t, id, "touch go")
	log, result := m.Finish(t, runID)
	testkit.Equal(t, "the result", []any{result.Status, result.SnapshotID}, []any{contract.TurnCompleted, ""})
	testkit.Equal(t, "warnings", warnings(log), []string{contract.WarningSnapshotDelayed})

	// Nothing is replaced that no snapshot has.
	_, err := m.Restore(ctx, contract.RestoreRequest{EnvironmentID: id, BeforeRunID: runID})
	testkit.Refused(t, err, contract.ProviderFailed)
	testkit.Equal(t, "the file", m.Shell(t, id, "cat file"), "work\n")

	before := len(snapshotsOf(t, m, id))
	m.Provider.On(meshtest.BeforeScan, nil)
	testkit.Eventually(t, "the mesh has taken the snapshot by itself", func() bool { return len(snapshotsOf(t, m, id)) > before })
	testkit.Equal(t, "the turn's changes", changed(t, m, contract.DiffRequest{EnvironmentID: id, RunID: runID}),
		[]string{"added file", "added go"})
}

func TestRestoreAndMoveThroughFaults(t *testing.T) {
	t.Parallel()
	m := meshtest.Start(t)
	ctx, id := testkit.Context(t), m.NewEnvironment(t)
	_, first := m.Finish(t, m.Start(t, id, prompt("echo one >file; head -c 100000 /dev/urandom >kept")))
	ref, _ := m.Ran(t, id, "echo two >file")
	once := func(point meshtest.Point, err error) {
		m.Provider.On(point, func(context.Context) error {
			m.Provider.On(point, nil)
			return err
		})
	}

	// The worker does not learn that the files have changed. Its next try must keep the first one's undo.
	once(meshtest.AfterRestore, errors.New("the reply was lost"))
	undone, err := m.Restore(ctx, contract.RestoreRequest{EnvironmentID: id, BeforeRunID: ref.RunID})
	testkit.Must(t, err)
	testkit.Equal(t, "after the undo", m.Shell(t, id, "cat file"), "one\n")
	_, err = m.Restore(ctx, contract.RestoreRequest{EnvironmentID: id, SnapshotID: undone.UndoSnapshotID})
	testkit.Must(t, err)

	blobs, err := m.Cluster.JetStream(t).Stream(ctx, "AGENTMESH_BLOBS")
	testkit.Must(t, err)
	testkit.Must(t, blobs.Purge(ctx))
	_, err = m.Restore(ctx, contract.RestoreRequest{EnvironmentID: id, SnapshotID: first.SnapshotID})
	testkit.Contains(t, "the refusal", testkit.Refused(t, err, contract.FailedPrecondition).Message, "missing or damaged")
	testkit.Equal(t, "after a restore whose data is missing", m.Shell(t, id, "cat file"), "two\n")
	repaired := m.AwaitStatus(t, id, contract.EnvironmentRunning).SnapshotID
	m.Shell(t, id, "mv kept /tmp/")
	_, err = m.Restore(ctx, contract.RestoreRequest{EnvironmentID: id, SnapshotID: repaired})
	testkit.Must(t, err) // That restore has stored again what it was about to replace.

	// A move deletes the sandbox, so it must first store again what the store has lost.
	testkit.Must(t, blobs.Purge(ctx))
	sum := m.Shell(t, id, "cksum kept")
	other := addMachine(t, m).Host()
	_, err = m.Move(ctx, contract.MoveRequest{EnvironmentID: id, MachineID: other})
	testkit.Must(t, err)
	once(meshtest.BeforeCreate, contract.Errorf(contract.ProviderFailed, "no sandbox today"))
	_, err = m.Move(ctx, contract.MoveRequest{EnvironmentID: id, MachineID: m.Provider.Host()})
	testkit.Refused(t, err, contract.ProviderFailed)
	testkit.Equal(t, "after a move, and one that failed", m.Shell(t, id, "cksum kept"), sum)

	// A sandbox that will not wake does not keep its environment from leaving.
	_, err = m.Move(ctx, contract.MoveRequest{EnvironmentID: id, MachineID: m.Provider.Host()})
	testkit.Must(t, err)
	m.Ran(t, id, "true")
	m.Provider.On(meshtest.BeforeScan, func(context.Context) error { return errors.New("the disk does not answer") })
	m.Provider.On(meshtest.BeforeWake, func(context.Context) error { return contract.Errorf(contract.ProviderFailed, "no wake today") })
	last := mustStop(t, m, id).SnapshotID
	_, err = m.Move(ctx, contract.MoveRequest{EnvironmentID: id, MachineID: other})
	testkit.Equal(t, "what a move with unsaved files needs", testkit.Refused(t, err, contract.FailedPrecondition).Field, "fromSnapshot")
	moved, err := m.Move(ctx, contract.MoveRequest{EnvironmentID: id, MachineID: other, FromSnapshot: true})
	testkit.Must(t, err)
	testkit.Equal(t, "restored from", moved.RestoredFrom, last)
	testkit.Equal(t, "after a move from a broken sandbox", m.Shell(t, id, "cksum kept"), sum)
}
