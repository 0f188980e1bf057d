package standin

import (
	"os/exec"
	"sync"
	"testing"
)

// Snapshots are the copies of sandboxes that an account has.
type Snapshots struct {
	t testing.TB

	mu sync.Mutex
	// dirs holds the directory of each snapshot, by its name.
	dirs  map[string]string
	taken int
}

// Take copies a sandbox's home under a name, in place of what had that name.
func (s *Snapshots) Take(sandbox *Sandbox, name string) {
	dir := s.t.TempDir()
	s.copyHome(sandbox.Home, dir)
	s.mu.Lock()
	s.dirs[name] = dir
	s.taken++
	s.mu.Unlock()
}

func (s *Snapshots) copyHome(from, to string) {
	if output, err := exec.Command("cp", "-a", from+"/.", to).CombinedOutput(); err != nil { //nolint:noctx // It ends by itself.
		s.t.Logf("a snapshot missed something: %s", output)
	}
}

func (s *Snapshots) dir(name string) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.dirs[name]
}

// Has reports whether a snapshot has the name.
func (s *Snapshots) Has(name string) bool { return s.dir(name) != "" }

// Restore gives a new sandbox the files of a snapshot, if one has the name.
func (s *Snapshots) Restore(sandbox *Sandbox, name string) *Sandbox {
	if dir := s.dir(name); dir != "" {
		s.copyHome(dir, sandbox.Home)
	}
	return sandbox
}

// Delete removes a snapshot, and reports whether there was one.
func (s *Snapshots) Delete(name string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	_, existed := s.dirs[name]
	delete(s.dirs, name)
	return existed
}

// Counts returns how many snapshots were ever taken, and how many exist.
func (s *Snapshots) Counts() [2]int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return [2]int{s.taken, len(s.dirs)}
}
