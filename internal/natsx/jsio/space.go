package jsio

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/util/wait"
)

// ErrFull means that the store has no room. Its retry hint is too long for a client to wait out by itself.
var ErrFull = contract.Errorf(contract.Unavailable,
	"the disk of the mesh's store is full; free some of it, "+
		"such as by env.destroy or by deleting files with env.exec, and send the request again").
	WithRetryAfter(5 * time.Second)

const (
	// fullSubject carries reports that the store is full. They are not stored, since a full store could not take them.
	fullSubject = "agentmesh.store.full"
	// fullFor is how long a report stays valid. It is longer than the time between two renewals of a worker's presence,
	// each of which is a write that reports again if the store is still full.
	fullFor = 6 * time.Second
)

// ReportFull tells every process of the mesh that the store has no room. It must be repeated while that lasts.
func ReportFull(conn *nats.Conn) {
	_ = conn.Publish(fullSubject, nil) // If the connection loses this, it also loses the writes that it was to hold back.
}

// outOfRoom reports whether a call failed because a server's disk, or its share of that, is used up.
func outOfRoom(err error) bool {
	refusal, ok := errors.AsType[*jetstream.APIError](err)
	if !ok {
		return false
	}
	// A failed write has the code of the call, and the system's error in its description.
	return refusal.ErrorCode == codeAccountFull || refusal.ErrorCode == codeServerFull ||
		strings.Contains(refusal.Description, "no space left") || strings.Contains(refusal.Description, "quota exceeded")
}

// Space tracks whether the store has room, from the reports that this process hears. New work and bulk writes check it
// first, which leaves the last of the disk to the small writes that a destroy needs.
type Space struct {
	reports  *nats.Subscription
	reported atomic.Pointer[time.Time]
}

// WatchSpace listens for reports until it is closed.
func WatchSpace(conn *nats.Conn) (_ *Space, err error) {
	s := &Space{}
	s.reports, err = conn.Subscribe(fullSubject, func(*nats.Msg) { s.reported.Store(new(time.Now())) })
	return s, err
}

// Close stops listening.
func (s *Space) Close() {
	_ = s.reports.Unsubscribe() // It fails only on a closed connection.
}

// Check returns ErrFull if the store was lately reported full.
func (s *Space) Check() error {
	if at := s.reported.Load(); at != nil && time.Since(*at) < fullFor {
		return ErrFull
	}
	return nil
}

// Await returns once the store has room, or with ctx's error.
func (s *Space) Await(ctx context.Context) error {
	for s.Check() != nil {
		if err := wait.Sleep(ctx, fullFor-time.Since(*s.reported.Load())); err != nil {
			return err
		}
	}
	return nil
}
