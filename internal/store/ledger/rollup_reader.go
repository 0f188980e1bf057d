package ledger

import (
	"context"
	"errors"
	"slices"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/natsx/jsio"
)

// rollupReader reads a day's rollup by one grouping. Its calls return errNoRollup if a sheet does not belong to the head.
type rollupReader struct {
	ledger *Ledger
	day    tenantDay
	by     contract.UsageGrouping
	head   sheet
}

// openRollup reads a grouping's head. last is the sequence of the day's last entry.
func (l *Ledger) openRollup(ctx context.Context, day tenantDay, by contract.UsageGrouping, last uint64) (rollupReader, error) {
	head, err := l.readSheet(ctx, day.sheetSubject(string(by), 0), last)
	return rollupReader{l, day, by, head}, err
}

// readSheet lets a replica answer only with a sheet that was stored after the given entry.
func (l *Ledger) readSheet(ctx context.Context, subject string, after uint64) (s sheet, _ error) {
	msg, err := l.stream.LastSince(ctx, subject, after)
	if errors.Is(err, jsio.ErrNoMessage) {
		return s, errNoRollup
	}
	if err != nil {
		return s, err
	}
	err = l.unseal(msg, &s)
	return s, err
}

func (r rollupReader) sheet(ctx context.Context, series string, number int) (sheet, error) {
	s, err := r.ledger.readSheet(ctx, r.day.sheetSubject(series, number), r.head.Through)
	if err == nil && s.Through != r.head.Through {
		return s, errNoRollup
	}
	return s, err
}

// readIDs marks all entries of the rollup as counted.
func (r rollupReader) readIDs(ctx context.Context, ids counted) error {
	for number := 0; number*sheetIDs < r.head.IDCount; number++ {
		s, err := r.sheet(ctx, idSeries, number)
		if err != nil {
			return err
		}
		for _, id := range s.IDs {
			ids[id] = true
		}
	}
	return nil
}

// addTo returns a page with the rollup added. It reads only the sheets that can have keys of that page.
func (r rollupReader) addTo(ctx context.Context, p page) (page, error) {
	p.total = p.total.plus(r.head.Total)
	p.add(r.head.Groups)
	starts := r.head.Starts
	after, _ := slices.BinarySearch(starts, p.first)
	for number := max(1, after-1); number < len(starts) && !p.endsBefore(starts[number]); number++ {
		s, err := r.sheet(ctx, string(r.by), number)
		if err != nil {
			return p, err
		}
		p.add(s.Groups)
	}
	return p, nil
}
