package main

import (
	"errors"
	"strconv"
	"time"

	"github.com/agentmesh/agentmesh/contract"
)

const (
	audienceSize = 10_000
	// burst is how many events each turn gets at once.
	burst = 20
)

// hub is a system whose turns are ready to be watched.
type hub struct {
	protocol    protocol
	topics      []string
	startServer func() (_ *process, url string, _ error)
	// pulse adds events to every turn.
	pulse func(count int) error
}

func meshHub(l *lab, turns int) (h hub, _ error) {
	m, err := l.startMesh(syncSecond, "--slots", strconv.Itoa(turns))
	if err != nil {
		return h, err
	}
	h = hub{protocol: meshSocket, startServer: m.startBridge, pulse: m.pulse}
	if h.topics, err = m.startTurns(turns, holdPrompt); err != nil {
		return h, err
	}
	if err := each(turns, inFlight, func(i int) error { return m.awaitTurn(h.topics[i], contract.TurnRunning) }); err != nil {
		return h, err
	}
	return h, m.settle()
}

func benchViewers(l *lab) (err error) {
	for _, c := range []struct{ turns, bursts int }{{100, 5}, {audienceSize, 1}} {
		on := " on " + figure(float64(c.turns)) + " turns"
		names := func(system string) fanOutNames {
			suffix := on + ": " + system
			return fanOutNames{"Deliveries" + suffix, "Memory a viewer" + suffix, "All resumed" + suffix}
		}
		ours, theirs := names("agentmesh"), names("Centrifuge")
		err = errors.Join(err, l.inTurn(fanOut(ours, meshHub, c.turns, c.bursts), fanOut(theirs, centrifugeHub, c.turns, c.bursts)))
		l.compare("Deliveries"+on+", against Centrifuge", ours.rate, theirs.rate, atLeast, 1)
		l.judge("Bridge memory a viewer"+on, l.median(ours.memory), atMost, 64, " KiB")
		l.compare("Time to resume all"+on+", against Centrifuge", ours.restart, theirs.restart, atMost, 2)
	}
	return err
}

type fanOutNames struct{ rate, memory, restart string }

// fanOut measures bursts of events to all viewers, and then restarts of the server that holds them.
func fanOut(names fanOutNames, open func(*lab, int) (hub, error), turns, bursts int) func(*lab) error {
	return func(l *lab) error {
		h, err := open(l, turns)
		if err != nil {
			return err
		}
		server, url, err := h.startServer()
		if err != nil {
			return err
		}
		a, err := l.startAudience()
		if err != nil {
			return err
		}
		empty, o := server.resident(), order{Protocol: h.protocol, URL: url, Topics: h.topics, Viewers: audienceSize}
		if _, err := a.follow(o); err != nil {
			return err
		}
		err = l.rate(names.rate, "events", func() (int, error) {
			return bursts * burst * audienceSize, each(bursts, 1, func(int) error {
				if err := h.pulse(burst); err != nil {
					return err
				}
				o.Events += burst
				_, err := a.follow(o)
				return err
			})
		})
		if err != nil {
			return err
		}
		l.note(names.memory, "KiB", (server.resident()-empty)/audienceSize/1024)

		return l.measure(names.restart, "s", func() (_ float64, _ int, err error) {
			const missed = 5
			server.kill()
			if err := h.pulse(missed); err != nil {
				return 0, 0, err
			}
			server, o.URL, err = h.startServer()
			if err != nil {
				return 0, 0, err
			}
			// The pause lets the missed events be stored, so that only the resuming is timed.
			if err := l.sleep(3 * time.Second); err != nil {
				return 0, 0, err
			}
			began := time.Now()
			o.Events += missed
			_, err = a.follow(o)
			return time.Since(began).Seconds(), 0, err
		})
	}
}
