package main

import (
	"crypto/rand"
	"fmt"
	"strconv"

	"github.com/agentmesh/agentmesh/contract"
)

func benchCreates(l *lab) error {
	const (
		ours, floor, temporal = "Create: agentmesh", "Create: bare JetStream", "Create: Temporal"
		replays, floorReplays = "Replay: agentmesh", "Replay: bare JetStream"
	)
	err := l.inTurn(func(l *lab) error {
		m, err := l.startMesh(syncAlways)
		if err != nil {
			return err
		}
		if err := m.creates(ours, inFlight); err != nil {
			return err
		}
		return replaying(l, replays, func(key string, expected contract.Creation) error {
			_, err := m.create(key, expected)
			return err
		})
	}, func(l *lab) error {
		conn, err := l.startFloor()
		if err != nil {
			return err
		}
		send := func(key string, expected contract.Creation) error {
			prefix := floorCreate
			if expected == contract.Replayed {
				prefix = floorReplay
			}
			_, err := conn.Request(prefix+key, requestBody, waitTimeout)
			return err
		}
		err = l.rate(floor, "creates", func() (int, error) {
			return closedLoop(inFlight, func(int) error { return send(rand.Text(), contract.Created) })
		})
		if err != nil {
			return err
		}
		return replaying(l, floorReplays, send)
	}, temporalCreates(temporal))
	l.compare("Keyed create, against bare JetStream", ours, floor, atLeast, 0.5)
	l.compare("Keyed create, against Temporal", ours, temporal, atLeast, 15)
	l.compare("Replay of a key, against bare JetStream", replays, floorReplays, atLeast, 0.6)
	return err
}

// creates measures the rate of creates, with the reconciler's work on them.
func (m *mesh) creates(name string, atOnce int) error {
	return m.rate(name, "creates", func() (int, error) {
		n, err := closedLoop(atOnce, func(int) error {
			_, err := m.createNew()
			return err
		})
		if err != nil {
			return n, err
		}
		return n, m.settle()
	})
}

func replaying(l *lab, name string, send func(key string, expected contract.Creation) error) error {
	if err := each(inFlight, inFlight, func(i int) error { return send(strconv.Itoa(i), contract.Created) }); err != nil {
		return err
	}
	return l.rate(name, "replays", func() (int, error) {
		return closedLoop(inFlight, func(lane int) error { return send(strconv.Itoa(lane), contract.Replayed) })
	})
}

func benchWorkers(l *lab) error {
	// Each worker has so few slots that even four workers need only part of two cores.
	const slots = 16
	name := func(workers int) string { return fmt.Sprint("Create in 200 ms, workers: ", workers) }
	flags := []string{"--delay", "200ms", "--concurrency", strconv.Itoa(slots)}
	m, err := l.startMesh(syncAlways, flags...)
	measure := func() error {
		running := 1
		for _, workers := range []int{1, 2, 4} {
			for ; running < workers; running++ {
				if err := m.startWorker(flags...); err != nil {
					return err
				}
			}
			n := 15 * slots * workers
			err := l.rate(name(workers), "creates", func() (int, error) {
				return n, each(n, 2*slots*workers, func(int) error {
					_, err := m.createNew()
					return err
				})
			})
			if err != nil {
				return err
			}
		}
		return nil
	}
	if err == nil {
		err = measure()
	}
	// The targets are judged after a failure too, so that the report lists them as not measured.
	for _, workers := range []int{2, 4} {
		speedUp := l.median(name(workers)) / l.median(name(1))
		l.judge(fmt.Sprint(workers, " workers, against linear"), speedUp/float64(workers), atLeast, 0.9, "×")
	}
	return err
}
