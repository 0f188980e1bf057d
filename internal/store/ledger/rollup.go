package ledger

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/agentmesh/agentmesh/contract"
)

// groupings are those by which a rollup has its sums.
var groupings = []contract.UsageGrouping{contract.ByDay, contract.ByModel, contract.ByEnvironment, contract.ByBillingOwner}

// A sheet has up to this many groups, or ids. That many of the longest fit in a message.
const (
	sheetGroups = 250
	sheetIDs    = 10_000
)

// idSeries names the sheets that have ids. The other series are named after their groupings.
const idSeries = "ids"

// sheet is one message of a day's rollup. A rollup has a series of sheets for each grouping, with its groups in order,
// and one with the ids of the entries, by which a later repeat is known. It is only a cache, and is replaced sheet by sheet.
type sheet struct {
	// Through is the sequence of the last entry that was summed. Sheets belong together only if they agree on it.
	Through uint64   `json:"through"`
	Groups  []group  `json:"groups,omitzero"`
	IDs     []string `json:"ids,omitzero"`

	// The other members are only in the first sheet of a grouping, which is its head.
	Total amount `json:"total,omitzero"`
	// Starts has the first key of each sheet.
	Starts  []string `json:"starts,omitzero"`
	IDCount int      `json:"idCount,omitzero"`
	// Latest is when the last of the entries ends.
	Latest time.Time `json:"latest,omitzero"`
}

var errNoRollup = errors.New("the day has no rollup that can be used")

func (d tenantDay) sheetSubject(series string, number int) string {
	return d.subject() + "." + series + "." + strconv.Itoa(number)
}

// RollUp renews the rollup of each of a tenant's days that has gained entries, the latest day first.
func (l *Ledger) RollUp(ctx context.Context, tenant string, now time.Time) error {
	stored, err := l.storedDays(ctx, tenant)
	if err != nil {
		return err
	}
	for _, whole := range slices.Backward(slices.Collect(keptAt(now).days())) {
		if day := dayOf(tenant, whole.from); stored[day] {
			if err := l.renew(ctx, day, whole); err != nil {
				return err
			}
		}
	}
	return nil
}

func (l *Ledger) renew(ctx context.Context, day tenantDay, whole period) error {
	last, err := l.lastSequence(ctx, day)
	if err != nil || last == 0 {
		return err
	}
	r, err := l.openRollup(ctx, day, groupings[len(groupings)-1], last) // This head is stored last of all.
	if !errors.Is(err, errNoRollup) && (err != nil || r.head.Through >= last) {
		return err
	}
	if err := l.space.Check(); err != nil {
		return err
	}
	t := tally{day: whole, ids: counted{}, sums: map[contract.UsageGrouping]sums{}}
	for _, by := range groupings {
		t.sums[by] = sums{}
	}
	if err := l.read(ctx, day, 0, last, t.add); err != nil {
		return err
	}
	if err := l.writeSeries(ctx, day, idSeries, last, t.idSheets()); err != nil {
		return err
	}
	for _, by := range groupings {
		if err := l.writeSeries(ctx, day, string(by), last, t.groupSheets(by)); err != nil {
			return err
		}
	}
	return nil
}

// tally is a rollup while it is being summed. Its sheets are cut from sorted lists,
// so two processes that sum the same entries write the same sheets.
type tally struct {
	day    period
	ids    counted
	sums   map[contract.UsageGrouping]sums
	latest time.Time
}

func (t *tally) add(e entry) {
	if !t.ids.first(e) {
		return
	}
	for by, s := range t.sums {
		e.addTo(s, by, t.day)
	}
	if e.end().After(t.latest) {
		t.latest = e.end()
	}
}

func (t *tally) idSheets() (sheets []sheet) {
	for ids := range slices.Chunk(slices.Sorted(maps.Keys(t.ids)), sheetIDs) {
		sheets = append(sheets, sheet{IDs: ids})
	}
	return sheets
}

func (t *tally) groupSheets(by contract.UsageGrouping) (sheets []sheet) {
	for groups := range slices.Chunk(t.sums[by].sorted(), sheetGroups) {
		sheets = append(sheets, sheet{Groups: groups})
		sheets[0].Starts = append(sheets[0].Starts, groups[0].Key)
	}
	if len(sheets) > 0 {
		sheets[0].Total, sheets[0].IDCount, sheets[0].Latest = t.sums[by].total(), len(t.ids), t.latest
	}
	return sheets
}

// writeSeries stores the first sheet last, so that a reader who finds it also finds the others.
func (l *Ledger) writeSeries(ctx context.Context, day tenantDay, series string, through uint64, sheets []sheet) error {
	for number, content := range slices.Backward(sheets) {
		content.Through = through
		msg := l.seal(day.sheetSubject(series, number), content)
		msg.Header.Set(jetstream.MsgRollup, jetstream.MsgRollupSubject)
		if err := l.stream.Publish(ctx, msg); err != nil {
			return err
		}
	}
	return nil
}
