// Package standin is what the stand-ins for remote providers share. Each is an
// HTTP server in a package below this one, which translates its vendor's API to a [Fleet].
//
// A stand-in's sandbox is a directory, and its commands run for real and
// unconfined, with a cleared environment and a scratch home. All this is test code.
package standin

import (
	"cmp"
	"crypto/rand"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

// Fleet is one account's sandboxes. It counts all that it ever made.
type Fleet struct {
	// Path comes first on the PATH of new sandboxes, like the programs of a template.
	Path []string
	// KeepsMemory says that the vendor's stop pauses a sandbox's processes, and does not end them.
	KeepsMemory bool
	// Commands counts the calls into sandboxes, also those that hang.
	Commands atomic.Int64
	// TurnedAway counts the runs that were refused for want of room.
	TurnedAway atomic.Int64
	Snapshots  *Snapshots
	Runs       *Runs
	t          testing.TB

	mu    sync.Mutex
	traps Traps
	// trapsChanged is closed and replaced at each change of the traps.
	trapsChanged  chan struct{}
	made          []*Sandbox
	pausedUntil   time.Time
	earlyRequests int
	portURLs      map[string]string
}

// NewFleet returns a fleet whose sandboxes end with the test.
func NewFleet(t testing.TB) *Fleet {
	f := &Fleet{t: t, trapsChanged: make(chan struct{}), Snapshots: &Snapshots{t: t, dirs: map[string]string{}}}
	f.portURLs = map[string]string{}
	f.Runs = &Runs{t: t, cuts: f.cuts}
	t.Cleanup(func() {
		f.removeAll()
		f.Runs.running.Wait()
	})
	return f
}

func (f *Fleet) removeAll() {
	for _, sandbox := range f.Live() {
		sandbox.Remove()
	}
}

// Page returns the part of a list that begins at a cursor, and the next cursor or "".
func (f *Fleet) Page(all []*Sandbox, cursor, limit string) (page []*Sandbox, next string) {
	from, _ := strconv.Atoi(cursor)
	size, _ := strconv.Atoi(limit)
	size = cmp.Or(size, 100)
	if to := from + min(size, cmp.Or(f.Traps().PageSize, size)); to < len(all) {
		return all[from:to], strconv.Itoa(to)
	}
	return all[min(from, len(all)):], ""
}

// Add makes a sandbox. A test may call it too, to plant one.
func (f *Fleet) Add(labels, env map[string]string, request []byte) *Sandbox {
	home, err := os.MkdirTemp("", "standin")
	testkit.Must(f.t, err)
	testkit.Must(f.t, os.Mkdir(home+tempSuffix, 0o700))
	f.mu.Lock()
	defer f.mu.Unlock()
	sandbox := &Sandbox{
		ID: strings.ToLower(rand.Text()[:20]), Labels: labels, Env: env, Home: home, CreatedAt: time.Now(),
		Request: request, path: f.Path, hidden: f.traps.HideNew, keepsMemory: f.KeepsMemory,
	}
	sandbox.beginStretch()
	f.made = append(f.made, sandbox)
	return sandbox
}

func (f *Fleet) where(keep func(*Sandbox) bool) []*Sandbox {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(f.made), func(s *Sandbox) bool { return !keep(s) })
}

// Made returns every sandbox that ever existed, oldest first.
func (f *Fleet) Made() []*Sandbox { return f.where(func(*Sandbox) bool { return true }) }

// Live returns those that still exist.
func (f *Fleet) Live() []*Sandbox { return f.where((*Sandbox).Exists) }

// Listed returns those that a list or a look-up shows.
func (f *Fleet) Listed() []*Sandbox {
	return f.where(func(s *Sandbox) bool { return s.Exists() && !s.hidden })
}

// ListedWith returns those of them that have all the labels.
func (f *Fleet) ListedWith(labels map[string]string) []*Sandbox {
	return slices.DeleteFunc(f.Listed(), func(s *Sandbox) bool { return !s.Has(labels) })
}

// Get returns a sandbox that exists, listed or not, or nil.
func (f *Fleet) Get(id string) *Sandbox {
	return cmp.Or(f.where(func(s *Sandbox) bool { return s.ID == id && s.Exists() })...)
}
