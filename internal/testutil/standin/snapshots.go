package standin

import (
	"net/http"
	"os/exec"
)

// Snapshot copies a sandbox's home under a name, in place of what had that name.
func (f *Fleet) Snapshot(sandbox *Sandbox, name string) {
	dir := f.t.TempDir()
	f.copyHome(sandbox.Home, dir)
	f.mu.Lock()
	f.snapshots[name] = dir
	f.taken++
	f.mu.Unlock()
}

// AfterSnapshot is called by a handler, which it may abort, before it answers.
func (f *Fleet) AfterSnapshot() {
	if f.Spring(func(t *Traps) *int { return &t.LoseSnapshotReplies }) {
		panic(http.ErrAbortHandler)
	}
}

func (f *Fleet) copyHome(from, to string) {
	if output, err := exec.Command("cp", "-a", from+"/.", to).CombinedOutput(); err != nil { //nolint:noctx // It ends by itself.
		f.t.Logf("a snapshot missed something: %s", output)
	}
}

func (f *Fleet) snapshotDir(name string) string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.snapshots[name]
}

// HasSnapshot reports whether a snapshot has the name.
func (f *Fleet) HasSnapshot(name string) bool { return f.snapshotDir(name) != "" }

// Restore gives a new sandbox the files of a snapshot, if one has the name.
func (f *Fleet) Restore(sandbox *Sandbox, name string) *Sandbox {
	if dir := f.snapshotDir(name); dir != "" {
		f.copyHome(dir, sandbox.Home)
	}
	return sandbox
}

// DeleteSnapshot reports whether there was one.
func (f *Fleet) DeleteSnapshot(name string) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	_, existed := f.snapshots[name]
	delete(f.snapshots, name)
	return existed
}

// Snapshots returns how many snapshots were ever taken, and how many exist.
func (f *Fleet) Snapshots() [2]int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return [2]int{f.taken, len(f.snapshots)}
}
