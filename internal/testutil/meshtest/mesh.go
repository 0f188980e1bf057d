// Package meshtest runs whole meshes for tests, with real NATS servers and real
// sandboxes, and uses them as a tenant would.
package meshtest

import (
	"context"
	"net"
	"sync"
	"testing"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/rs/zerolog"

	"github.com/agentmesh/agentmesh/internal/app/program"
	"github.com/agentmesh/agentmesh/internal/bridge"
	"github.com/agentmesh/agentmesh/internal/coordinator"
	"github.com/agentmesh/agentmesh/internal/natsx/natsconf"
	"github.com/agentmesh/agentmesh/internal/preview"
	"github.com/agentmesh/agentmesh/internal/store"
	"github.com/agentmesh/agentmesh/internal/testutil/natstest"
	"github.com/agentmesh/agentmesh/internal/testutil/sandboxtest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/internal/worker"
	"github.com/agentmesh/agentmesh/providers"
	"github.com/agentmesh/agentmesh/providers/local"
)

// Key is the deployment key of every test mesh.
const Key = "a deployment key for tests, and only for tests"

// logShards is small, since each stream is a consensus group for three nodes to run.
const logShards = 2

// Token returns a tenant's bearer token.
func Token(tenant string) string { return "token-of-the-tenant-" + tenant }

// Mesh is a mesh whose roles run in this process, each on a connection of its
// own. Its settings apply to the roles that are started after they are changed.
type Mesh struct {
	// User is the first tenant, once StartBridge or StartAll has been called.
	User
	Cluster  *natstest.Cluster
	Dir      string
	Provider *Provider

	CoordinatorConfig coordinator.Config
	WorkerConfig      worker.Config
	BridgeConfig      bridge.Config
}

// New returns a mesh with no role running. Its sandboxes may reach the given addresses on this machine.
func New(t testing.TB, cluster *natstest.Cluster, reachable ...string) *Mesh {
	m := NewWithoutProvider(t, cluster)
	m.Dir = sandboxtest.Dir(t)
	m.Provider = &Provider{Provider: sandboxtest.Configured(t, local.Config{Dir: m.Dir, EgressAllowPrivate: reachable})}
	descriptor := m.Provider.Describe()
	m.CoordinatorConfig.Providers, m.CoordinatorConfig.DefaultProvider = []providers.Descriptor{descriptor}, descriptor.Name
	return m
}

// NewWithoutProvider is New for a test that brings its own provider. It leaves Dir and Provider unset.
func NewWithoutProvider(t testing.TB, cluster *natstest.Cluster) *Mesh {
	m := &Mesh{
		Cluster:           cluster,
		CoordinatorConfig: coordinator.DefaultConfig(),
		WorkerConfig:      worker.DefaultConfig(),
		BridgeConfig:      bridge.DefaultConfig(),
	}
	m.CoordinatorConfig.PreviewDomain, m.BridgeConfig.PreviewDomain = preview.Localhost(), preview.Localhost()
	m.CoordinatorConfig.Tenants = []string{natstest.Tenant, natstest.OtherTenant}
	for _, tenant := range m.CoordinatorConfig.Tenants {
		m.BridgeConfig.Tokens = append(m.BridgeConfig.Tokens, tenant+":"+Token(tenant))
	}
	m.User = m.As(t, natstest.Tenant)
	return m
}

// Start returns a mesh on one node, with one of each role.
func Start(t testing.TB) *Mesh { return New(t, natstest.Start(t, 1)).StartAll(t) }

// StartAll starts one of each role.
func (m *Mesh) StartAll(t testing.TB) *Mesh {
	listener := listen(t)
	m.CoordinatorConfig.PreviewDomain = m.CoordinatorConfig.PreviewDomain.OnBridge(listener.Addr().(*net.TCPAddr).Port)
	m.StartCoordinator(t)
	m.StartWorker(t, m.Provider)
	m.HTTPURL, _ = m.startBridgeOn(t, listener)
	m.Client = m.As(t, m.Tenant).Client // This client has the bridge's URL.
	return m
}

// As connects as a tenant.
func (m *Mesh) As(t testing.TB, tenant string) User {
	return NewUser(t, tenant, m.Cluster.URL(tenant), m.HTTPURL, Token(tenant))
}

// Sandboxes counts the sandboxes that exist, by the provider's own directory.
func (m *Mesh) Sandboxes(t testing.TB) int { return len(sandboxtest.Sandboxes(t, m.Dir)) }

// Store opens the mesh's store until the test ends.
func (m *Mesh) Store(t testing.TB) *store.Store {
	t.Helper()
	connection := program.Connection{URL: m.Cluster.URL(natsconf.MeshUser), Store: m.storeConfig()}
	db, disconnect, err := connection.Open(testkit.Context(t), "test")
	testkit.Must(t, err)
	t.Cleanup(disconnect)
	return db
}

func (m *Mesh) storeConfig() store.Config {
	return store.Config{Key: Key, Replicas: m.Cluster.Replicas(), LogShards: logShards}
}

// StoreOn is Store on a connection of the caller's.
func (m *Mesh) StoreOn(t testing.TB, js jetstream.JetStream) *store.Store {
	t.Helper()
	db, err := store.Open(testkit.Context(t), js, m.storeConfig())
	testkit.Must(t, err)
	t.Cleanup(db.Close)
	return db
}

// StartCoordinator starts a coordinator, which runs until stop is called or the test ends.
func (m *Mesh) StartCoordinator(t testing.TB) (stop func()) {
	return m.StartCoordinatorOn(t, m.Store(t))
}

// StartCoordinatorOn is StartCoordinator with a store of the caller's.
func (m *Mesh) StartCoordinatorOn(t testing.TB, db *store.Store) (stop func()) {
	config := m.CoordinatorConfig
	return start(t, db, func(ctx context.Context, db *store.Store, ready func()) error {
		return coordinator.Run(ctx, db, config, ready)
	})
}

// StartWorker starts a worker.
func (m *Mesh) StartWorker(t testing.TB, provider providers.Provider) (stop func()) {
	return m.StartWorkerOn(t, m.Store(t), provider)
}

// StartWorkerOn is StartWorker with a store of the caller's.
func (m *Mesh) StartWorkerOn(t testing.TB, db *store.Store, provider providers.Provider) (stop func()) {
	config := m.WorkerConfig
	return start(t, db, func(ctx context.Context, db *store.Store, ready func()) error {
		return worker.Run(ctx, db, provider, config, ready)
	})
}

// StartBridge starts a bridge.
func (m *Mesh) StartBridge(t testing.TB) (url string, stop func()) {
	return m.startBridgeOn(t, listen(t))
}

func listen(t testing.TB) net.Listener {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testkit.Must(t, err)
	return listener
}

func (m *Mesh) startBridgeOn(t testing.TB, listener net.Listener) (url string, stop func()) {
	config := m.BridgeConfig
	return "http://" + listener.Addr().String(), start(t, m.Store(t), func(ctx context.Context, db *store.Store, ready func()) error {
		return bridge.Run(ctx, db, listener, config, ready)
	})
}

func start(t testing.TB, db *store.Store, role program.Role) (stop func()) {
	t.Helper()
	log := zerolog.New(zerolog.NewTestWriter(t)).Level(zerolog.WarnLevel)
	ctx, cancel := context.WithCancel(log.WithContext(context.Background()))
	ready, ended := make(chan struct{}), make(chan error, 1)
	go func() { ended <- role(ctx, db, func() { close(ready) }) }()
	select {
	case <-ready:
	case err := <-ended:
		cancel()
		t.Fatalf("the role did not start: %v", err)
	}
	stop = sync.OnceFunc(func() {
		cancel()
		if err := <-ended; err != nil {
			t.Errorf("the role failed: %v", err)
		}
		// Once this returns, the server knows that the role's subscriptions are gone.
		_ = db.JetStream.Conn().Flush()
	})
	t.Cleanup(stop)
	return stop
}
