//go:build e2e && linux

package chaos

import (
	"bytes"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/app/deploy"
	"github.com/agentmesh/agentmesh/internal/testutil/sandboxtest"
	"github.com/agentmesh/agentmesh/internal/testutil/standin"
	"github.com/agentmesh/agentmesh/internal/testutil/standin/vendors"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

const (
	tenant    = "chaos"
	lease     = 3 * time.Second
	logShards = 4
	// hostTimeout is longer than the faults of a single process, so that mostly the faults of machines lose hosts.
	hostTimeout = 8 * time.Second
)

// process is a program that can be killed and started again.
type process struct {
	name string
	args []string
	env  []string
	log  *os.File
	// links carry its connections to NATS or, for a node, those that the other nodes make to it.
	links []*link
	// faulty is held while a fault is on it.
	faulty sync.Mutex
	cmd    *exec.Cmd
}

func (p *process) start() {
	p.cmd = exec.Command(p.args[0], p.args[1:]...)
	p.cmd.Env, p.cmd.Stdout, p.cmd.Stderr = p.env, p.log, p.log
	if err := p.cmd.Start(); err != nil {
		panic(err)
	}
}

func (p *process) signal(signal syscall.Signal) { _ = p.cmd.Process.Signal(signal) }

// end reports whether the process was still running, as it should be.
func (p *process) end(signal syscall.Signal) bool {
	p.signal(signal)
	_ = p.cmd.Wait()
	status := p.cmd.ProcessState.Sys().(syscall.WaitStatus)
	return status.Signal() == signal || status.ExitStatus() == 0
}

// cluster is a deployment as "agentmesh init" writes it, with TLS and three replicas.
type cluster struct {
	t                                     *testing.T
	bin, logs                             string
	deployment                            *deploy.Deployment
	nodes, coordinators, workers, bridges []*process
	services                              map[string]standin.Service
	witness                               *witness
	// hosts are the data directories of the provider "host". Two workers share the first.
	hosts []string
	// loneWorker is the only worker of the second.
	loneWorker *process
	machines   []machine
	bridgeURLs []string
	account    deploy.Account
	token      string
}

func startCluster(t *testing.T, edits []edit) *cluster {
	c := &cluster{t: t, bin: build(t, edits), services: map[string]standin.Service{}, witness: newWitness(t)}
	var err error
	c.logs, err = os.MkdirTemp("", "agentmesh-chaos")
	testkit.Must(t, err)
	t.Cleanup(func() {
		if t.Failed() {
			t.Log("the programs' logs are in", c.logs)
		} else {
			os.RemoveAll(c.logs)
		}
	})
	var entries []string
	for _, name := range append([]string{"cli-bridge"}, vendors.Hosted...) {
		c.services[name] = vendors.Start(t, name, contract.ToMillis(2*lease))
		entries = append(entries, c.services[name].Settings)
	}
	config := filepath.Join(t.TempDir(), "providers.json")
	testkit.Must(t, os.WriteFile(config, []byte(`{"providers":[{"type":"host"},`+strings.Join(entries, ",")+"]}"), 0o600))
	c.hosts = []string{sandboxtest.Dir(t), sandboxtest.Dir(t)}

	c.startNodes()
	for i := range 2 {
		port := fmt.Sprint(testkit.ReservePort(t))
		coordinator := c.startRole("coordinator", i, "--create-wait", "20s", "--host-timeout", hostTimeout.String())
		c.coordinators = append(c.coordinators, coordinator)
		c.bridges = append(c.bridges, c.startRole("bridge", i, "--http-port", port, "--create-wait", "20s", "--heartbeat", "2s"))
		c.bridgeURLs = append(c.bridgeURLs, "http://127.0.0.1:"+port)
	}
	startWorker := func(flags ...string) *process {
		flags = append(flags, "--lease", lease.String(), "--sweep-interval", "5s", "--egress-allow-private", c.witness.addr)
		worker := c.startRole("adapter-worker", len(c.workers), flags...)
		c.workers = append(c.workers, worker)
		return worker
	}
	for range 2 {
		startWorker("--config", config, "--data", c.hosts[0])
	}
	c.loneWorker = startWorker("--config", config, "--data", c.hosts[1])
	for range 2 {
		dir := sandboxtest.Dir(t)
		c.machines = append(c.machines, machine{dir, startWorker("--provider", "local", "--data", dir)})
	}
	for _, p := range slices.Concat(c.coordinators, c.workers, c.bridges) {
		testkit.Eventually(t, p.name+" is ready", func() bool { return p.said("is ready") })
	}

	add := exec.Command(filepath.Join(c.bin, "agentmesh"), "tenant", "add", tenant, "--json", "--dir", c.deployment.Dir)
	add.Env, add.Stderr = []string{}, os.Stderr
	output, err := add.Output()
	testkit.Must(t, err)
	testkit.Must(t, jsonx.Unmarshal(output, &c.account))
	added, _ := jsonx.Parse(output)
	c.token = added.Get("token").Text
	t.Cleanup(http.DefaultClient.CloseIdleConnections)
	return c
}

func (p *process) said(text string) bool {
	log, _ := os.ReadFile(p.log.Name())
	return bytes.Contains(log, []byte(text))
}

func (c *cluster) startProcess(name string, links []*link, env []string, args ...string) *process {
	log, err := os.Create(filepath.Join(c.logs, name+".log"))
	testkit.Must(c.t, err)
	args[0] = filepath.Join(c.bin, args[0])
	p := &process{name: name, args: args, env: append(env, "PATH="+os.Getenv("PATH"), "HOME="+c.logs), log: log, links: links}
	p.start()
	c.t.Cleanup(func() {
		c.end(p, syscall.SIGKILL)
		log.Close()
	})
	return p
}

func (c *cluster) end(p *process, signal syscall.Signal) {
	if !p.end(signal) {
		c.t.Errorf("%s had ended by itself: %v", p.name, p.cmd.ProcessState)
	}
}

func (c *cluster) startNodes() {
	var nodes []deploy.Node
	var routes []*link
	for range 3 {
		node := deploy.Node{Host: "127.0.0.1", Port: testkit.ReservePort(c.t), RoutePort: testkit.ReservePort(c.t)}
		route := newLink(c.t, fmt.Sprint("127.0.0.1:", node.RoutePort))
		node.RouteVia = route.addr
		nodes, routes = append(nodes, node), append(routes, route)
	}
	var err error
	c.deployment, err = deploy.Init(c.t.TempDir(), nodes, "")
	testkit.Must(c.t, err)
	for i, route := range routes {
		node := c.startProcess(fmt.Sprint("node-", i), []*link{route}, nil, "nats-server", "-c", c.deployment.NodeFile(i))
		c.nodes = append(c.nodes, node)
	}
}

func (c *cluster) startRole(program string, i int, flags ...string) *process {
	var links []*link
	var urls []string
	for _, node := range c.deployment.Nodes {
		links = append(links, newLink(c.t, fmt.Sprint("127.0.0.1:", node.Port)))
		urls = append(urls, "tls://"+links[len(links)-1].addr)
	}
	direct := c.deployment.Connection()
	env := []string{
		"AGENTMESH_NATS_URL=" + strings.Join(urls, ","), "AGENTMESH_NATS_CREDS=" + direct.Creds, "AGENTMESH_NATS_CA=" + direct.CA,
		"AGENTMESH_KEY_FILE=" + direct.KeyFile, "AGENTMESH_REPLICAS=3",
		fmt.Sprint("AGENTMESH_LOG_SHARDS=", logShards), "AGENTMESH_DRAIN_TIMEOUT=2s",
	}
	return c.startProcess(fmt.Sprint(program, "-", i), links, env, append([]string{program}, flags...)...)
}
