// Package natstest gives tests real NATS servers. [NewAccount] is the quick way: an account on one
// server that a package's tests share. [Start] runs servers of the test's own, configured as nats.conf is.
package natstest

import (
	"context"
	"fmt"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/rs/zerolog"

	"github.com/agentmesh/agentmesh/internal/natsx/embedded"
	"github.com/agentmesh/agentmesh/internal/natsx/natsconf"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

// The two tenants of every test server, and the password of every user.
const (
	Tenant      = "dev"
	OtherTenant = "other"
	Password    = "test-password"
)

// Cluster is one server, or several that replicate every stream.
type Cluster struct {
	servers []*embedded.Server
	configs []natsconf.Config
}

// OnEachTopology runs a test on one node. With the build tag integration it also runs
// it, in parallel, on three nodes with three replicas.
func OnEachTopology(t *testing.T, test func(t *testing.T, cluster *Cluster)) {
	for _, nodes := range topologies {
		t.Run(fmt.Sprintf("R%d", nodes), func(t *testing.T) {
			t.Parallel()
			test(t, Start(t, nodes))
		})
	}
}

// Start starts servers that stop when the test ends.
func Start(t testing.TB, nodes int, changes ...func(*natsconf.Config)) *Cluster {
	t.Helper()
	var routeAddresses, routes []string
	for range nodes {
		address := reserveAddress(t)
		routeAddresses, routes = append(routeAddresses, address), append(routes, "nats://"+address)
	}
	c := &Cluster{}
	for i, routeAddress := range routeAddresses {
		config := natsconf.Config{
			Listen: reserveAddress(t), StoreDir: t.TempDir(), StoreKey: "the key of a test's store", MeshPassword: Password,
			Tenants: []natsconf.Tenant{{Name: Tenant, Password: Password}, {Name: OtherTenant, Password: Password}},
		}
		if nodes > 1 {
			config.Cluster = &natsconf.Cluster{ServerName: fmt.Sprint("node", i), Listen: routeAddress, Routes: routes}
		}
		for _, change := range changes {
			change(&config)
		}
		server, err := embedded.Start(config, zerolog.Nop())
		testkit.Must(t, err)
		t.Cleanup(func() { c.servers[i].Close() })
		c.servers, c.configs = append(c.servers, server), append(c.configs, config)
	}
	testkit.Eventually(t, "the cluster has a leader that sees every node", func() bool {
		for _, server := range c.servers {
			if nodes == 1 || (server.JetStreamIsLeader() && len(server.JetStreamClusterPeers()) == nodes) {
				return true
			}
		}
		return false
	})
	return c
}

func reserveAddress(t testing.TB) string { return fmt.Sprint("127.0.0.1:", testkit.ReservePort(t)) }

// Replicas is the number of nodes.
func (c *Cluster) Replicas() int { return len(c.servers) }

// URL returns the addresses of the running nodes, with a user's credentials.
func (c *Cluster) URL(user string) string {
	var urls []string
	for _, server := range c.servers {
		if server.Running() {
			urls = append(urls, server.URL(user, Password))
		}
	}
	return strings.Join(urls, ",")
}

// Connect connects to any node until the test ends.
func (c *Cluster) Connect(t testing.TB, user string, options ...nats.Option) *nats.Conn {
	t.Helper()
	return connect(t, c.URL(user), options...)
}

// JetStream connects to the mesh's own account.
func (c *Cluster) JetStream(t testing.TB) jetstream.JetStream {
	t.Helper()
	js, err := jetstream.New(c.Connect(t, natsconf.MeshUser))
	testkit.Must(t, err)
	return js
}

// StopLeader stops the node that leads a stream.
func (c *Cluster) StopLeader(t testing.TB, stream string) {
	t.Helper()
	testkit.Eventually(t, stream+" has a leader", func() bool {
		for _, server := range c.servers {
			if server.Running() && server.JetStreamIsStreamLeader("MESH", stream) {
				server.Close()
				return true
			}
		}
		return false
	})
}

// LossyAcks is a JetStream that can store a message and then report a timeout.
type LossyAcks struct {
	jetstream.JetStream
	// Lose is how many of the next acknowledgements to lose.
	Lose atomic.Int32
}

// PublishMsg implements [jetstream.Publisher].
func (l *LossyAcks) PublishMsg(ctx context.Context, msg *nats.Msg, opts ...jetstream.PublishOpt) (*jetstream.PubAck, error) {
	ack, err := l.JetStream.PublishMsg(ctx, msg, opts...)
	if err == nil && l.Lose.Load() > 0 {
		l.Lose.Add(-1)
		return nil, nats.ErrTimeout
	}
	return ack, err
}

// StopNode stops a node, and returns a function that starts it again on its data.
func (c *Cluster) StopNode(t testing.TB, i int) (restart func()) {
	c.servers[i].Close()
	return func() {
		server, err := embedded.Start(c.configs[i], zerolog.Nop())
		testkit.Must(t, err)
		c.servers[i] = server
	}
}

// Crash restarts an idle node on its files as they are now, without the state that a clean stop would write.
func (c *Cluster) Crash(t testing.TB, i int) {
	t.Helper()
	files := t.TempDir()
	testkit.Must(t, os.CopyFS(files, os.DirFS(c.configs[i].StoreDir)))
	restart := c.StopNode(t, i)
	testkit.Must(t, os.RemoveAll(c.configs[i].StoreDir))
	testkit.Must(t, os.Rename(files, c.configs[i].StoreDir))
	restart()
}

// RememberedRequests counts the tenants' requests to which the first server would still pass a reply.
func (c *Cluster) RememberedRequests(t testing.TB) int {
	account, err := c.servers[0].LookupAccount("MESH")
	testkit.Must(t, err)
	return account.NumPendingAllResponses()
}
