package snapshot

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

func (w *world) ids(timeline Timeline) (ids []string) {
	w.t.Helper()
	list, err := timeline.List(w.ctx)
	testkit.Must(w.t, err)
	for _, each := range list {
		ids = append(ids, each.ID)
	}
	return ids
}

func TestTheFenceAndRecoveredSnapshots(t *testing.T) {
	t.Parallel()
	w, old := newWorld(t), newSandbox(t)
	timeline, recovering := w.process().Of(tenant, "env"), Taking{Cause: contract.CauseRecovered}
	old.write("workspace/file", "saved")
	saved := w.take(timeline, old)

	old.write("workspace/file", "unsaved")
	_, err := timeline.Take(w.ctx, old.files(), Taking{Confirm: func(ctx context.Context) error {
		latest, err := timeline.Fence(ctx, 2)
		testkit.Equal(t, "the latest", latest, saved)
		return err
	}})
	mustBe(t, err, ErrFenced)
	mustBe(t, timeline.Restore(w.ctx, old.files(), saved.ID, nil), ErrFenced)
	_, err = timeline.Fence(w.ctx, 1)
	mustBe(t, err, ErrFenced)

	woken := w.restored(timeline, saved.ID)
	testkit.Equal(t, "the snapshot after a wake elsewhere", w.take(timeline, woken), saved)
	var latest contract.Snapshot
	recovering.Confirm = func(context.Context) error {
		woken.write("workspace/file", "newer")
		latest = w.take(timeline, woken)
		_, err := timeline.Collect(w.ctx)
		return err
	}
	recovered, err := timeline.Take(w.ctx, old.files(), recovering)
	testkit.Must(t, err)
	recovering.Confirm = nil
	again, err := timeline.Take(w.ctx, old.files(), recovering)
	testkit.Must(t, err)
	testkit.Equal(t, "the same files recovered again", again, recovered)
	testkit.Equal(t, "the latest", w.take(timeline, woken), latest)
	testkit.Equal(t, "snapshots", w.ids(timeline), []string{saved.ID, latest.ID, recovered.ID})
	testkit.Equal(t, "the recovered files", w.restored(timeline, recovered.ID).describe(), old.describe())

	w.mustBeEmptyAfterDeleting("env")
	_, err = timeline.Take(w.ctx, old.files(), recovering)
	mustBe(t, err, ErrFenced)
}

func TestALongLifeStaysBounded(t *testing.T) {
	t.Parallel()
	w, box := newWorld(t), newSandbox(t)
	timeline := w.process().Of(tenant, "env")
	box.write("workspace/old", "recovered")
	recovered, err := timeline.Take(w.ctx, box.files(), Taking{Cause: contract.CauseRecovered})
	testkit.Must(t, err)
	const rounds, churn = 200, 40_000
	var ids []string
	for i := range rounds {
		// Each pack so has a little that lives on, and much that dies at once.
		box.write(fmt.Sprint("workspace/keep", i), fmt.Sprint(i))
		box.write("workspace/churn", noise(i, churn))
		taking := Taking{}
		if i > 1 {
			taking.Keep = ids[1]
		}
		snapshot, err := timeline.Take(w.ctx, box.files(), taking)
		testkit.Must(t, err)
		if ids = append(ids, snapshot.ID); i == 0 {
			testkit.Must(t, timeline.Pin(w.ctx, snapshot.ID, "checkpoint"))
		}
		if i%50 == 0 || i == rounds-1 {
			kept, err := timeline.Collect(w.ctx)
			testkit.Must(t, err)
			testkit.Equal(t, "kept bytes", kept, w.blobs.size())
		}
	}
	testkit.Equal(t, "snapshots", w.ids(timeline), slices.Concat([]string{recovered.ID}, ids[:2], ids[rounds-keepLatest:]))
	mustBeAtMost(t, "stored bytes", w.blobs.size(), (keepLatest+2)*(churn+8000)+minDeadBytes+churn)
	testkit.Must(t, timeline.Check(w.ctx))
	testkit.Equal(t, "files", w.restored(timeline, ids[rounds-1]).describe(), box.describe())

	testkit.Must(t, timeline.Unpin(w.ctx, "checkpoint"))
	box.generation = 1000
	box.write("workspace/churn", "")
	last := w.take(timeline, box)
	testkit.Equal(t, "snapshots", w.ids(timeline), slices.Concat([]string{recovered.ID}, ids[rounds-keepLatest+1:], []string{last.ID}))
	testkit.Refused(t, timeline.Pin(w.ctx, ids[0], "checkpoint"), contract.NotFound)
}

func TestALargeFileIsMovedOutOfDeadPacks(t *testing.T) {
	t.Parallel()
	w, box := newWorld(t), newSandbox(t)
	timeline := w.process().Of(tenant, "env")
	box.write("workspace/dies", noise(1, 3<<20))
	box.write("workspace/lives", noise(2, 300_000)+string(zeros[:])+string(zeros[:])+noise(3, 300_000))
	first, packs := w.take(timeline, box), w.blobs.names()
	testkit.Must(t, os.Remove(box.path("workspace/dies")))
	w.take(timeline, box)
	box.write("home/file", "")
	read, last := box.filesRead.Load(), w.take(timeline, box)
	testkit.Equal(t, "files read", box.filesRead.Load(), read)

	sumOfLast := func(id string) [32]byte {
		tree, err := timeline.Tree(w.ctx, id)
		testkit.Must(t, err)
		entries, err := tree.List(w.ctx, tree.Workspace())
		testkit.Must(t, err)
		return entries[len(entries)-1].Sum
	}
	testkit.Equal(t, "the sum of the moved file", sumOfLast(last.ID), sumOfLast(first.ID))
	delete(w.blobs.data, packs[0])
	testkit.Equal(t, "files without the first pack", w.restored(w.process().Of(tenant, "env"), last.ID).describe(), box.describe())
}

func TestTemplatesAndForks(t *testing.T) {
	t.Parallel()
	w, source := newWorld(t), newSandbox(t)
	store := w.process()
	env, checkpoint, made := store.Of(tenant, "env"), store.Of(tenant, "checkpoint"), store.Of(tenant, "made")
	source.write("workspace/data", noise(1, 500_000))
	source.write("home/tools/tool", "tool")
	source.write("home/sessions/old", "a secret")
	testkit.Must(t, os.Link(source.path("home/sessions/old"), source.path("home/sessions/same")))
	template := w.take(env, source)
	testkit.Must(t, checkpoint.Share(w.ctx, env, template.ID, true))
	testkit.Must(t, env.Delete(w.ctx))
	testkit.Must(t, checkpoint.Share(w.ctx, env, template.ID, true))
	latest, err := checkpoint.Fence(w.ctx, 0)
	testkit.Must(t, err)
	testkit.Equal(t, "the checkpoint's latest", latest, template)

	testkit.Must(t, made.Share(w.ctx, checkpoint, template.ID, false))
	testkit.Must(t, checkpoint.Delete(w.ctx))
	testkit.Equal(t, "snapshots", w.ids(made), nil)
	_, getErr := made.Get(w.ctx, template.ID)
	_, treeErr := made.Tree(w.ctx, template.ID)
	shareErr := store.Of(tenant, "another").Share(w.ctx, made, template.ID, true)
	for _, err := range []error{getErr, treeErr, shareErr, made.Pin(w.ctx, template.ID, "checkpoint")} {
		testkit.Refused(t, err, contract.NotFound)
	}

	box := newSandbox(t)
	box.write("home/mine", "stays")
	box.write("workspace/mine", "goes")
	testkit.Must(t, made.Restore(w.ctx, box.files(), template.ID, func(path string) bool { return path != "home/sessions" }))
	testkit.Equal(t, "paths", slices.Sorted(maps.Keys(box.describe())),
		[]string{"home", "home/mine", "home/tools", "home/tools/tool", "workspace", "workspace/data"})
	first := w.take(made, box)
	testkit.Equal(t, "files read", box.filesRead.Load(), 1)
	mustBeAtMost(t, "added bytes", first.AddedBytes, template.AddedBytes/100)
	testkit.Refused(t, made.Restore(w.ctx, box.files(), template.ID, nil), contract.NotFound)
	_, err = made.Collect(w.ctx)
	testkit.Must(t, err)
	testkit.Equal(t, "files", w.restored(w.process().Of(tenant, "made"), first.ID).describe(), box.describe())
	w.mustBeEmptyAfterDeleting("made")
}

func TestTenantsShareAndRevealNothing(t *testing.T) {
	t.Parallel()
	w, box := newWorld(t), newSandbox(t)
	box.write("workspace/telling name", noise(1, 100))
	store, sums := w.process(), map[[32]byte]bool{}
	ours, theirs := store.Of(tenant, "env"), store.Of("other", "env")
	id := w.take(ours, box).ID
	for _, timeline := range []Timeline{ours, store.Of(tenant, "second"), theirs} {
		tree, err := timeline.Tree(w.ctx, w.take(timeline, box).ID)
		testkit.Must(t, err)
		entries, err := tree.List(w.ctx, tree.Workspace())
		testkit.Must(t, err)
		sums[entries[0].Sum] = true
	}
	testkit.Equal(t, "different sums of one file, for two tenants", len(sums), 2)
	for _, other := range []Timeline{theirs, store.Of(tenant, "second")} {
		testkit.Refused(t, other.Restore(w.ctx, box.files(), id, nil), contract.NotFound)
	}
	testkit.Refused(t, theirs.Share(w.ctx, ours, id, true), contract.NotFound)
	for name, data := range w.blobs.data {
		if strings.Contains(name, tenant) || bytes.Contains(data, []byte("telling")) || bytes.Contains(data, []byte(noise(1, 100))) {
			t.Errorf("the blob %s reveals something", name)
		}
	}
}

func TestProcessesMustAgreeOnTheBlobStore(t *testing.T) {
	t.Parallel()
	w, box := newWorld(t), newSandbox(t)
	first, elsewhere := w.process(), &memoryBlobs{data: map[string][]byte{}}
	testkit.Must(t, errors.Join(first.Join(w.ctx), first.Join(w.ctx)))
	second := w.open(w.js, elsewhere)
	testkit.Contains(t, "beside a running process", fmt.Sprint(second.Join(w.ctx)), "--blob-url '"+w.blobs.Location(), "stop every")

	box.write("workspace/file", "1")
	w.take(first.Of(tenant, "env"), box)
	box.write("workspace/other", "2")
	snapshot := w.take(first.Of(tenant, "env"), box)
	first.Close()
	for name, data := range w.blobs.data {
		testkit.Contains(t, "with packs left behind", fmt.Sprint(second.Join(w.ctx)), "copy every object")
		elsewhere.data[name] = data
	}
	testkit.Must(t, second.Join(w.ctx))
	testkit.Equal(t, "files", w.restored(second.Of(tenant, "env"), snapshot.ID).describe(), box.describe())

	_, err := first.Of(tenant, "new").Take(w.ctx, box.files(), Taking{})
	testkit.Contains(t, "a process that missed the change", fmt.Sprint(err), elsewhere.Location())
	elsewhere.refusal = ErrFull
	testkit.Must(t, w.open(w.js, elsewhere).Join(w.ctx))
	elsewhere.refusal = os.ErrPermission
	mustBe(t, w.open(w.js, elsewhere).Join(w.ctx), os.ErrPermission)
}
