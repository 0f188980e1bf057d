package snapshot

import (
	"context"
	"maps"
	"slices"

	"github.com/rs/zerolog"

	"github.com/agentmesh/agentmesh/providers"
)

// touched has the files and folders that differ from the snapshot before. The others were synced for that one, or by a restore.
type touched map[key]bool

// addIfChanged takes an entry of the scan, and the one that had its name before, or nil.
func (t touched) addIfChanged(e, old *entry) {
	if old != nil && old.stamp == e.stamp && old.link == e.link && old.sameMetadata(e) {
		return
	}
	t[e.key] = true
	// A folder's own time cannot say whether its names have changed, since a program may have put that time back.
	if old == nil || !e.mode.IsDir() || !old.mode.IsDir() {
		t.addFolderOf(e)
	}
}

func (t touched) addFolderOf(e *entry) {
	if !e.key.isTop() {
		t[e.key.parent()] = true
	}
}

// sync puts the entries on the sandbox's own disk. After a power cut the sandbox wakes on its files as they are, and they
// must then hold at least what its latest snapshot does.
func (k *take) sync(ctx context.Context, entries touched) error {
	syncer, ok := k.files.Volume.(providers.Syncer)
	if !ok || k.recovers() {
		return nil
	}
	paths := make([]string, 0, len(entries))
	for _, each := range slices.Sorted(maps.Keys(entries)) {
		paths = append(paths, each.path())
	}
	err := syncer.SyncFiles(ctx, k.files.Instance, paths)
	if err != nil && k.Verify { // A failing disk must not keep an environment from moving off it.
		zerolog.Ctx(ctx).Warn().Err(err).Msg("the sandbox's files are in a snapshot, but may not be on its disk")
		return nil
	}
	return err
}
