package coordinator

import (
	"cmp"
	"iter"
	"slices"
	"strconv"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/store"
)

const (
	defaultListLimit = 100
	// maxExamined bounds the records that one page reads, whether or not they match its filters.
	maxExamined = 1000

	defaultEventLimit = 1000
	maxEventLimit     = 10_000
)

// eventLimit returns how many events a page may hold, given a request's limit.
func eventLimit(asked int) int { return min(cmp.Or(asked, defaultEventLimit), maxEventLimit) }

// listing says how to make the pages of one list.
type listing[T any] struct {
	// entries yields the index past a position, which is 0 for the first page.
	entries func(after uint64) iter.Seq2[store.Entry, error]
	// load returns the item for an id, and whether it matches the request's filters. A record that is missing is skipped.
	load func(id string) (item T, matches bool, err error)
}

// page returns the items after a cursor, until the page is full by count or by size. The next cursor is empty on the last page.
func (l listing[T]) page(cursor string, limit int) (items []T, nextCursor string, _ error) {
	after, err := strconv.ParseUint(cmp.Or(cursor, "0"), 10, 63)
	if err != nil {
		return nil, "", contract.Errorf(contract.CursorInvalid, "cursor must be the nextCursor of an earlier page").WithField("cursor")
	}
	room, examined := contract.MaxPayloadBytes, 0
	for entry, err := range l.entries(after) {
		if err != nil {
			return nil, "", err
		}
		if len(items) == cmp.Or(limit, defaultListLimit) || examined == maxExamined {
			return items, nextCursor, nil
		}
		item, matches, err := l.load(entry.ID)
		if store.IgnoreMissing(err) != nil {
			return nil, "", err
		}
		if matches && err == nil {
			room -= jsonSize(item) + len(",")
			if room < 0 && len(items) > 0 {
				return items, nextCursor, nil
			}
			items = append(items, item)
		}
		examined++
		nextCursor = strconv.FormatUint(entry.Position, 10)
	}
	return items, "", nil
}

// walkEntries yields err if there is one, and otherwise those of some ordered entries that a walk reaches.
func walkEntries(entries []store.Entry, walk store.Walk, err error) iter.Seq2[store.Entry, error] {
	inOrder := slices.All(entries)
	if walk.NewestFirst {
		inOrder = slices.Backward(entries)
	}
	return func(yield func(store.Entry, error) bool) {
		if err != nil {
			yield(store.Entry{}, err)
			return
		}
		for _, entry := range inOrder {
			if walk.Reaches(entry.Position) && !yield(entry, nil) {
				return
			}
		}
	}
}
