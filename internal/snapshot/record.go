package snapshot

import (
	"slices"

	"github.com/agentmesh/agentmesh/contract"
)

const (
	// keepLatest is how many snapshots a timeline keeps, besides the pinned and the recovered.
	keepLatest = 100
	// maxSnapshots and maxPins keep a record within one message.
	maxSnapshots, maxPins = 1500, 1000
	// maxAttempts bounds what writers that have crashed can leave behind.
	maxAttempts = 8
)

// record is all that changes about a timeline. Its methods do no I/O.
type record struct {
	// Fence is the lowest generation that may commit.
	Fence int `json:"fence,omitzero"`
	// Snapshots are in the order of their commits.
	Snapshots []kept `json:"snapshots,omitzero"`
	Latest    string `json:"latest,omitzero"`
	// Base is what the next Take compares the sandbox with. It has the files of the latest snapshot, unless a Restore came since.
	Base base `json:"base,omitzero"`
	// Version counts the changes of Base.
	Version int `json:"version,omitzero"`
	// Pins has the snapshot that each checkpoint names.
	Pins map[string]string `json:"pins,omitzero"`

	Attempts []attempt `json:"attempts,omitzero"`
	Loans    []loan    `json:"loans,omitzero"`

	// Dropped counts the changes that may have left packs unused, and Swept is how many of them Collect has dealt with.
	Dropped int `json:"dropped,omitzero"`
	Swept   int `json:"swept,omitzero"`
	// Bytes is the size of the packs that the timeline uses.
	Bytes   int64 `json:"bytes,omitzero"`
	Deleted bool  `json:"deleted,omitzero"`
}

// state names a manifest.
type state struct {
	Root ref `json:"root"`
	// Files is the same for two manifests if they have the same files, wherever those are stored.
	Files sum `json:"files"`
}

// kept is a snapshot in a timeline.
type kept struct {
	About contract.Snapshot `json:"about"`
	State state             `json:"state"`
	// Hidden marks a snapshot that was shared without being listed.
	Hidden bool `json:"hidden,omitzero"`
}

type base struct {
	State state `json:"state"`
	// Look is that of a scan which finds nothing changed.
	Look sum `json:"look,omitzero"`
	// Unreported is what a Restore has stored. The next snapshot counts it as its own.
	Unreported int64 `json:"unreported,omitzero"`
}

// attempt is a writer's permission to commit. Its packs are named after it, and are safe from collection while it is listed.
// Removing it from the record gives it up: its writer can then no longer commit, however late it comes.
type attempt struct {
	ID string `json:"id"`
	// Uses is the manifest whose chunks the writer may refer to.
	Uses ref `json:"uses,omitzero"`
	// Recovers is the sandbox of a recovered snapshot. Such an attempt does not compete to be the latest.
	Recovers string `json:"recovers,omitzero"`
}

// loan stands for a [hold] that this timeline has on the packs of another.
type loan struct {
	Origin  string `json:"origin"`
	Attempt string `json:"attempt"`
}

// find returns a snapshot, or nil. It also finds a hidden one.
func (r *record) find(id string) *kept {
	if i := slices.IndexFunc(r.Snapshots, func(k kept) bool { return k.About.ID == id }); i >= 0 {
		return &r.Snapshots[i]
	}
	return nil
}

func (r *record) listed(id string) (*kept, error) {
	if found := r.find(id); found != nil && !found.Hidden {
		return found, nil
	}
	return nil, errNoSnapshot()
}

func errNoSnapshot() error {
	return contract.Errorf(contract.NotFound, "there is no such snapshot; snapshot.list shows those that are kept")
}

// roots returns the manifests that must stay readable.
func (r *record) roots() []ref {
	roots := []ref{r.Base.State.Root}
	for _, each := range r.Snapshots {
		roots = append(roots, each.State.Root)
	}
	for _, each := range r.Attempts {
		roots = append(roots, each.Uses)
	}
	return slices.DeleteFunc(roots, ref.isZero)
}

// admit returns ErrFenced unless an instance may commit.
func (r *record) admit(generation int) error {
	if r.Deleted || generation < r.Fence {
		return ErrFenced
	}
	return nil
}

// raiseFence gives up the attempts of earlier instances.
func (r *record) raiseFence(generation int) {
	if generation > r.Fence {
		r.Fence = generation
		r.giveUp(attempt.competes)
	}
}

func (a attempt) competes() bool { return a.Recovers == "" }

func (r *record) hasAttempt(id string) bool {
	return slices.ContainsFunc(r.Attempts, func(a attempt) bool { return a.ID == id })
}

// begin lists an attempt. If there are too many, it gives up the oldest.
func (r *record) begin(a attempt) {
	if r.hasAttempt(a.ID) {
		return
	}
	if len(r.Attempts) == maxAttempts {
		r.Attempts = r.Attempts[1:]
		r.Dropped++
	}
	r.Attempts = append(r.Attempts, a)
}

// finish removes an attempt that commits. It returns errOvertaken if the attempt has been given up.
func (r *record) finish(id string) error {
	if !r.hasAttempt(id) {
		return errOvertaken
	}
	r.Attempts = slices.DeleteFunc(r.Attempts, func(a attempt) bool { return a.ID == id })
	return nil
}

func (r *record) giveUp(which func(attempt) bool) {
	before := len(r.Attempts)
	r.Attempts = slices.DeleteFunc(r.Attempts, which)
	r.Dropped += before - len(r.Attempts)
}

// rebase sets the base, and gives up the attempts that built on the one before.
func (r *record) rebase(next base) {
	previous := r.Base.State.Root
	r.Base = next
	r.Version++
	r.giveUp(attempt.competes)
	if !previous.isZero() && !slices.Contains(r.roots(), previous) {
		r.Dropped++
	}
}

// add appends a snapshot.
func (r *record) add(snapshot kept) error {
	if len(r.Snapshots) >= maxSnapshots {
		return contract.Errorf(contract.FailedPrecondition,
			"the environment has %d snapshots that must be kept; delete some of its checkpoints", maxSnapshots)
	}
	r.Snapshots = append(r.Snapshots, snapshot)
	return nil
}

// replace gives a snapshot another manifest of the same files.
func (r *record) replace(snapshot *kept, next state) {
	if snapshot.State != next {
		snapshot.State = next
		r.Dropped++
	}
}

// prune drops the hidden snapshots, and the old ones that nothing keeps.
func (r *record) prune(keep string) {
	needed := map[string]bool{keep: true, r.Latest: true}
	for _, id := range r.Pins {
		needed[id] = true
	}
	recent := 0
	for _, each := range slices.Backward(r.Snapshots) {
		switch {
		case each.Hidden:
		case each.About.Cause == contract.CauseRecovered:
			needed[each.About.ID] = true
		case recent < keepLatest:
			needed[each.About.ID] = true
			recent++
		}
	}
	before := len(r.Snapshots)
	r.Snapshots = slices.DeleteFunc(r.Snapshots, func(k kept) bool { return !needed[k.About.ID] })
	r.Dropped += before - len(r.Snapshots)
}
