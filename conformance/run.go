package conformance

import (
	"context"
	"crypto/rand"
	"net"
	"net/http"
	"net/netip"
	"time"

	"github.com/rs/zerolog"

	"github.com/agentmesh/agentmesh/client"
	"github.com/agentmesh/agentmesh/internal/app/program"
	"github.com/agentmesh/agentmesh/internal/bridge"
	"github.com/agentmesh/agentmesh/internal/coordinator"
	"github.com/agentmesh/agentmesh/internal/natsx/embedded"
	"github.com/agentmesh/agentmesh/internal/natsx/natsconf"
	"github.com/agentmesh/agentmesh/internal/preview"
	"github.com/agentmesh/agentmesh/internal/store"
	"github.com/agentmesh/agentmesh/internal/util/publicnet"
	"github.com/agentmesh/agentmesh/internal/util/wait"
	"github.com/agentmesh/agentmesh/internal/worker"
	"github.com/agentmesh/agentmesh/providers"
)

// T is the part of *testing.T that [Run] uses.
type T interface {
	Helper()
	Context() context.Context
	TempDir() string
	Logf(format string, args ...any)
	Errorf(format string, args ...any)
}

// Run starts a mesh on loopback, runs the suite on a provider, and fails the
// test for each check that fails and for anything that is left behind.
//
// open is called for each restart of the worker. It should return a new adapter
// each time, which shows that nothing depends on one adapter's memory.
func Run(t T, open func() providers.Provider, options Options) Report {
	t.Helper()
	report, err := run(t, open, options)
	if err != nil {
		t.Errorf("the suite could not begin: %v", err)
	}
	for _, left := range report.LeftBehind {
		t.Errorf("left behind: %s", left)
	}
	return report
}

const tenant = "conformance"

func run(t T, open func() providers.Provider, options Options) (Report, error) {
	password := rand.Text()
	server, err := embedded.Start(natsconf.Config{
		Listen: "127.0.0.1:-1", StoreDir: t.TempDir(), MeshPassword: password,
		Tenants: []natsconf.Tenant{{Name: tenant, Password: password}},
	}, zerolog.Nop())
	if err != nil {
		return Report{}, err
	}
	defer server.Close()
	roles := &roles{open: open, log: zerolog.New(logWriter{t}).Level(zerolog.WarnLevel), connection: program.Connection{
		URL:   server.URL(natsconf.MeshUser, password),
		Store: store.Config{Key: rand.Text() + rand.Text(), Replicas: 1, LogShards: 1},
	}}
	defer roles.stop()
	if options.Asking.Command != "" {
		roles.agents = []string{options.Asking.Backend + "=" + options.Asking.Command}
	}
	// The bridge has roles of its own, so that it stays up while the coordinator and the worker restart.
	bridgeRole := roles.sibling()
	defer bridgeRole.stop()
	bridgeURL, err := bridgeRole.startBridge(t.Context(), password)
	if err != nil {
		return Report{}, err
	}
	roles.previews = bridgeRole.previews
	web := &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	connect := func() (Mesh, func(), error) {
		mesh, err := client.New(client.Config{
			URL: server.URL(tenant, password), BridgeURL: bridgeURL, Token: password, HTTPClient: web,
		})
		return mesh, func() { mesh.Close() }, err
	}
	if err := roles.restart(t.Context(), false); err != nil {
		return Report{}, err
	}
	mesh, closeMesh, err := connect()
	if err != nil {
		return Report{}, err
	}
	defer closeMesh()

	adapter := open()
	target := Target{
		Options: options, Provider: adapter.Describe().Name, Mesh: mesh, Connect: connect,
		Restart: roles.restart, Adapter: adapter, Installation: roles.installation, Hurry: roles.shortenInteractions,
	}
	return Check(t.Context(), target, func(outcome Outcome) {
		if outcome.Verdict == Failed {
			t.Errorf("%s: %s", outcome.Check, outcome.Reason)
		} else {
			t.Logf("%s: %s %s", outcome.Check, outcome.Verdict, outcome.Reason)
		}
	})
}

type logWriter struct{ t T }

func (w logWriter) Write(line []byte) (int, error) {
	w.t.Logf("%s", line)
	return len(line), nil
}

// roles are a coordinator and a worker, which share nothing with their predecessors but JetStream.
type roles struct {
	connection program.Connection
	open       func() providers.Provider
	log        zerolog.Logger
	agents     []string
	stops      []func()
	// installation is known once a role has started.
	installation string
	// previews is known once the bridge has started.
	previews preview.Domain
}

func (r *roles) stop() {
	for _, stop := range r.stops {
		stop()
	}
	r.stops = nil
}

// sibling returns an empty set of roles on the same mesh, which is stopped separately.
func (r *roles) sibling() *roles { return &roles{connection: r.connection, log: r.log} }

func (r *roles) startBridge(ctx context.Context, token string) (url string, _ error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	r.stops = append(r.stops, func() { listener.Close() })
	config := bridge.DefaultConfig()
	r.previews = preview.Localhost().OnBridge(listener.Addr().(*net.TCPAddr).Port)
	config.Tokens, config.PreviewDomain = []string{tenant + ":" + token}, r.previews
	return "http://" + listener.Addr().String(), r.start(ctx, func(ctx context.Context, db *store.Store, ready func()) error {
		return bridge.Run(ctx, db, listener, config, ready)
	})
}

func (r *roles) restart(ctx context.Context, createsFail bool) error {
	config := worker.DefaultConfig()
	if createsFail {
		config.ReadyTimeout = time.Nanosecond
	}
	return r.restartWith(ctx, config)
}

func (r *roles) shortenInteractions(ctx context.Context) (restore func(context.Context) error, _ error) {
	config := worker.DefaultConfig()
	config.InteractionTimeout = 100 * time.Millisecond
	return func(ctx context.Context) error { return r.restart(ctx, false) }, r.restartWith(ctx, config)
}

func (r *roles) restartWith(ctx context.Context, config worker.Config) error {
	r.stop()
	config.Agents = r.agents
	if err := r.start(ctx, func(ctx context.Context, db *store.Store, ready func()) error {
		config := coordinator.DefaultConfig()
		config.WebhookAllowPrivate = publicnet.Rules{{Prefix: netip.MustParsePrefix("127.0.0.1/32")}} // The suite's receiver is there.
		config.PreviewDomain = r.previews
		return coordinator.Run(ctx, db, config, ready)
	}); err != nil {
		return err
	}
	return r.start(ctx, func(ctx context.Context, db *store.Store, ready func()) error {
		return worker.Run(ctx, db, r.open(), config, ready)
	})
}

func (r *roles) start(ctx context.Context, role program.Role) error {
	db, disconnect, err := r.connection.Open(ctx, "conformance")
	if err != nil {
		return err
	}
	r.installation = db.Installation()
	started := make(chan error, 2)
	stop := wait.Go(r.log.WithContext(context.WithoutCancel(ctx)), func(ctx context.Context) {
		started <- role(ctx, db, func() { started <- nil })
	})
	r.stops = append(r.stops, stop, disconnect)
	return <-started
}
