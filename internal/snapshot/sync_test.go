package snapshot

import (
	"context"
	"errors"
	"os"
	"testing"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/providers"
)

// syncingSandbox records what it is asked to sync.
type syncingSandbox struct {
	*sandbox
	synced  []string
	failure error
}

func (s *syncingSandbox) SyncFiles(_ context.Context, _ providers.Instance, paths []string) error {
	s.synced = append(s.synced, paths...)
	return s.failure
}

func (s *syncingSandbox) take(w *world, timeline Timeline, taking Taking) error {
	s.synced, taking.Cause = nil, contract.CauseTurn
	_, err := timeline.Take(w.ctx, Files{Volume: s, Instance: s.files().Instance}, taking)
	return err
}

func TestWhatHasChangedIsSynced(t *testing.T) {
	t.Parallel()
	w, box := newWorld(t), &syncingSandbox{sandbox: newSandbox(t)}
	timeline := w.process().Of(tenant, "env")
	box.write("workspace/a/one", "1")
	box.write("workspace/b/two", "2")
	// The folders keep one time, so that only their entries can give a change away.
	syncedAfter := func(change error) []string {
		t.Helper()
		testkit.Must(t, change)
		for _, folder := range []string{"workspace", "workspace/a", "workspace/b"} {
			testkit.Must(t, os.Chtimes(box.path(folder), time.Time{}, time.Unix(1e9, 0)))
		}
		testkit.Must(t, box.take(w, timeline, Taking{}))
		return box.synced
	}
	one, two := box.path("workspace/a/one"), box.path("workspace/b/two")
	testkit.Equal(t, "at first", syncedAfter(nil),
		[]string{"home", "workspace", "workspace/a", "workspace/b", "workspace/a/one", "workspace/b/two"})
	testkit.Equal(t, "after no change", syncedAfter(nil), nil)
	testkit.Equal(t, "after a write", syncedAfter(os.WriteFile(one, []byte("3"), 0)), []string{"workspace/a", "workspace/a/one"})
	testkit.Equal(t, "after emptying", syncedAfter(os.Truncate(one, 0)), []string{"workspace/a", "workspace/a/one"})
	testkit.Equal(t, "after a chmod", syncedAfter(os.Chmod(box.path("workspace/b"), 0o700)), []string{"workspace/b"})
	testkit.Equal(t, "after a move", syncedAfter(os.Rename(one, two)), []string{"workspace/a", "workspace/b", "workspace/b/two"})
	testkit.Equal(t, "after a deletion", syncedAfter(os.Remove(two)), []string{"workspace/b"})
	testkit.Equal(t, "after a link", syncedAfter(os.Symlink("x", one)), []string{"workspace/a", "workspace/a/one"})
}

func TestSnapshotNeedsItsSyncUnlessTheSandboxIsLeft(t *testing.T) {
	t.Parallel()
	w, box := newWorld(t), &syncingSandbox{sandbox: newSandbox(t), failure: errors.New("the disk is failing")}
	timeline := w.process().Of(tenant, "env")
	box.write("workspace/one", "1")
	for range 2 { // The first has committed nothing, so the second must sync the file again.
		mustBe(t, box.take(w, timeline, Taking{}), box.failure)
		testkit.Equal(t, "synced", box.synced, []string{"home", "workspace", "workspace/one"})
	}
	testkit.Must(t, box.take(w, timeline, Taking{Verify: true}))
}
