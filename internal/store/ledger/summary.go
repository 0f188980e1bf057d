package ledger

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"strings"
	"time"

	"github.com/rs/zerolog"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

const maxGroups = 1000

// Awake finds a tenant's environments that are awake, and calls found for each with its present stretch, one call at a time.
// It may add entries first, and the summary then has them.
type Awake func(ctx context.Context, found func(model.Environment, model.Stretch)) error

// summary is one page of a summary while it is being worked out.
type summary struct {
	*Ledger
	by     contract.UsageGrouping
	period period
	now    time.Time
	page   page
	// ongoing holds the stretches that were not over, by day and id. None was stored at or before the sequence settled.
	ongoing map[tenantDay]map[string]entry
	settled uint64
}

// Summarize answers a tenant's request. The present stretches of its environments count until now.
func (l *Ledger) Summarize(
	ctx context.Context, tenant string, request contract.UsageSummaryRequest, now time.Time, awake Awake,
) (_ contract.UsageSummary, err error) {
	s := summary{Ledger: l, by: cmp.Or(request.GroupBy, contract.ByDay), now: now, ongoing: map[tenantDay]map[string]entry{}}
	s.page.size = min(cmp.Or(request.Limit, maxGroups), maxGroups) + 1 // The last group only shows where the next page begins.
	if s.page.first, err = parseCursor(request.Cursor, s.by); err != nil {
		return contract.UsageSummary{}, err
	}
	if s.period.from, s.period.to, err = request.Period(now); err != nil {
		return contract.UsageSummary{}, err
	}
	if s.settled, err = l.lastSequence(ctx, subjectPrefix+">"); err != nil {
		return contract.UsageSummary{}, err
	}
	if err := awake(ctx, s.addOngoing); err != nil {
		return contract.UsageSummary{}, err
	}
	if err := s.addDays(ctx, tenant); err != nil {
		return contract.UsageSummary{}, err
	}
	return s.reply(), nil
}

func (s *summary) addOngoing(env model.Environment, stretch model.Stretch) {
	stretch.Until = s.now
	for _, e := range stretchEntries(env, stretch) {
		day := dayOf(env.Tenant, e.At)
		if s.ongoing[day] == nil {
			s.ongoing[day] = map[string]entry{}
		}
		s.ongoing[day][e.ID] = e
	}
}

func (s *summary) addDays(ctx context.Context, tenant string) error {
	stored, err := s.storedDays(ctx, tenant)
	if err != nil {
		return err
	}
	// Another machine's clock may have passed midnight, but nothing is later than tomorrow.
	for whole := range s.period.within(period{s.period.from, s.now.Add(oneDay)}).days() {
		day := dayOf(tenant, whole.from)
		if stored[day] {
			if err := s.addStored(ctx, day, whole); err != nil {
				return err
			}
		}
		ongoing := sums{}
		for _, e := range s.ongoing[day] {
			e.addTo(ongoing, s.by, s.period)
		}
		s.page.addSums(ongoing)
	}
	return nil
}

// addStored adds a day's entries, from its rollup if that can stand for them.
func (s *summary) addStored(ctx context.Context, day tenantDay, whole period) error {
	through, err := s.lastSequence(ctx, day.subject())
	if err != nil || through == 0 {
		return err
	}
	// A rollup has no ids, so it cannot show that a stretch which was ongoing has been stored since.
	mayHaveOngoing := through > s.settled && len(s.ongoing[day]) > 0
	if whole.to.After(s.now) || whole.within(s.period).length() < whole.length() || mayHaveOngoing {
		return s.addEntries(ctx, day, through)
	}
	err = s.addRollup(ctx, &s.page, day, s.by, through)
	if !errors.Is(err, errNoRollup) {
		return err
	}
	if err = s.rollUpDay(ctx, day, whole, through); err == nil {
		err = s.addRollup(ctx, &s.page, day, s.by, through)
	}
	if err == nil || ctx.Err() != nil {
		return err
	}
	// The store may be full, or another process may have replaced the rollup already.
	zerolog.Ctx(ctx).Debug().Err(err).Str("day", day.date).Msg("could not roll up a day's usage")
	return s.addEntries(ctx, day, through)
}

func (s *summary) addEntries(ctx context.Context, day tenantDay, through uint64) error {
	stored := sums{}
	err := s.read(ctx, day, through, func(e entry) {
		delete(s.ongoing[day], e.ID)
		e.addTo(stored, s.by, s.period)
	})
	s.page.addSums(stored)
	return err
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
