package main

import (
	"crypto/rand"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/agentmesh/agentmesh/client"
	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/natsx/natsconf"
)

const token, deploymentKey = "the-token-of-the-benchmarks", "the deployment key of the benchmarks"

// mesh is agentmesh's own programs, each in a process, and a tenant's client.
type mesh struct {
	*lab
	*client.Client
	server      natsServer
	js          jetstream.JetStream
	coordinator *process
	// control is the address of the last worker's provider.
	control string
}

// startMesh returns a mesh with a coordinator and a worker, which takes the flags.
func (l *lab) startMesh(sync durability, workerFlags ...string) (m *mesh, err error) {
	m = &mesh{lab: l}
	if m.server, m.js, err = l.startNATS(sync); err != nil {
		return nil, err
	}
	coordinator := m.program("coordinator", "--tenants", tenant, "--default-provider", idleName, "--preview-domain", "localhost")
	if m.coordinator, err = m.startRole("coordinator", coordinator); err != nil {
		return nil, err
	}
	if m.Client, err = client.New(client.Config{URL: m.server.url(tenant)}); err != nil {
		return nil, err
	}
	l.onClose(m.Close)
	return m, m.startWorker(workerFlags...)
}

func (m *mesh) program(name string, args ...string) *exec.Cmd {
	return m.command(filepath.Join(m.bin, name), args...)
}

func (m *mesh) startRole(name string, cmd *exec.Cmd) (*process, error) {
	admin := freeAddress()
	cmd.Args = append(cmd.Args,
		"--nats-url", m.server.url(natsconf.MeshUser), "--key", deploymentKey, "--admin-addr", admin)
	ready := func() bool { return fetch(m.ctx, http.MethodGet, "http://"+admin+"/readyz", nil, io.Discard) == nil }
	p, err := m.start(name, cmd, ready)
	if err == nil {
		p.admin = admin
	}
	return p, err
}

func (m *mesh) startWorker(flags ...string) error {
	m.control = freeAddress()
	_, err := m.startRole("worker", m.role("worker", append(flags, "--control", m.control)...))
	return err
}

func (m *mesh) startBridge() (_ *process, url string, _ error) { return m.startBridgeWith() }

func (m *mesh) startBridgeWith(flags ...string) (_ *process, url string, _ error) {
	address := freeAddress()
	bridge := m.program("bridge", "--http-port", portOf(address), "--tokens", tenant+":"+token, "--preview-domain", "localhost")
	bridge.Args = append(bridge.Args, flags...)
	p, err := m.startRole("bridge", bridge)
	return p, "http://" + address, err
}

// create sends a create of about 300 bytes, and requires a running environment that was created or replayed as
// expected.
func (m *mesh) create(key string, expected contract.Creation) (id string, _ error) {
	reply, err := m.Create(m.ctx, contract.CreateRequest{Input: contract.CreateInput{IdempotencyKey: key, Metadata: requestBody}})
	if err == nil && (reply.Creation != expected || reply.Environment.Status != contract.EnvironmentRunning) {
		err = fmt.Errorf("an environment is %s and %s", reply.Creation, reply.Environment.Status)
	}
	return reply.Environment.ID, err
}

func (m *mesh) createNew() (id string, _ error) { return m.create(rand.Text(), contract.Created) }

var requestBody = []byte(`{"note":"` + strings.Repeat("x", 240) + `"}`)

// startTurns starts n turns, each in a session of its own, with a prompt for the idle provider.
func (m *mesh) startTurns(n int, prompt string) (runIDs []string, _ error) {
	id, err := m.createNew()
	if err != nil {
		return nil, err
	}
	runIDs = make([]string, n)
	return runIDs, each(n, inFlight, func(i int) error {
		started, err := m.StartTurn(m.ctx, id, contract.TurnInput{Prompt: prompt})
		runIDs[i] = started.ControlRef.RunID
		return err
	})
}

// awaitTurn returns once a turn has a status, which it must not have passed.
func (m *mesh) awaitTurn(runID string, status contract.TurnStatus) error {
	return m.await("a turn is "+string(status), func() (bool, error) {
		turn, err := m.Turn(m.ctx, runID)
		if err == nil && turn.Status.Ended() && turn.Status != status {
			err = fmt.Errorf("a turn is %s: %s", turn.Status, turn.Result.Error)
		}
		return turn.Status == status, err
	})
}

// settle waits for the reconciler, so that work which the mesh does after its reply is counted too.
func (m *mesh) settle() error {
	return m.await("the reconciler has caught up", func() (bool, error) {
		consumer, err := m.js.Consumer(m.ctx, "KV_agentmesh_records", "reconciler")
		return err == nil && consumer.CachedInfo().NumPending == 0 && consumer.CachedInfo().NumAckPending == 0, err
	})
}

// pulse has every held turn print some more events.
func (m *mesh) pulse(count int) error {
	return fetch(m.ctx, http.MethodPost, fmt.Sprint("http://", m.control, "/?count=", count), nil, io.Discard)
}
