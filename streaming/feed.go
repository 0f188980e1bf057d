package streaming

import (
	"context"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/natsx/jsio"
	"github.com/agentmesh/agentmesh/internal/util/wait"
)

const (
	// A feed remembers its latest message, and earlier ones within these bounds.
	recentMessages = 64
	recentBytes    = 1 << 20
	recentTime     = time.Second
	// quietBytes is the most that a feed keeps of its latest message once that is old.
	quietBytes = 16 << 10

	// A reader notices a lost message by the gap before the next one, but there may be no next one. So a quiet feed
	// asks the leader for the tail, at intervals that double from minTailCheck to maxTailCheck.
	minTailCheck = 250 * time.Millisecond
	maxTailCheck = 4 * time.Second
	// tailCheckShare is what each of a process's feeds adds to those intervals, which keeps all its checks to 500 a
	// second.
	tailCheckShare = 2 * time.Millisecond
)

// feed is the live side of one turn, shared by this process's readers of it.
// It is only a cache: a reader that misses something here reads the stream.
type feed struct {
	subscription *nats.Subscription
	readers      int // Guarded by Log.mu.
	// feeds is the number of feeds in this process.
	feeds *atomic.Int64

	mu      sync.Mutex
	recent  []*message // In order of sequence, possibly with gaps.
	size    int64
	changed chan struct{} // Closed, and replaced, when recent grows.
	quiet   time.Duration
	checkAt time.Time
}

func (l *Log) join(run Run) (*feed, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	f := l.feeds[run]
	if f == nil {
		f = &feed{changed: make(chan struct{}), feeds: &l.feedCount}
		f.checkAfter(minTailCheck)
		subscription, err := l.conn.Subscribe(events.TurnSubject(run.Tenant, run.ID), f.receive)
		if err != nil {
			return nil, err
		}
		_ = subscription.SetPendingLimits(4*recentMessages, 4*recentBytes) // It fails only on a closed connection.
		f.subscription = subscription
		l.feeds[run] = f
		l.feedCount.Add(1)
	}
	f.readers++
	return f, nil
}

func (l *Log) leave(run Run, f *feed) {
	l.mu.Lock()
	defer l.mu.Unlock()
	f.readers--
	if f.readers == 0 {
		_ = f.subscription.Unsubscribe() // It fails only on a closed connection.
		delete(l.feeds, run)
		l.feedCount.Add(-1)
	}
}

func (f *feed) receive(live *nats.Msg) {
	sequence, err := strconv.ParseUint(live.Header.Get(jetstream.SequenceHeader), 10, 64)
	if err != nil {
		return
	}
	// A message that fails here, even by a panic, is read from the stream by each reader, which reports the failure.
	_ = wait.Catch(func() {
		stored := jsio.Message{Subject: live.Subject, Sequence: sequence, Header: live.Header, Data: live.Data}
		if m, err := decodeMessage(stored); err == nil {
			f.add(m)
		}
	})
}

func (f *feed) add(m *message) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if n := len(f.recent); m.sequence == 0 || (n > 0 && m.sequence <= f.recent[n-1].sequence) {
		return
	}
	m.seenAt = time.Now()
	f.recent = append(f.recent, m)
	f.size += m.size
	f.trim(m.seenAt)
	f.checkAfter(minTailCheck)
	close(f.changed)
	f.changed = make(chan struct{})
}

// trim forgets what is past the bounds. It needs the lock.
func (f *feed) trim(now time.Time) {
	oldestIsStale := func() bool { return now.Sub(f.recent[0].seenAt) > recentTime }
	for len(f.recent) > 1 && (len(f.recent) > recentMessages || f.size > recentBytes || oldestIsStale()) {
		f.size -= f.recent[0].size
		f.recent = slices.Delete(f.recent, 0, 1)
	}
	if f.size > quietBytes && oldestIsStale() {
		// Drop the events but keep the position, since readers still need to know where the log ends. A reader that
		// wants the events follows previous, which now points at this message in the stream.
		end := *f.recent[0]
		end.events, end.size, end.previous = nil, 0, end.sequence
		f.recent[0], f.size = &end, 0
	}
}

// checkAfter schedules the next check of the tail. The jitter spreads the checks of feeds that fell quiet together.
func (f *feed) checkAfter(quiet time.Duration) {
	share := time.Duration(f.feeds.Load()+1) * tailCheckShare
	f.quiet, f.checkAt = quiet, time.Now().Add(max(quiet, share/2+rand.N(share)))
}

// feedView is what a feed knows at one moment about one event.
type feedView struct {
	// holder is the recent message that holds the event, if any does.
	holder *message
	// latest is the newest message seen, or an empty one.
	latest  *message
	changed <-chan struct{}
	checkAt time.Time
}

func (f *feed) view(n uint64) feedView {
	f.mu.Lock()
	defer f.mu.Unlock()
	view := feedView{latest: &message{}, changed: f.changed, checkAt: f.checkAt}
	for _, m := range f.recent {
		view.latest = m
		if m.holds(n) {
			view.holder = m
		}
	}
	return view
}

// checkTail reads the tail if that is due, on behalf of all the feed's readers. It also trims the feed, which otherwise
// happens only when a message arrives.
func (f *feed) checkTail(ctx context.Context, log turnLog) error {
	f.mu.Lock()
	due := !time.Now().Before(f.checkAt)
	if due {
		f.checkAfter(min(2*f.quiet, maxTailCheck))
		f.trim(time.Now())
	}
	seen := len(f.recent) > 0
	f.mu.Unlock()
	if !due {
		return nil
	}
	tail, err := log.tail(ctx)
	if err != nil {
		return err
	}
	if seen && tail.sequence == 0 {
		return Expired(log.run.ID)
	}
	f.add(tail)
	return nil
}
