package ledger

import (
	"iter"
	"time"

	"github.com/agentmesh/agentmesh/contract"
)

// period is the time from one instant until just before another. It is empty unless to is after from.
type period struct{ from, to time.Time }

// keptAt returns the days that can have entries. That includes tomorrow, because another machine's clock may have passed midnight.
func keptAt(now time.Time) period {
	today := now.Truncate(oneDay)
	return period{today.Add(-contract.UsageDays * oneDay), today.Add(2 * oneDay)}
}

func (p period) has(at time.Time) bool { return !at.Before(p.from) && at.Before(p.to) }

func (p period) length() contract.Millis { return contract.ToMillis(max(0, p.to.Sub(p.from))) }

// within returns the part of p that lies in another period.
func (p period) within(other period) period {
	if p.from.Before(other.from) {
		p.from = other.from
	}
	if p.to.After(other.to) {
		p.to = other.to
	}
	return p
}

// days yields each whole day in UTC that has a part of p.
func (p period) days() iter.Seq[period] {
	return func(yield func(period) bool) {
		if p.length() == 0 {
			return
		}
		for midnight := p.from.Truncate(oneDay); midnight.Before(p.to); midnight = midnight.Add(oneDay) {
			if !yield(period{midnight, midnight.Add(oneDay)}) {
				return
			}
		}
	}
}
