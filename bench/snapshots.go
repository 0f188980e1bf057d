package main

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/snapshot"
	"github.com/agentmesh/agentmesh/internal/snapshot/blob"
	"github.com/agentmesh/agentmesh/internal/testutil/sampletree"
	"github.com/agentmesh/agentmesh/providers"
	"github.com/agentmesh/agentmesh/providers/local"
)

// The names of the measurements that are compared.
const (
	firstSnapshot, firstBackup          = "First snapshot: agentmesh", "First snapshot: restic backup"
	smallSnapshot, smallBackup, gitScan = "After one change: agentmesh", "After one change: restic backup", "After one change: git status"
	wakeElsewhere, resticRestore        = "Wake on another host: agentmesh", "Wake on another host: restic restore"
	wakeInPlace, plainCreate            = "Wake on the same host", "Create"
	firstBytes, secondBytes             = "Stored by a first snapshot", "Stored by a second environment"
	smallBytes                          = "Stored beyond one change, at most"
	memoryForFirst, memoryForWake       = "Peak memory of the worker, first snapshots", "Peak memory of the worker, wakes on another host"
)

// treeFolder is the only folder at the top of the sample tree.
const treeFolder = "packages"

func benchSnapshots(l *lab) error {
	tree := filepath.Join(l.dir, "tree")
	if err := sampletree.Write(tree, sampletree.Files, sampletree.Bytes); err != nil {
		return err
	}
	err := l.inTurn(
		func(l *lab) error { return l.measureRestic(tree) },
		func(l *lab) error { return l.measureGit(tree) },
		func(l *lab) error { return l.measureSnapshots(tree) },
	)
	l.compare("Snapshot after one change, against git status", smallSnapshot, gitScan, atMost, 3)
	l.compare("Snapshot after one change, against restic", smallSnapshot, smallBackup, atMost, 0.25)
	l.judge("Stored beyond one change", l.median(smallBytes), atMost, 64, " KiB")
	l.compare("First snapshot, against restic", firstSnapshot, firstBackup, atMost, 1)
	l.compare("Wake on another host, against restic", wakeElsewhere, resticRestore, atMost, 1)
	l.judge("Memory of the worker for those", max(l.median(memoryForFirst), l.median(memoryForWake)), atMost, 256, " MB")
	l.compare("Wake on the same host, against a create", wakeInPlace, plainCreate, atMost, 2)
	l.judge("Stored by a second environment from a template", 100*l.median(secondBytes)/l.median(firstBytes), atMost, 1, "%")
	return err
}

// timed measures an operation, after a preparation that is not timed and whose writes have reached the disk.
func (l *lab) timed(name string, prepare, operation func() error) error {
	return l.measure(name, "ms", func() (float64, int, error) {
		if err := prepare(); err != nil {
			return 0, 0, err
		}
		syscall.Sync()
		began := time.Now()
		err := operation()
		return millis(time.Since(began)), 0, err
	})
}

// changes counts the changes to the tree, each of which is to another file.
var changes int

const change = "// One more line.\n"

func nextFileToChange() string {
	changes++
	return sampletree.Path(changes * 7919 % sampletree.Files)
}

// localMesh is a mesh with a worker for local sandboxes.
type localMesh struct {
	*mesh
	worker *process
	flags  []string
}

func (l *lab) startLocalMesh(sync durability, workerFlags ...string) (*localMesh, error) {
	m, err := l.startMesh(sync)
	if err != nil {
		return nil, err
	}
	lm := &localMesh{mesh: m, flags: workerFlags}
	return lm, lm.restartWorker()
}

// restartWorker gives the host a worker that has nothing in memory.
func (m *localMesh) restartWorker() (err error) {
	if m.worker != nil {
		_ = m.worker.cmd.Process.Signal(syscall.SIGTERM) // If it has ended, the next line returns at once.
		<-m.worker.ended
	}
	worker := m.program("adapter-worker", "--provider", local.Name, "--data", filepath.Join(m.dir, "host"))
	worker.Args = append(worker.Args, m.flags...)
	m.worker, err = m.startRole("adapter-worker", worker)
	return err
}

// createLocal returns a running environment.
func (m *localMesh) createLocal(workspace contract.Workspace) (id string, _ error) {
	input := contract.CreateInput{IdempotencyKey: rand.Text(), Backend: providers.ShellBackend, Workspace: workspace}
	reply, err := m.Create(m.ctx, contract.CreateRequest{Provider: local.Name, Input: input})
	return reply.Environment.ID, err
}

// onlyWorkspace returns where the host keeps the workspace of its only sandbox.
func (m *localMesh) onlyWorkspace() (string, error) {
	found, _ := filepath.Glob(filepath.Join(m.dir, "host", "sandboxes", "*", providers.WorkspaceFolder)) // The pattern is valid.
	if len(found) != 1 {
		return "", fmt.Errorf("the host has %d workspaces", len(found))
	}
	return found[0], nil
}

// turn runs a script, and returns its output once the result has come with a snapshot.
func (m *localMesh) turn(id, script string) (string, error) {
	started, err := m.StartTurn(m.ctx, id, contract.TurnInput{Prompt: script})
	if err != nil {
		return "", err
	}
	var result contract.Result
	for event, err := range m.Events(m.ctx, started.ControlRef.RunID, "") {
		if err == nil && event.Type == contract.EventResult {
			err = json.Unmarshal(event.Data, &result)
		}
		if err != nil {
			return "", err
		}
	}
	if !result.Success || result.SnapshotID == "" {
		return "", fmt.Errorf("a turn ended without success or without a snapshot: %+v", result)
	}
	return strings.TrimSpace(result.Text), nil
}

// storedBytes returns the size of all packs, and of the lists of snapshots.
func (m *localMesh) storedBytes() (total float64, _ error) {
	for _, name := range []string{blob.StreamName, "KV_" + snapshot.BucketName} {
		stream, err := m.js.Stream(m.ctx, name)
		if err != nil {
			return 0, err
		}
		total += float64(stream.CachedInfo().State.Bytes)
	}
	return total, nil
}

// storedBy returns how much an operation adds to the store.
func (m *localMesh) storedBy(operation func() error) (float64, error) {
	before, err := m.storedBytes()
	if err != nil {
		return 0, err
	}
	if err := operation(); err != nil {
		return 0, err
	}
	after, err := m.storedBytes()
	return after - before, err
}

// project is the environment that has the sample tree.
type project struct {
	*localMesh
	id string
	// tree is the folder that has the tree at present.
	tree string
}

func (l *lab) measureSnapshots(tree string) error {
	m, err := l.startLocalMesh(syncAlways)
	if err != nil {
		return err
	}
	p := &project{localMesh: m, tree: tree}
	defer m.destroyAll()
	for _, step := range []func() error{p.measureFirst, p.measureChange, p.measureWakeElsewhere, p.measureWakeInPlace, p.measureTemplate} {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

// destroyAll ends the sandboxes, which would outlive their worker.
func (m *localMesh) destroyAll() {
	for env, err := range m.Environments(m.ctx, contract.ListEnvironmentsRequest{}) {
		if err == nil {
			_, _ = m.Destroy(m.ctx, env.ID) // The measurements are over.
		}
	}
}

// measureFirst times a whole turn that does nothing, in an environment that has just been given the tree.
func (p *project) measureFirst() error {
	err := p.timed(firstSnapshot, p.moveToNewEnvironment, func() error {
		_, err := p.turn(p.id, "true")
		return err
	})
	if err != nil {
		return err
	}
	p.note(memoryForFirst, "MB", p.worker.peakResident()/1e6)
	stored, err := p.storedBytes()
	p.note(firstBytes, "MB", stored/1e6)
	return err
}

func (p *project) moveToNewEnvironment() (err error) {
	aside := filepath.Join(p.dir, treeFolder)
	if err := os.Rename(filepath.Join(p.tree, treeFolder), aside); err != nil {
		return err
	}
	if p.id != "" {
		if _, err := p.Destroy(p.ctx, p.id); err != nil {
			return err
		}
	}
	err = p.await("the snapshots of the last round are gone", func() (bool, error) {
		stored, err := p.storedBytes()
		return stored < 1e6, err
	})
	if err != nil {
		return err
	}
	if p.id, err = p.createLocal(contract.Workspace{}); err != nil {
		return err
	}
	if _, err := p.turn(p.id, "true"); err != nil { // No snapshot is owed after this, so none begins before the timed turn.
		return err
	}
	if p.tree, err = p.onlyWorkspace(); err != nil {
		return err
	}
	if err := giveToOwnerOf(p.tree, aside); err != nil {
		return err
	}
	return os.Rename(aside, filepath.Join(p.tree, treeFolder))
}

func giveToOwnerOf(workspace, tree string) error {
	var stat syscall.Stat_t
	if err := syscall.Stat(workspace, &stat); err != nil {
		return err
	}
	return filepath.WalkDir(tree, func(path string, _ fs.DirEntry, err error) error {
		return errors.Join(err, os.Lchown(path, int(stat.Uid), int(stat.Gid)))
	})
}

// measureChange times from the end of a turn's script until a reader has the result.
func (p *project) measureChange() error {
	var most float64
	turn := func() (afterScript time.Duration, _ error) {
		stored, err := p.storedBy(func() error {
			printed, err := p.turn(p.id, fmt.Sprintf("printf %q >> %s && date +%%s%%N", change, nextFileToChange()))
			if err != nil {
				return err
			}
			ended, err := strconv.ParseInt(printed, 10, 64)
			afterScript = time.Since(time.Unix(0, ended))
			return err
		})
		most = max(most, stored-float64(len(change)))
		return afterScript, err
	}
	err := p.measure(smallSnapshot, "ms", func() (float64, int, error) {
		times := make([]float64, changesPerRound)
		for i := range times {
			took, err := turn()
			if err != nil {
				return 0, 0, err
			}
			times[i] = millis(took)
		}
		return quantile(times, 0.5), 0, nil
	})
	if err == nil {
		p.note(smallBytes, "KiB", most/1024)
	}
	return err
}

// changesPerRound keeps all rounds within the snapshots that are kept, so that nothing is collected meanwhile.
const changesPerRound = 9

func (p *project) stop() error {
	_, err := p.Stop(p.ctx, p.id)
	return errors.Join(err, p.settle())
}

func (p *project) wake() error {
	env, err := p.Wake(p.ctx, p.id)
	if err == nil && env.Status != contract.EnvironmentRunning {
		err = fmt.Errorf("an environment is %s after a wake", env.Status)
	}
	return err
}

// measureWakeElsewhere takes the sandbox and the worker's memory away before each wake, which leaves it only what another host has.
func (p *project) measureWakeElsewhere() error {
	var peak float64
	err := p.timed(wakeElsewhere, func() error {
		workspace, err := p.onlyWorkspace()
		if err := errors.Join(err, p.stop()); err != nil {
			return err
		}
		// Deleting comes last of all, because some file systems are slow to make files where others have just been deleted.
		return errors.Join(os.Rename(filepath.Dir(workspace), filepath.Join(p.dir, rand.Text())), p.restartWorker())
	}, func() error {
		err := p.wake()
		peak = max(peak, p.worker.peakResident())
		return err
	})
	if err != nil {
		return err
	}
	p.note(memoryForWake, "MB", peak/1e6)
	return p.requireTree(p.id)
}

func (p *project) requireTree(id string) error {
	count, err := p.turn(id, "find "+treeFolder+" -type f | wc -l")
	if err == nil && count != strconv.Itoa(sampletree.Files) {
		err = fmt.Errorf("an environment has %s files", count)
	}
	return err
}

func (p *project) measureWakeInPlace() error {
	if err := p.timed(wakeInPlace, p.stop, p.wake); err != nil {
		return err
	}
	return p.timed(plainCreate, p.settle, func() error {
		_, err := p.createLocal(contract.Workspace{})
		return err
	})
}

func (p *project) measureTemplate() error {
	stored, err := p.storedBy(func() error {
		made, err := p.Checkpoint(p.ctx, contract.CheckpointRequest{EnvironmentID: p.id, IdempotencyKey: rand.Text()})
		if err != nil || made.Checkpoint == nil {
			return errors.Join(err, fmt.Errorf("a checkpoint is %s", made.Status))
		}
		id, err := p.createLocal(contract.Workspace{Checkpoint: made.Checkpoint})
		if err != nil {
			return err
		}
		return p.requireTree(id)
	})
	if err == nil {
		p.note(secondBytes, "MB", stored/1e6)
	}
	return err
}
