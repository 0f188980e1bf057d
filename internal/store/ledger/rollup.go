package ledger

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/natsx/jsio"
)

// groupings are those that each day has a rollup for.
var groupings = []contract.UsageGrouping{contract.ByDay, contract.ByModel, contract.ByEnvironment, contract.ByBillingOwner}

// sheetSize is the number of groups in a sheet. That many of the longest keys fit in a message.
const sheetSize = 250

// sheet is one message of a rollup, which holds the sums of one day by one grouping. A rollup is only a cache.
// It counts while all of its sheets were made from the entries that the day now has.
type sheet struct {
	// Through is the sequence of the last entry that was summed.
	Through uint64  `json:"through"`
	Groups  []group `json:"groups"`
	// The first sheet also has the day's total, and the key with which each sheet begins.
	Total  amount   `json:"total,omitzero"`
	Starts []string `json:"starts,omitzero"`
}

var errNoRollup = errors.New("the rollup is missing or out of date")

func (d tenantDay) sheetSubject(by contract.UsageGrouping, number int) string {
	return d.subject() + "." + string(by) + "." + strconv.Itoa(number)
}

// RollUp brings the rollups of a tenant's days from one time until another up to date, so that no summary has to.
func (l *Ledger) RollUp(ctx context.Context, tenant string, from, to time.Time) error {
	for whole := range (period{from, to}).days() {
		day := dayOf(tenant, whole.from)
		through, err := l.lastSequence(ctx, day.subject())
		if err == nil && through > 0 {
			_, err = l.readSheet(ctx, day, groupings[len(groupings)-1], 0, through) // This one is stored last.
		}
		if errors.Is(err, errNoRollup) {
			err = l.rollUpDay(ctx, day, whole, through)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// rollUpDay stores the sums of a day's entries, up to a sequence, by every grouping.
func (l *Ledger) rollUpDay(ctx context.Context, day tenantDay, whole period, through uint64) error {
	if err := l.space.Check(); err != nil {
		return err
	}
	all := map[contract.UsageGrouping]sums{}
	for _, by := range groupings {
		all[by] = sums{}
	}
	err := l.read(ctx, day, through, func(e entry) {
		for _, by := range groupings {
			e.addTo(all[by], by, whole)
		}
	})
	if err != nil {
		return err
	}
	for _, by := range groupings {
		if err := l.writeRollup(ctx, day, by, all[by], through); err != nil {
			return err
		}
	}
	return nil
}

// writeRollup stores the first sheet last, so that a reader who finds it also finds the others.
func (l *Ledger) writeRollup(ctx context.Context, day tenantDay, by contract.UsageGrouping, s sums, through uint64) error {
	var sheets []sheet
	for groups := range slices.Chunk(s.sorted(), sheetSize) {
		sheets = append(sheets, sheet{Through: through, Groups: groups})
		sheets[0].Starts = append(sheets[0].Starts, groups[0].Key)
	}
	for number, content := range slices.Backward(sheets) {
		if number == 0 {
			content.Total = s.total()
		}
		msg := l.seal(day.sheetSubject(by, number), content)
		msg.Header.Set(jetstream.MsgRollup, jetstream.MsgRollupSubject)
		if err := l.stream.Publish(ctx, msg); err != nil {
			return err
		}
	}
	return nil
}

// addRollup adds a day's rollup to a page, and reads only the sheets that can have its keys. After an error the page is unchanged.
func (l *Ledger) addRollup(ctx context.Context, p *page, day tenantDay, by contract.UsageGrouping, through uint64) error {
	head, err := l.readSheet(ctx, day, by, 0, through)
	if err != nil {
		return err
	}
	with := *p
	with.total = with.total.plus(head.Total)
	with.add(head.Groups)
	start, _ := slices.BinarySearch(head.Starts, p.first)
	for number := max(1, start-1); number < len(head.Starts) && !with.endsBefore(head.Starts[number]); number++ {
		next, err := l.readSheet(ctx, day, by, number, through)
		if err != nil {
			return err
		}
		with.add(next.Groups)
	}
	*p = with
	return nil
}

func (l *Ledger) readSheet(ctx context.Context, day tenantDay, by contract.UsageGrouping, number int, through uint64) (s sheet, _ error) {
	// A sheet is stored after the entries that it sums, so a replica that has only an earlier one is passed over.
	msg, err := l.stream.LastSince(ctx, day.sheetSubject(by, number), through)
	if err == nil {
		err = l.unseal(msg, &s)
	}
	if errors.Is(err, jsio.ErrNoMessage) || (err == nil && s.Through != through) {
		return s, errNoRollup
	}
	return s, err
}
