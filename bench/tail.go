package main

import (
	"io"
	"net/http"
	"time"

	"github.com/agentmesh/agentmesh/contract"
)

// longTurn is the number of events in the turn that is resumed.
const longTurn = 10_000

func benchTail(l *lab) error {
	const (
		live, resume  = "Event to a viewer: ", "Resume of 10,000 events: "
		ours, streams = "agentmesh", "Durable Streams"
	)
	err := l.inTurn(func(l *lab) error {
		m, err := l.startMesh(syncAlways)
		if err != nil {
			return err
		}
		_, url, err := m.startBridge()
		if err != nil {
			return err
		}
		long, err := m.startTurns(1, printPrompt(longTurn))
		if err != nil {
			return err
		}
		held, err := m.startTurns(1, holdPrompt)
		if err != nil {
			return err
		}
		if err := m.awaitTurn(long[0], contract.TurnCompleted); err != nil {
			return err
		}
		if err := l.catchUp(resume+ours, order{Protocol: meshEvents, URL: url, Topics: long}); err != nil {
			return err
		}
		return l.liveTail(live+ours, order{Protocol: meshSocket, URL: url, Topics: held}, func(int) error { return m.pulse(1) })
	}, func(l *lab) error {
		urls, err := l.startDurableStreams(2)
		if err != nil {
			return err
		}
		// This gives about as few writes as the mesh makes of the same events, by coalescing them.
		const perWrite = 500
		for n := 1; n <= longTurn; n += perWrite {
			if err := fetch(l.ctx, http.MethodPost, urls[0], eventArray(n, perWrite), io.Discard); err != nil {
				return err
			}
		}
		if err := l.catchUp(resume+streams, order{Protocol: plainHTTP, Topics: []string{urls[0] + "?offset=-1"}}); err != nil {
			return err
		}
		following := order{Protocol: plainHTTP, Topics: []string{urls[1] + "?offset=-1&live=sse"}}
		return l.liveTail(live+streams, following, func(n int) error {
			return fetch(l.ctx, http.MethodPost, urls[1], eventArray(n, 1), io.Discard)
		})
	})
	l.compare("Time to a viewer, against Durable Streams", live+ours, live+streams, atMost, 0.5)
	l.compare("Resume, against Durable Streams", resume+ours, resume+streams, atLeast, 1)
	return err
}

func (l *lab) catchUp(name string, o order) error {
	a, err := l.startAudience()
	if err != nil {
		return err
	}
	const perRound = 10
	o.Viewers, o.Events, o.Anew = 1, longTurn, true
	return l.rate(name, "events", func() (int, error) {
		return perRound * longTurn, each(perRound, 1, func(int) error {
			_, err := a.follow(o)
			return err
		})
	})
}

// liveTail measures the time from the making of an event to its viewer, with a pause after each.
func (l *lab) liveTail(name string, o order, write func(n int) error) error {
	const perRound, quiet = 100, 20 * time.Millisecond
	a, err := l.startAudience()
	if err != nil {
		return err
	}
	o.Viewers = 1
	if _, err := a.follow(o); err != nil {
		return err
	}
	var all []float64
	err = l.measure(name, "ms", func() (float64, int, error) {
		for range perRound {
			o.Events++
			if err := write(o.Events); err != nil {
				return 0, 0, err
			}
			if err := l.sleep(quiet); err != nil {
				return 0, 0, err
			}
		}
		delays, err := a.follow(o)
		if err != nil {
			return 0, 0, err
		}
		all = append(all, delays...)
		return quantile(delays, 0.5), perRound, nil
	})
	if err == nil {
		l.note(name+", p99", "ms", quantile(all[perRound:], 0.99))
	}
	return err
}
