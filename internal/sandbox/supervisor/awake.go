package supervisor

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/agentmesh/agentmesh/providers"
)

// Dir is a directory that holds sandboxes.
//
// Beside it lies an index, with an empty file for each sandbox that has not been stopped. Work that recurs reads only the index,
// so that stopped sandboxes cost nothing. The index is not synced, and nothing is deleted on its word.
type Dir string

func (d Dir) index() string { return string(d) + ".awake" }

// All returns every sandbox, and what is left of those that were half made or half removed.
func (d Dir) All() ([]Sandbox, error) { return d.namedIn(string(d)) }

// Awake returns the sandboxes that have not been stopped, and perhaps a few that have been, or that are gone.
func (d Dir) Awake() ([]Sandbox, error) {
	awake, err := d.namedIn(d.index())
	if errors.Is(err, fs.ErrNotExist) {
		return d.All()
	}
	return awake, err
}

func (d Dir) namedIn(dir string) ([]Sandbox, error) {
	entries, err := os.ReadDir(dir)
	sandboxes := make([]Sandbox, len(entries))
	for i, entry := range entries {
		sandboxes[i] = Sandbox(filepath.Join(string(d), entry.Name()))
	}
	return sandboxes, err
}

// HasIndex is false until a sandbox has been started or indexed.
func (d Dir) HasIndex() bool {
	_, err := os.Stat(d.index())
	return err == nil
}

// Reindex repairs the index after a power loss, a crash or an upgrade. What it fails to repair is left for the next call.
func (d Dir) Reindex(ctx context.Context) {
	all, _ := d.All()
	for _, sandbox := range all {
		if ctx.Err() != nil {
			return
		}
		if latest, err := sandbox.readInstance(); err == nil && latest.Phase != Stopped {
			_ = sandbox.awakeMark().set()
		}
	}
	indexed, _ := d.namedIn(d.index())
	for _, sandbox := range indexed {
		unmarkIfAtRest(sandbox)
	}
}

// awakeMark is the path of a sandbox's file in the index.
type awakeMark string

func (s Sandbox) awakeMark() awakeMark {
	return awakeMark(filepath.Join(Dir(filepath.Dir(string(s))).index(), filepath.Base(string(s))))
}

func (m awakeMark) set() error {
	if _, err := os.Lstat(string(m)); err == nil {
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(string(m)), 0o700); err != nil {
		return err
	}
	return os.WriteFile(string(m), nil, 0o600)
}

// clear may fail, since a needless mark does no harm.
func (m awakeMark) clear() { _ = os.Remove(string(m)) }

// unmarkIfAtRest removes the mark of a sandbox that is stopped or gone, unless somebody is changing it.
func unmarkIfAtRest(s Sandbox) {
	if status, err := s.Status(); err == nil && !status.AtRest() {
		return
	}
	noWait, cancel := context.WithCancel(context.Background())
	cancel()
	hold, err := s.lock(noWait)
	if errors.Is(err, providers.ErrNotFound) {
		s.awakeMark().clear()
	}
	if err != nil {
		return
	}
	defer hold.Close()
	if status, err := s.Status(); err == nil && status.AtRest() {
		s.awakeMark().clear()
	}
}
