package main

import (
	"crypto/rand"
	"errors"
	"strings"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/store"
)

const (
	manyStopped = 100_000
	// idleWindow is long enough for each worker's sweep, and for the collection that Go forces every two minutes.
	idleWindow = 130 * time.Second
	// idleNoise is by how much two windows of the same mesh can differ, in ms/s.
	idleNoise = 2
)

func benchStopped(l *lab) error {
	const few, many = "Idle CPU with one stopped environment", "Idle CPU with 100,000 stopped environments"
	m, err := l.startLocalMesh(syncSecond)
	if err != nil {
		return err
	}
	id, err := m.createLocal(contract.Workspace{})
	if err != nil {
		return err
	}
	_, turnErr := m.turn(id, "echo hello > file")
	if _, err := m.Stop(l.ctx, id); err != nil || turnErr != nil {
		return errors.Join(turnErr, err)
	}
	if err := m.measureIdle(few); err != nil {
		return err
	}
	if err := m.copyStopped(id); err != nil {
		return err
	}
	if err := m.measureIdle(many); err != nil {
		return err
	}
	l.judge("Idle CPU that 100,000 stopped environments add", l.median(many)-l.median(few), atMost, idleNoise, " ms/s")
	return nil
}

// measureIdle notes the CPU time of NATS and of every role, once the markers of deleted keys have expired.
func (m *localMesh) measureIdle(name string) error {
	if err := errors.Join(m.settle(), m.sleep(70*time.Second)); err != nil {
		return err
	}
	spent := func() (byNATS, byRoles float64) {
		for _, p := range m.processes {
			rate := millis(cpuOf(p.cmd.Process.Pid)) / idleWindow.Seconds()
			if p.name == "nats" {
				byNATS += rate
			} else {
				byRoles += rate
			}
		}
		return byNATS, byRoles
	}
	natsBefore, rolesBefore := spent()
	finishProfiles := m.profile(name, idleWindow)
	defer finishProfiles()
	err := m.sleep(idleWindow)
	natsAfter, rolesAfter := spent()
	m.note(name+": NATS", "ms/s", natsAfter-natsBefore)
	m.note(name+": the roles", "ms/s", rolesAfter-rolesBefore)
	m.note(name, "ms/s", natsAfter-natsBefore+rolesAfter-rolesBefore)
	return err
}

// copyStopped writes copies of a stopped environment through the store. Each gets a record and a snapshot, and the reconciler
// then treats it like any other. The copies have no directories on the host.
func (m *localMesh) copyStopped(id string) error {
	db, err := store.Open(m.ctx, m.js, store.Config{Key: deploymentKey, Replicas: 1, LogShards: 1})
	if err != nil {
		return err
	}
	defer db.Close()
	original, err := db.Environments.Get(m.ctx, tenant, id)
	if err != nil {
		return err
	}
	const step = 2000
	for range manyStopped / step {
		err := each(step, inFlight, func(int) error {
			env := original.Value
			env.Key, env.Instance.SandboxID = rand.Text(), strings.ToLower(rand.Text())
			env.ID = model.NewEnvironmentID(tenant, env.Key)
			if err := db.Snapshots.Of(tenant, env.ID).Share(m.ctx, db.Snapshots.Of(tenant, id), env.Saved.SnapshotID, true); err != nil {
				return err
			}
			_, err := db.Environments.Claim(m.ctx, env.ID, func(record *model.Environment, _ bool) error {
				*record = env
				return nil
			})
			return errors.Join(err, db.Index.Add(m.ctx, store.EnvironmentEntry(env)), db.Live.Add(m.ctx, env))
		})
		if err := errors.Join(err, m.settle()); err != nil {
			return err
		}
	}

	// A stop has one later cost: the next sweep takes the environment off its host's list. That is not idle time.
	for deadline := time.Now().Add(20 * time.Minute); time.Now().Before(deadline); {
		listed := false
		for _, err = range db.Live.On(m.ctx, original.Value.Route()) {
			listed = true
			break
		}
		if !listed || err != nil {
			return err
		}
		if err := m.sleep(time.Second); err != nil {
			return err
		}
	}
	return errors.New("the sweep has not taken the stopped environments off their host's list")
}
