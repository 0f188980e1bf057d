package webhook

import (
	"cmp"
	"slices"
	"sort"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/model"
)

// entry is what a courier remembers of a stored delivery.
type entry struct {
	id, subject string
	bytes       int
	// since is when it last became pending.
	since time.Time
	// at is when a pending delivery is due, and when any other was last tried.
	at time.Time
}

// shelf holds the entries of one status, by their times. Entries with the same time stay in the order of their arrival.
type shelf struct {
	entries []*entry
	bytes   int
}

func (s *shelf) add(e *entry) {
	place := sort.Search(len(s.entries), func(i int) bool { return s.entries[i].at.After(e.at) })
	s.entries = slices.Insert(s.entries, place, e)
	s.bytes += e.bytes
}

func (s *shelf) remove(e *entry) {
	place := slices.Index(s.entries, e)
	s.entries = slices.Delete(s.entries, place, place+1)
	s.bytes -= e.bytes
}

// exceeds reports whether the shelf holds more than a capacity.
func (s *shelf) exceeds(limit capacity) bool {
	return len(s.entries) > limit.count || s.bytes > limit.bytes
}

// ledger is a courier's view of its webhook's deliveries, without their bodies. It does no I/O.
type ledger struct {
	shelves map[contract.DeliveryStatus]*shelf
	byID    map[string]shelved
}

type shelved struct {
	*entry
	on *shelf
}

func newLedger() ledger {
	return ledger{
		shelves: map[contract.DeliveryStatus]*shelf{
			contract.DeliveryPending: {}, contract.DeliveryDelivered: {}, contract.DeliveryFailed: {},
		},
		byID: map[string]shelved{},
	}
}

func (l ledger) pending() *shelf { return l.shelves[contract.DeliveryPending] }

// note adds a delivery, in place of what was known of it.
func (l ledger) note(delivery model.Delivery, hook model.Webhook) {
	e := &entry{
		id: delivery.About.ID, subject: cmp.Or(delivery.Subject, delivery.About.ID), bytes: len(delivery.Body),
		since: delivery.Since, at: cmp.Or(delivery.About.LastAttemptAt, delivery.Since),
	}
	if delivery.About.Status == contract.DeliveryPending {
		e.at = delivery.DueAt(hook)
	}
	l.forget(e.id)
	on := l.shelves[delivery.About.Status]
	on.add(e)
	l.byID[e.id] = shelved{e, on}
}

func (l ledger) forget(id string) {
	if known, ok := l.byID[id]; ok {
		known.on.remove(known.entry)
		delete(l.byID, id)
	}
}

// next returns the pending entry that is due first and whose subject is not busy, or nil.
func (l ledger) next(busy map[string]bool) *entry {
	for _, e := range l.pending().entries {
		if !busy[e.subject] {
			return e
		}
	}
	return nil
}

// longestPending returns the entry that has been pending for longest. There must be one.
func (l ledger) longestPending() *entry {
	return slices.MinFunc(l.pending().entries, func(a, b *entry) int { return a.since.Compare(b.since) })
}
