package main

import "github.com/agentmesh/agentmesh/contract"

// batch is how many events the floor writes at once, and the peers in their second measurement.
const batch = 16

func benchEvents(l *lab) error {
	const (
		always, second = "Store, sync always: ", "Store, sync each second: "
		ours, floor    = "agentmesh", "bare JetStream, 16 a write"
		redis, streams = "Redis Streams", "Durable Streams"
		batched        = ", 16 a write"
	)
	err := l.inTurn(
		meshAppends(always+ours, syncAlways), floorAppends(always+floor, syncAlways),
		durableStreamsAppends(always+streams, 1), durableStreamsAppends(always+streams+batched, batch),
		meshAppends(second+ours, syncSecond), floorAppends(second+floor, syncSecond),
		redisAppends(second+redis, 1), redisAppends(second+redis+batched, batch))
	l.compare("Events stored, against bare JetStream, sync always", always+ours, always+floor, atLeast, 0.7)
	l.compare("Events stored, against bare JetStream, sync each second", second+ours, second+floor, atLeast, 0.7)
	l.compare("Events stored, against Redis Streams", second+ours, second+redis, atLeast, 3)
	l.compare("Events stored, against Durable Streams", always+ours, always+streams, atLeast, 20)
	return err
}

// appends measures turns that each have one acknowledged write in flight.
func (l *lab) appends(name string, perWrite int, write func(turn int) error) error {
	return l.rate(name, "events", func() (int, error) {
		writes, err := closedLoop(inFlight, write)
		return writes * perWrite, err
	})
}

// meshAppends measures whole turns, from their admission to their terminal event.
func meshAppends(name string, sync durability) func(*lab) error {
	return func(l *lab) error {
		const perTurn = 10_000
		m, err := l.startMesh(sync)
		if err != nil {
			return err
		}
		return l.rate(name, "events", func() (int, error) {
			runIDs, err := m.startTurns(inFlight, printPrompt(perTurn))
			if err != nil {
				return 0, err
			}
			err = each(len(runIDs), 1, func(i int) error { return m.awaitTurn(runIDs[i], contract.TurnCompleted) })
			return inFlight * perTurn, err
		})
	}
}
