package lifecycle

import (
	"context"
	"regexp"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/util/wait"
)

// poll bounds how late a waiting reader learns of an event whose live copy was lost.
const poll = time.Second

var idPattern = regexp.MustCompile(`^((?:env|run|cmd|ask)_[a-z2-7]{24,32})\.[0-9]{1,20}$`)

// Reader delivers a tenant's lifecycle events in order, each once. It is not safe for concurrent use.
type Reader struct {
	log            *Log
	tenant, filter string
	lastEventID    string
	from           uint64
}

// NewReader reads the events that a request selects. Its limit and wait are for [Reader.Next].
func (l *Log) NewReader(ctx context.Context, tenant string, request contract.ListEventsRequest) (_ *Reader, err error) {
	lastEventID := request.LastEventID
	r := &Reader{log: l, tenant: tenant, filter: subjectPrefix + tenant + ".>", lastEventID: lastEventID, from: 1}
	if request.CommandID != "" {
		r.filter = commandAddress(tenant, request.CommandID).subject()
	}
	if lastEventID == "" {
		if request.MaxAge > 0 {
			r.from, err = l.stream.SequenceAt(ctx, time.Now().Add(-min(request.MaxAge.Duration(), time.Since(time.Unix(0, 0)))))
		}
		return r, err
	}
	match := idPattern.FindStringSubmatch(lastEventID)
	if match == nil {
		return nil, contract.Errorf(contract.CursorInvalid,
			"lastEventId is not the id of a lifecycle event; pass an id as it was received, or none").
			WithField("lastEventId")
	}
	for stored, err := range l.stream.Scan(ctx, addressOf(tenant, match[1]).subject(), 1) {
		if err != nil {
			return nil, err
		}
		if stored.Header.Get(idHeader) == lastEventID {
			r.from = stored.Sequence + 1
			return r, nil
		}
	}
	return nil, contract.Errorf(contract.CursorExpired, "the event that lastEventId names is no longer kept; list again without a cursor").
		WithField("lastEventId")
}

// Next returns up to limit events, which fit in one reply. While there are none
// it waits for up to timeout, and then returns an empty page.
func (r *Reader) Next(ctx context.Context, limit int, timeout time.Duration) (contract.ListEventsReply, error) {
	arrived := make(chan struct{}, 1)
	live, err := r.log.conn.Subscribe(events.LifecycleSubject(r.tenant, ">"), func(*nats.Msg) { wait.Signal(arrived) })
	if err != nil {
		return contract.ListEventsReply{}, err
	}
	defer live.Unsubscribe() //nolint:errcheck // It fails only on a closed connection.

	giveUp := time.Now().Add(timeout)
	for {
		page, err := r.read(ctx, limit)
		if err != nil || len(page.Events) > 0 || !time.Now().Before(giveUp) {
			return page, err
		}
		if err := wait.For(ctx, arrived, min(poll, time.Until(giveUp))); err != nil {
			return page, err
		}
	}
}

func (r *Reader) read(ctx context.Context, limit int) (page contract.ListEventsReply, _ error) {
	room := contract.MaxPayloadBytes
	for stored, err := range r.log.stream.Scan(ctx, r.filter, r.from) {
		if err != nil && len(page.Events) == 0 {
			return page, err
		}
		room -= len(stored.Data) + len(",")
		if err != nil || len(page.Events) == limit || (room < 0 && len(page.Events) > 0) {
			break
		}
		page.Events = append(page.Events, stored.Data)
		r.lastEventID, r.from = stored.Header.Get(idHeader), stored.Sequence+1
	}
	page.LastEventID = r.lastEventID
	return page, nil
}
