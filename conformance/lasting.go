package conformance

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/agentmesh/agentmesh/contract"
)

// lastingChecks require work to outlive its sandbox if the provider claims that, and the operations to be refused if not.
type lastingChecks struct{ *suite }

// keeper is the part of a client that these checks need.
type keeper interface {
	brancher
	Stop(ctx context.Context, id string) (contract.Environment, error)
	Wake(ctx context.Context, id string) (contract.Environment, error)
	Snapshots(context.Context, contract.ListSnapshotsRequest) iter.Seq2[contract.Snapshot, error]
	Diff(context.Context, contract.DiffRequest) (contract.DiffReply, error)
	Restore(context.Context, contract.RestoreRequest) (contract.RestoreReply, error)
	Files(ctx context.Context, id, path string) (contract.FilesReply, error)
	Exec(context.Context, contract.ExecRequest) (contract.ExecReply, error)
}

func (s lastingChecks) stops() bool { return s.claims.Capabilities.Stops() || s.saves() }

func (s lastingChecks) saves() bool { return s.claims.Capabilities.HasSnapshots() }

// do runs a script as a turn of this check, and returns the turn's run id and its snapshot. The script must print the marker.
func (s lastingChecks) do(ctx context.Context, id, step, script, marker string) (runID, snapshotID string, _ error) {
	ref, log, err := s.say(ctx, id, s.script(s.check+"-"+step, script), marker)
	if err != nil {
		return "", "", fmt.Errorf("%s: %w", step, err)
	}
	result, err := log.result()
	return ref.RunID, result.SnapshotID, err
}

func inStatus(env contract.Environment, err error, call string, want contract.EnvironmentStatus) error {
	if err != nil {
		return fmt.Errorf("%s: %w", call, err)
	}
	return expect(env.Status == want, "after %s the environment is %s, not %s", call, env.Status, want)
}

// stop requires the workspace and the home to be there when a turn wakes the environment.
func (s lastingChecks) stop(ctx context.Context, mesh keeper, id string) error {
	if !s.stops() {
		_, err := mesh.Stop(ctx, id)
		return refused("a stop, which is not claimed,", err, contract.Unsupported)
	}
	const write = `mkdir -p ~/.cache; printf work >stopped; printf memory >~/.cache/conformance; echo written`
	if _, _, err := s.do(ctx, id, "before", write, "written"); err != nil {
		return err
	}
	for _, call := range []string{"a stop", "a second stop"} {
		env, err := mesh.Stop(ctx, id)
		if err := inStatus(env, err, call, contract.EnvironmentStopped); err != nil {
			return err
		}
	}
	_, _, err := s.do(ctx, id, "after", `echo "[$(cat stopped ~/.cache/conformance)]"`, "[workmemory]")
	return err
}

func (s lastingChecks) wake(ctx context.Context, mesh keeper, id string) error {
	if !s.stops() {
		return skip("the provider does not stop")
	}
	env, err := mesh.Stop(ctx, id)
	if err := inStatus(env, err, "a stop", contract.EnvironmentStopped); err != nil {
		return err
	}
	for _, call := range []string{"a wake", "a second wake"} {
		env, err := mesh.Wake(ctx, id)
		if err := inStatus(env, err, call, contract.EnvironmentRunning); err != nil {
			return err
		}
	}
	return nil
}

func (s lastingChecks) snapshots(ctx context.Context, mesh keeper, id string) error {
	if !s.saves() {
		_, err := findSnapshot(ctx, mesh, id, "")
		return refused("a list of snapshots, which are not claimed,", err, contract.Unsupported)
	}
	runID, snapshotID, err := s.do(ctx, id, "changing", "echo saved | tee saved", "saved")
	if err != nil {
		return err
	}
	found, err := findSnapshot(ctx, mesh, id, snapshotID)
	if err != nil {
		return err
	}
	return expect(found.RunID == runID && found.Cause == contract.CauseTurn, "the turn's snapshot %q is listed as %+v", snapshotID, found)
}

// findSnapshot returns the zero value if the snapshot is not listed.
func findSnapshot(ctx context.Context, mesh keeper, id, snapshotID string) (contract.Snapshot, error) {
	for snapshot, err := range mesh.Snapshots(ctx, contract.ListSnapshotsRequest{EnvironmentID: id}) {
		if err != nil || snapshot.ID == snapshotID {
			return snapshot, err
		}
	}
	return contract.Snapshot{}, nil
}

func (s lastingChecks) diff(ctx context.Context, mesh keeper, id string) error {
	if !s.saves() {
		_, err := mesh.Diff(ctx, contract.DiffRequest{EnvironmentID: id, From: "none"})
		return refused("a diff, which is not claimed,", err, contract.Unsupported)
	}
	const prepare = `mkdir diffed; cd diffed; echo old >changed; echo old >deleted; echo '*.log' >.gitignore; echo prepared`
	if _, _, err := s.do(ctx, id, "before", prepare, "prepared"); err != nil {
		return err
	}
	runID, _, err := s.do(ctx, id, "changing", `cd diffed; rm deleted; echo new | tee added changed ignored.log`, "new")
	if err != nil {
		return err
	}
	reply, err := mesh.Diff(ctx, contract.DiffRequest{EnvironmentID: id, RunID: runID})
	if err != nil {
		return err
	}
	var got []string
	var patches strings.Builder
	for _, file := range reply.Files {
		if name, ours := strings.CutPrefix(file.Path, "diffed/"); ours { // An agent may keep files of its own in the workspace.
			got = append(got, name+" "+string(file.Change))
			patches.WriteString(file.Patch)
		}
	}
	want := []string{"added added", "changed modified", "deleted deleted"}
	return errors.Join(
		expect(slices.Equal(got, want), "the turn's diff has %q, not %q", got, want),
		expect(strings.Contains(patches.String(), "\n-old\n+new\n"), "the patches are %.300q", patches.String()),
	)
}

// restore undoes a turn, with its files and its process, and then undoes that.
func (s lastingChecks) restore(ctx context.Context, mesh keeper, id string) error {
	if !s.saves() {
		_, err := mesh.Restore(ctx, contract.RestoreRequest{EnvironmentID: id, SnapshotID: "none"})
		return refused("a restore, which is not claimed,", err, contract.Unsupported)
	}
	const prepare = `mkdir -p ~/.cache; printf a >restored; chmod 750 restored; printf b >~/.cache/restored; echo prepared`
	// The process would go on changing a file for a minute if the restore left it running.
	const change = `rm restored; printf c >restored; printf d >~/.cache/restored; printf e >extra
		(for i in $(seq 600); do echo >>ticks; sleep 0.1; done) </dev/null >/dev/null 2>&1 &
		echo changed`
	const show = `echo "[$(cat restored ~/.cache/restored extra 2>/dev/null)$([ -x restored ] && echo x)]"`
	if _, _, err := s.do(ctx, id, "before", prepare, "prepared"); err != nil {
		return err
	}
	runID, _, err := s.do(ctx, id, "changing", change, "changed")
	if err != nil {
		return err
	}
	restored, err := mesh.Restore(ctx, contract.RestoreRequest{EnvironmentID: id, BeforeRunID: runID})
	if err != nil {
		return err
	}
	if _, _, err := s.do(ctx, id, "undone", `sleep 0.3; [ ! -e ticks ] && `+show+` || echo a process still runs`, "[abx]"); err != nil {
		return err
	}
	if _, err := mesh.Restore(ctx, contract.RestoreRequest{EnvironmentID: id, SnapshotID: restored.UndoSnapshotID}); err != nil {
		return fmt.Errorf("undo the restore: %w", err)
	}
	if _, _, err = s.do(ctx, id, "redone", show, "[cde]"); err != nil {
		return err
	}
	return s.protect(ctx, mesh, id)
}

// protect requires a restore with protectOtherWork to undo its own session's turn, and to be refused for any other work.
// Each of these turns has a session of its own.
func (s lastingChecks) protect(ctx context.Context, mesh keeper, id string) error {
	undo := func(runID string) error {
		_, err := mesh.Restore(ctx, contract.RestoreRequest{EnvironmentID: id, BeforeRunID: runID, ProtectOtherWork: true})
		return err
	}
	refusedFor := func(reason contract.Reason, err error) error {
		return expect(contract.CodeOf(err) == contract.FailedPrecondition && contract.Public(err).Details.Reason == reason,
			"a restore that protects other work gave %v, and no refusal with the reason %s", err, reason)
	}
	mine, _, err := s.do(ctx, id, "mine", "printf a >protected; echo written", "written")
	if err != nil {
		return err
	}
	theirs, _, err := s.do(ctx, id, "theirs", "printf b >>protected; echo written", "written")
	if err != nil {
		return err
	}
	if err := refusedFor(contract.ReasonOtherSession, undo(mine)); err != nil {
		return err
	}
	if err := undo(theirs); err != nil {
		return fmt.Errorf("undo the last turn, protecting other work: %w", err)
	}
	if s.claims.Capabilities.Workspace.Exec {
		if _, err := mesh.Exec(ctx, contract.ExecRequest{EnvironmentID: id, Command: "printf c >edited"}); err != nil {
			return err
		}
		if err := refusedFor(contract.ReasonUserEdit, undo(mine)); err != nil {
			return err
		}
	}
	_, _, err = s.do(ctx, id, "protected", `echo "[$(cat protected)]"`, "[a]")
	return err
}

func (s lastingChecks) listFiles(ctx context.Context, mesh keeper, id string) error {
	if !s.saves() {
		_, err := mesh.Files(ctx, id, "")
		return refused("a list of files, which is not claimed,", err, contract.Unsupported)
	}
	const prepare = `mkdir -p listed/folder; printf abc >"listed/it's a file"; ln -s folder listed/link; echo prepared`
	if _, _, err := s.do(ctx, id, "before", prepare, "prepared"); err != nil {
		return err
	}
	reply, err := mesh.Files(ctx, id, "listed")
	if err != nil {
		return err
	}
	var got []string
	for _, entry := range reply.Entries {
		got = append(got, entry.Name+": "+string(entry.Type))
	}
	want := []string{"folder: directory", "it's a file: file", "link: symlink"}
	_, missing := mesh.Files(ctx, id, "missing")
	_, outside := mesh.Files(ctx, id, "..")
	return errors.Join(
		expect(slices.Equal(got, want) && reply.Entries[1].Size == 3, "a folder is listed as %+v", reply.Entries),
		refused("listing a missing folder", missing, contract.NotFound),
		refused("listing a folder outside the workspace", outside, contract.InvalidArgument),
	)
}

// templates requires a new environment to get a checkpoint's workspace and tools, but not its credentials.
func (s lastingChecks) templates(ctx context.Context, mesh keeper, id string) error {
	request := s.ownRequest("from")
	if !s.saves() || !s.claims.Capabilities.Branching.Checkpoint {
		return skip("the provider has no checkpoints that are snapshots")
	}
	const prepare = `mkdir -p ~/.local/bin ~/.ssh; printf a >template
		printf b >~/.local/bin/conformance; printf c >~/.ssh/conformance; echo prepared`
	if _, _, err := s.do(ctx, id, "before", prepare, "prepared"); err != nil {
		return err
	}
	taking := contract.CheckpointRequest{EnvironmentID: id, IdempotencyKey: s.run + "-template"}
	checkpoint := keyed{
		kind: contract.CleanupCheckpoint, key: taking.IdempotencyKey, lookup: mesh.LookupCheckpoint, remove: mesh.DeleteCheckpoint,
	}
	s.removeAfterCheck("the checkpoint with the key "+checkpoint.key, func(ctx context.Context) error {
		return branchChecks(s).removeKeyed(ctx, checkpoint)
	})
	taken, err := mesh.Checkpoint(ctx, taking)
	if err != nil {
		return err
	}
	if taken.Checkpoint == nil {
		return fmt.Errorf("the checkpoint is %s: %s", taken.Status, taken.Message)
	}
	request.Input.Workspace.Checkpoint = taken.Checkpoint
	created, err := s.Mesh.Create(ctx, request)
	if err != nil {
		return fmt.Errorf("create from the template: %w", err)
	}
	const show = `echo "[$(cat template ~/.local/bin/conformance ~/.ssh/conformance 2>/dev/null)]"`
	_, _, err = s.do(ctx, created.Environment.ID, "after", show, "[ab]")
	return err
}
