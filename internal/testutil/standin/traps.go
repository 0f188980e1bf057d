package standin

import (
	"context"
	"math"
	"net/http"
	"strconv"
	"time"
)

// Traps are the faults that a test can have a stand-in show. A number says how many more times its fault occurs.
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
	// NoCapacity refuses that many creates or wakes as the vendor does when it, or the account's quota, is full.
	NoCapacity int
	// BadGateways answers that many calls into sandboxes with status 502, while the sandboxes say that they run.
	BadGateways int
	// LoseCommandReplies carries out that many commands, and then answers with status 502.
	LoseCommandReplies int
	// OnCommand, if set, is called with the text of each command before it runs.
	OnCommand func(command string)
	// BusyExtensions refuses that many extensions, as for a sandbox whose snapshot is being taken.
	BusyExtensions int
	// BusyChanges refuses that many stops or wakes with status 409, as for a sandbox whose state is changing.
	BusyChanges int
	// LifetimeCap, if set, is the limit of the plan or the region. At E2B it bounds each stretch of running, and is otherwise an hour.
	// At Daytona and Tangle it counts from the create, and deletes a sandbox even if it is stopped.
	LifetimeCap time.Duration
	// InactiveSnapshots makes that many creates find their snapshot deactivated for want of use.
	InactiveSnapshots int
	// DelayBlock keeps a blocked sandbox's firewall from taking effect, for as long as it is set.
	DelayBlock bool
	// FailLinks makes that many preview links end in an error.
	FailLinks int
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

// Set changes the traps.
func (f *Fleet) Set(change func(*Traps)) {
	f.mu.Lock()
	defer f.mu.Unlock()
	change(&f.traps)
	close(f.trapsChanged)
	f.trapsChanged = make(chan struct{})
	if !f.traps.HideNew {
		for _, sandbox := range f.made {
			sandbox.hidden = false
		}
	}
}

// Traps returns the traps as they are.
func (f *Fleet) Traps() Traps {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.traps
}

// WaitWhile returns once a trap is no longer set, or with ctx's error.
func (f *Fleet) WaitWhile(ctx context.Context, isSet func(Traps) bool) error {
	for {
		f.mu.Lock()
		traps, changed := f.traps, f.trapsChanged
		f.mu.Unlock()
		if !isSet(traps) {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// Spring reports whether a counted trap is set, and if so uses up one of its occurrences.
func (f *Fleet) Spring(counter func(*Traps) *int) (sprung bool) {
	f.Set(func(traps *Traps) {
		sprung = *counter(traps) > 0
		if sprung {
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
		f.earlyRequests++
	}
	if sprung {
		f.pausedUntil = time.Now().Add(f.traps.RetryAfter)
	}
	return sprung
}

// EarlyRequests counts the control requests that came during a pause that the stand-in had asked for.
func (f *Fleet) EarlyRequests() int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.earlyRequests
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
	if f.WaitWhile(ctx, func(traps Traps) bool { return traps.NotReady }) != nil {
		panic(http.ErrAbortHandler)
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

// AfterSnapshot is called by a handler, which it may abort, before it answers.
func (f *Fleet) AfterSnapshot() {
	if f.Spring(func(t *Traps) *int { return &t.LoseSnapshotReplies }) {
		panic(http.ErrAbortHandler)
	}
}

// RetryAfter returns the pause that the traps ask for, in whole seconds.
func (f *Fleet) RetryAfter() string {
	return strconv.Itoa(int(math.Ceil(f.Traps().RetryAfter.Seconds())))
}

// LacksCapacity reports whether a create or a wake must be refused for want of room.
func (f *Fleet) LacksCapacity() bool { return f.Spring(func(t *Traps) *int { return &t.NoCapacity }) }

// IsBusy reports whether a stop or a wake must be refused for now.
func (f *Fleet) IsBusy() bool { return f.Spring(func(t *Traps) *int { return &t.BusyChanges }) }

// cuts reports whether a stream must break in the frame with the given number.
func (f *Fleet) cuts(number int) (cut bool) {
	f.Set(func(traps *Traps) {
		cut = len(traps.CutStreamsAt) > 0 && traps.CutStreamsAt[0] == number
		if cut {
			traps.CutStreamsAt = traps.CutStreamsAt[1:]
		}
	})
	return cut
}
