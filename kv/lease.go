package kv

import (
	"context"
	"errors"
)

var (
	// ErrHeld means that another live worker holds the lease.
	ErrHeld = errors.New("another worker holds the lease")
	// ErrLeaseLost means that the lease has passed to another worker.
	ErrLeaseLost = errors.New("the lease has passed to another worker")
)

// Lease grants one worker the job of a record. It is a field of that record,
// so that one compare-and-swap both checks the lease and makes a change.
//
// A lease has no timer of its own. It lasts as long as its holder's presence
// key, which makes renewal one write for each worker instead of for each job.
type Lease struct {
	// Holder is empty while nobody holds the lease.
	Holder string `json:"holder,omitzero"`
	// Epoch rises with each acquisition, and fences all earlier holders.
	Epoch uint64 `json:"epoch,omitzero"`
}

// Presence reports whether a worker is still renewing its presence.
type Presence func(ctx context.Context, worker string) (bool, error)

// Held reports whether a live worker holds the lease.
func (l Lease) Held(ctx context.Context, alive Presence) (bool, error) {
	if l.Holder == "" {
		return false, nil
	}
	return alive(ctx, l.Holder)
}

// Acquire gives the lease to worker under a new epoch, or returns ErrHeld. A
// worker may take its own lease again, which it does after abandoning a job.
func (l *Lease) Acquire(ctx context.Context, worker string, alive Presence) error {
	if l.Holder != worker {
		held, err := l.Held(ctx, alive)
		if err != nil {
			return err
		}
		if held {
			return ErrHeld
		}
	}
	*l = Lease{Holder: worker, Epoch: l.Epoch + 1}
	return nil
}

// Release frees the lease.
func (l *Lease) Release() { l.Holder = "" }
