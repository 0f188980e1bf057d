package model

import (
	"fmt"
	"time"

	"github.com/agentmesh/agentmesh/contract"
)

// maxHistory bounds a History. Only an environment that fails again and again reaches it.
const maxHistory = 32

// Status is the status type of environments or of turns.
type Status[S any] interface {
	~string
	CanBecome(next S) bool
}

// Transition is one change of status.
type Transition[S Status[S]] struct {
	// Number counts a record's transitions from 1.
	Number uint64          `json:"n"`
	Status S               `json:"status"`
	At     time.Time       `json:"at"`
	Error  *contract.Error `json:"error,omitzero"`
	// Reason says why an environment is stopping or stopped.
	Reason contract.Reason `json:"reason,omitzero"`
}

// History is a record's latest transitions, oldest first. Status events are published
// from it, so a crash between a change and its event loses nothing.
type History[S Status[S]] []Transition[S]

// Current returns the latest transition.
func (h History[S]) Current() Transition[S] {
	if len(h) == 0 {
		return Transition[S]{}
	}
	return h[len(h)-1]
}

// advanceFor records a transition that has a reason.
func (h *History[S]) advanceFor(reason contract.Reason, next S, cause *contract.Error, now time.Time) error {
	if err := h.advance(next, cause, now); err != nil {
		return err
	}
	(*h)[len(*h)-1].Reason = reason
	return nil
}

// advance records a transition, if the contract allows it.
func (h *History[S]) advance(next S, cause *contract.Error, now time.Time) error {
	current := h.Current()
	if !current.Status.CanBecome(next) {
		return fmt.Errorf("status %q cannot become %q", current.Status, next)
	}
	if len(*h) >= maxHistory {
		*h = (*h)[len(*h)+1-maxHistory:]
	}
	*h = append(*h, Transition[S]{Number: current.Number + 1, Status: next, At: now, Error: cause})
	return nil
}
