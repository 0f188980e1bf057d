package model

import (
	"cmp"
	"time"

	"github.com/agentmesh/agentmesh/kv"
)

// Route says which workers can do a piece of work.
type Route struct {
	Provider string `json:"provider"`
	// Host is empty if any worker of the provider can.
	Host string `json:"host,omitzero"`
}

// Tokens returns the route as two tokens of a subject or a key.
func (r Route) Tokens() string { return r.Provider + "." + cmp.Or(r.Host, "any") }

// JobState is the part of a record by which workers share its job. Environments, turns and checkpoints embed it.
type JobState struct {
	Lease kv.Lease `json:"lease,omitzero"`
	// Failures is in the record so that it slows down all workers, and survives a worker's restart.
	Failures FailureStreak `json:"trouble,omitzero"`
}

const (
	// failuresToReport is the length from which a streak delays the job, and callers are told of it.
	failuresToReport = 3
	// failuresToGiveUp keeps a few failures that lie far apart from ending anything.
	failuresToGiveUp = 5
	maxRetryDelay    = 30 * time.Second
	// streakGap is the time without a failure after which the next one begins a new streak.
	streakGap = 10 * maxRetryDelay
)

// FailureStreak counts the times in a row that a record's job has failed.
type FailureStreak struct {
	Count int       `json:"count"`
	Since time.Time `json:"since"`
	Last  time.Time `json:"last"`
	// Reported says that the turn's log has a warning about this streak.
	Reported bool `json:"reported,omitzero"`
}

// Add counts a failure.
func (s *FailureStreak) Add(now time.Time) {
	if now.Sub(s.Last) > streakGap {
		*s = FailureStreak{Since: now}
	}
	s.Count++
	s.Last = now
}

// Reportable reports whether the streak is long enough to tell a caller.
func (s FailureStreak) Reportable() bool { return s.Count >= failuresToReport }

// RetryDelay returns how long the job must still wait. After a failure it waits for a quarter of the streak's age, up to 30 s.
func (s FailureStreak) RetryDelay(now time.Time) time.Duration {
	if !s.Reportable() {
		return 0
	}
	pause := min(s.Last.Sub(s.Since)/4, maxRetryDelay)
	return max(0, s.Last.Add(pause).Sub(now))
}

// Spans reports whether at least five failures span the timeout.
func (s FailureStreak) Spans(timeout time.Duration) bool {
	return s.Count >= failuresToGiveUp && s.Last.Sub(s.Since) >= timeout
}
