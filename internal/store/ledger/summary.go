package ledger

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"strings"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

const maxGroups = 1000

// summary is one page of a summary while it is being worked out.
type summary struct {
	*Ledger
	by      contract.UsageGrouping
	period  period
	ongoing *Ongoing
	page    page
}

// Summarize answers a tenant's request. An ongoing stretch counts unless the ledger has it by now. It writes nothing.
func (l *Ledger) Summarize(
	ctx context.Context, tenant string, request contract.UsageSummaryRequest, ongoing *Ongoing,
) (_ contract.UsageSummary, err error) {
	s := summary{Ledger: l, by: cmp.Or(request.GroupBy, contract.ByDay), ongoing: ongoing}
	s.page.size = min(cmp.Or(request.Limit, maxGroups), maxGroups) + 1 // The last group only shows where the next page begins.
	if s.page.first, err = parseCursor(request.Cursor, s.by); err != nil {
		return contract.UsageSummary{}, err
	}
	if s.period.from, s.period.to, err = request.Period(ongoing.now); err != nil {
		return contract.UsageSummary{}, err
	}
	if err := s.addDays(ctx, tenant); err != nil {
		return contract.UsageSummary{}, err
	}
	return s.reply(), nil
}

func (s *summary) addDays(ctx context.Context, tenant string) error {
	unlock, err := s.summing.Lock(ctx, tenant)
	if err != nil {
		return err
	}
	defer unlock()
	stored, err := s.storedDays(ctx, tenant)
	if err != nil {
		return err
	}
	for whole := range s.period.within(keptAt(s.ongoing.now)).days() {
		if day := dayOf(tenant, whole.from); stored[day] || len(s.ongoing.byDay[day]) > 0 {
			if err := s.addDay(ctx, day, whole); err != nil {
				return err
			}
		}
	}
	return nil
}

// addDay adds a day's rollup, the entries that came after it, and what is ongoing.
func (s *summary) addDay(ctx context.Context, day tenantDay, whole period) error {
	last, err := s.lastSequence(ctx, day)
	if err != nil {
		return err
	}
	var rolledUp uint64
	ids := counted{}
	if s.period.has(whole.from) {
		rolledUp, err = s.addRollup(ctx, day, whole, last, ids)
		if errors.Is(err, errNoRollup) {
			clear(ids)
		} else if err != nil {
			return err
		}
	}
	rest := sums{}
	add := func(e entry) {
		if ids.first(e) {
			e.addTo(rest, s.by, s.period)
		}
	}
	if err := s.read(ctx, day, rolledUp, last, add); err != nil {
		return err
	}
	for _, e := range s.ongoing.byDay[day] {
		add(e)
	}
	s.page.addSums(rest)
	return nil
}

// addRollup adds a day's rollup to the page, and returns the sequence through which that has the day's entries.
// If there is more to add, it also fills in their ids. After an error the page is unchanged.
func (s *summary) addRollup(ctx context.Context, day tenantDay, whole period, last uint64, ids counted) (through uint64, _ error) {
	r, err := s.openRollup(ctx, day, s.by, last)
	if err != nil {
		return 0, err
	}
	if s.period.to.Before(whole.to) && !s.period.has(r.head.Latest) {
		return 0, errNoRollup // It cannot be cut at the end of the period.
	}
	if r.head.Through < last || len(s.ongoing.byDay[day]) > 0 {
		if err := r.readIDs(ctx, ids); err != nil {
			return 0, err
		}
	}
	page, err := r.addTo(ctx, s.page)
	if err != nil {
		return 0, err
	}
	s.page = page
	return r.head.Through, nil
}

// reply returns as many of the page's groups as were asked for and fit in a message.
func (s *summary) reply() contract.UsageSummary {
	reply := contract.UsageSummary{From: s.period.from, To: s.period.to, GroupBy: s.by, Total: s.page.total.view()}
	room := contract.MaxPayloadBytes
	for i, g := range s.page.groups {
		view := contract.UsageGroup{Key: g.Key, UsageTotals: g.view()}
		if room -= len(jsonx.MustMarshal(view)) + len(","); room < 0 || i == s.page.size-1 {
			reply.NextCursor = base64.RawURLEncoding.EncodeToString([]byte(string(s.by) + ":" + g.Key))
			break
		}
		reply.Groups = append(reply.Groups, view)
	}
	return reply
}

// parseCursor returns the key with which a page begins.
func parseCursor(cursor string, by contract.UsageGrouping) (string, error) {
	if cursor == "" {
		return "", nil
	}
	text, err := base64.RawURLEncoding.DecodeString(cursor)
	key, sameGrouping := strings.CutPrefix(string(text), string(by)+":")
	if err != nil || !sameGrouping {
		return "", contract.Errorf(contract.CursorInvalid, "cursor must be the nextCursor of an earlier page with the same groupBy").
			WithField("cursor")
	}
	return key, nil
}
