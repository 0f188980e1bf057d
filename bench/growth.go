package main

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/agentmesh/agentmesh/contract"
)

// stored is an environment that has had one turn.
type stored struct{ environmentID, runID string }

const storedEvents = 20

func benchGrowth(l *lab) error {
	const few, many = 10_000, 100_000
	name := func(what string, size int) string { return what + " among " + figure(float64(size)) }
	m, err := l.startMesh(syncSecond)
	if err != nil {
		return err
	}
	var all []stored
	for _, size := range []int{few, many} {
		all, err = m.fill(all, size)
		if err != nil {
			return err
		}
		if err := m.measureAmong(all, func(what string) string { return name(what, size) }); err != nil {
			return err
		}
	}
	for _, what := range []string{"Create", "Get", "A page of list", "Resume", "Idle CPU"} {
		l.compare(name(what, many)+", against "+figure(few), name(what, many), name(what, few), atMost, 1.5)
	}
	return nil
}

// fill adds environments, each with a turn that has ended, up to a size.
func (m *mesh) fill(all []stored, size int) ([]stored, error) {
	const step = 1000
	for len(all) < size {
		added := make([]stored, step)
		err := each(step, inFlight, func(i int) (err error) {
			if added[i].environmentID, err = m.createNew(); err != nil {
				return err
			}
			started, err := m.StartTurn(m.ctx, added[i].environmentID, contract.TurnInput{Prompt: printPrompt(storedEvents)})
			added[i].runID = started.ControlRef.RunID
			return err
		})
		if err != nil {
			return nil, err
		}
		if err := m.awaitTurn(added[step-1].runID, contract.TurnCompleted); err != nil {
			return nil, err
		}
		if err := m.settle(); err != nil {
			return nil, err
		}
		all = append(all, added...)
	}
	return all, nil
}

// measureAmong times operations on records that are drawn from the whole store.
func (m *mesh) measureAmong(all []stored, name func(what string) string) error {
	const perRound = 200
	some := func() stored { return all[rand.IntN(len(all))] }
	idleErr := m.measure(name("Idle CPU"), "ms/s", func() (float64, int, error) {
		const window = 3 * time.Second
		spent := func() time.Duration { return cpuOf(m.coordinator.cmd.Process.Pid) + cpuOf(m.server.cmd.Process.Pid) }
		before := spent()
		err := m.sleep(window)
		return millis(spent()-before) / window.Seconds(), 0, err
	})
	if idleErr != nil {
		return idleErr
	}
	if err := m.latency(name("Get"), perRound, func() error {
		_, err := m.Environment(m.ctx, some().environmentID)
		return err
	}); err != nil {
		return err
	}
	if err := m.latency(name("A page of list"), perRound/10, func() error {
		// A cursor is a position in the index, where each environment and each turn has one.
		for _, err := range m.Environments(m.ctx, contract.ListEnvironmentsRequest{Cursor: strconv.Itoa(rand.IntN(len(all)))}) {
			return err
		}
		return errors.New("the page is empty")
	}); err != nil {
		return err
	}
	if err := m.latency(name("Resume"), perRound, func() error { return m.resume(some().runID) }); err != nil {
		return err
	}
	return m.latency(name("Create"), perRound/2, func() error {
		_, err := m.createNew()
		return err
	})
}

// resume reads a turn from its middle.
func (m *mesh) resume(runID string) error {
	const tagLength = 12
	read := 0
	for _, err := range m.Events(m.ctx, runID, contract.EventID(runID[len(runID)-tagLength:], storedEvents/2+1)) {
		if err != nil {
			return err
		}
		read++
	}
	if read != storedEvents/2+1 {
		return fmt.Errorf("a resume gave %d events", read)
	}
	return nil
}
