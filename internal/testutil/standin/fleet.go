// Package standin is what the stand-ins for remote providers share. Each is an
// HTTP server in a package below this one, which translates its vendor's API to a [Fleet].
//
// A stand-in's sandbox is a directory, and its commands run for real and
// unconfined, with a cleared environment and a scratch home. All this is test code.
package standin

import (
	"cmp"
	"context"
	"crypto/rand"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/internal/util/wait"
)

// Traps are the ways in which a provider can make life hard. Counters count down.
type Traps struct {
	// LoseCreateReplies commits that many creates, and then drops their connections.
	LoseCreateReplies int
	// LoseSnapshotReplies does the same to snapshots.
	LoseSnapshotReplies int
	// DropCreates drops that many creates' connections without committing them.
	DropCreates int
	// IgnoreKeys makes a repeated idempotency key give another sandbox, where the vendor may do that.
	IgnoreKeys bool
	// HideNew keeps new sandboxes out of lists and look-ups, for as long as it is set.
	HideNew bool
	// FailLookups answers lists and look-ups with status 500.
	FailLookups bool
	// FailDeletes answers that many deletes with status 500.
	FailDeletes int
	// NotReady makes sandboxes say that they run while their commands hang.
	NotReady bool
	// Throttle refuses that many control requests as the vendor's rate limit does, asking for a pause of RetryAfter.
	Throttle   int
	RetryAfter time.Duration
	// NoCapacity refuses that many creates as the vendor does when it, or the account's quota, is full.
	NoCapacity int
	// BadGateways answers that many calls into sandboxes with status 502, while the sandboxes say that they run.
	BadGateways int
	// LoseCommandReplies carries out that many commands, and then answers with status 502.
	LoseCommandReplies int
	// OnCommand, if set, is called with the text of each command before it runs.
	OnCommand func(command string)
	// BusyExtensions refuses that many extensions, as for a sandbox whose snapshot is being taken.
	BusyExtensions int
	// InactiveSnapshots makes that many creates find their snapshot deactivated for want of use.
	InactiveSnapshots int
	// DelayBlock keeps a blocked sandbox's firewall from taking effect, for as long as it is set.
	DelayBlock bool
	// PartialLists makes lists leave out every sandbox, and say that they are not complete.
	PartialLists bool
	// PageSize, if set, is the most that a page of a list holds.
	PageSize int
	// CutStreamsAt breaks a run's stream in the middle of each of these frames, once.
	CutStreamsAt []int
	// NoOutcome ends runs with a stream that does not say how.
	NoOutcome bool
	// HoldQueue keeps new runs waiting for admission, for as long as it is set.
	HoldQueue bool
	// RunLifetime, if set, replaces the vendor's limit on how long a run may last.
	RunLifetime time.Duration
	// OnCreate, if set, is called before a create is committed, and again before it is answered.
	OnCreate func(committed bool)
}

// Fleet is one account's sandboxes. It counts all that it ever made.
type Fleet struct {
	// Path comes first on the PATH of new sandboxes, like the programs of a template.
	Path []string
	// Commands counts the calls into sandboxes, also those that hang.
	Commands atomic.Int64
	// TurnedAway counts the runs that were refused for want of room.
	TurnedAway atomic.Int64
	t          testing.TB

	mu          sync.Mutex
	traps       Traps
	made        []*Sandbox
	pausedUntil time.Time
	hasty       int
	runs        []*Run
	running     sync.WaitGroup
	snapshots   map[string]string
	taken       int
}

// NewFleet returns a fleet whose sandboxes end with the test.
func NewFleet(t testing.TB) *Fleet {
	f := &Fleet{t: t, snapshots: map[string]string{}}
	t.Cleanup(func() {
		f.removeAll()
		f.running.Wait()
	})
	return f
}

func (f *Fleet) removeAll() {
	for _, sandbox := range f.Live() {
		sandbox.Remove()
	}
}

// Set changes the traps.
func (f *Fleet) Set(change func(*Traps)) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if change(&f.traps); !f.traps.HideNew {
		for _, sandbox := range f.made {
			sandbox.hidden = false
		}
	}
}

// Traps returns the traps as they are.
func (f *Fleet) Traps() (traps Traps) {
	f.Set(func(current *Traps) { traps = *current })
	return traps
}

// Spring counts a trap down, and reports whether it was set.
func (f *Fleet) Spring(counter func(*Traps) *int) (sprung bool) {
	f.Set(func(traps *Traps) {
		if sprung = *counter(traps) > 0; sprung {
			*counter(traps)--
		}
	})
	return sprung
}

// Throttles reports whether a control request must be refused.
func (f *Fleet) Throttles() bool {
	sprung := f.Spring(func(t *Traps) *int { return &t.Throttle })
	f.mu.Lock()
	defer f.mu.Unlock()
	if time.Now().Before(f.pausedUntil) {
		f.hasty++
	}
	if sprung {
		f.pausedUntil = time.Now().Add(f.traps.RetryAfter)
	}
	return sprung
}

// Hasty counts the control requests that came during a pause that the stand-in had asked for.
func (f *Fleet) Hasty() int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.hasty
}

// BeforeCreate is called by a handler, which it may abort, before it commits a create.
func (f *Fleet) BeforeCreate() {
	if hook := f.Traps().OnCreate; hook != nil {
		hook(false)
	}
	if f.Spring(func(t *Traps) *int { return &t.DropCreates }) {
		panic(http.ErrAbortHandler)
	}
}

// AfterCreate is called by a handler, which it may abort, before it answers a create.
func (f *Fleet) AfterCreate() {
	if hook := f.Traps().OnCreate; hook != nil {
		hook(true)
	}
	if f.Spring(func(t *Traps) *int { return &t.LoseCreateReplies }) {
		panic(http.ErrAbortHandler)
	}
}

// AwaitReady is called by a handler, which it may abort, before it runs a command.
func (f *Fleet) AwaitReady(ctx context.Context) {
	f.Commands.Add(1)
	for f.Traps().NotReady {
		if wait.Sleep(ctx, 10*time.Millisecond) != nil {
			panic(http.ErrAbortHandler)
		}
	}
}

// BadGateway is called by a proxy before it passes a call into a sandbox. It reports whether it has answered instead.
func (f *Fleet) BadGateway(w http.ResponseWriter) bool {
	if !f.Spring(func(t *Traps) *int { return &t.BadGateways }) {
		return false
	}
	http.Error(w, "bad gateway", http.StatusBadGateway)
	return true
}

// BeforeCommand is called with a command that is about to run. It reports whether the command's reply is to be lost.
func (f *Fleet) BeforeCommand(command string) (loseReply bool) {
	if hook := f.Traps().OnCommand; hook != nil {
		hook(command)
	}
	return f.Spring(func(t *Traps) *int { return &t.LoseCommandReplies })
}

// LacksCapacity reports whether a create must be refused for want of room.
func (f *Fleet) LacksCapacity() bool { return f.Spring(func(t *Traps) *int { return &t.NoCapacity }) }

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
	f.mu.Lock()
	defer f.mu.Unlock()
	sandbox := &Sandbox{
		ID: strings.ToLower(rand.Text()[:20]), Labels: labels, Env: env, Home: home, CreatedAt: time.Now(),
		Request: request, path: f.Path, hidden: f.traps.HideNew,
	}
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
