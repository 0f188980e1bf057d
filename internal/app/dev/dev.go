// Package dev runs a whole mesh in one process: an embedded NATS server, a
// coordinator, a worker and a bridge, all on loopback.
package dev

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/agentmesh/agentmesh/internal/app/builtin"
	"github.com/agentmesh/agentmesh/internal/app/program"
	"github.com/agentmesh/agentmesh/internal/bridge"
	"github.com/agentmesh/agentmesh/internal/coordinator"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/natsx/embedded"
	"github.com/agentmesh/agentmesh/internal/natsx/natsconf"
	"github.com/agentmesh/agentmesh/internal/sandbox/egress"
	"github.com/agentmesh/agentmesh/internal/snapshot/blob"
	"github.com/agentmesh/agentmesh/internal/store"
	"github.com/agentmesh/agentmesh/internal/util/flock"
	"github.com/agentmesh/agentmesh/internal/worker"
	"github.com/agentmesh/agentmesh/providers"
	"github.com/agentmesh/agentmesh/providers/local"
)

// Tenant is the one tenant of a dev mesh.
const Tenant = "dev"

// longestPause bounds how long sandboxes are paused while the store takes space from its reserve.
const longestPause = 30 * time.Second

// Config holds the settings of a dev mesh.
type Config struct {
	Dir                string
	NATSPort, HTTPPort Port
	NoWorker           bool
	// Key is the deployment key. If empty, one is made and kept in Dir.
	Key string

	// Providers are served besides the sandboxes of this machine.
	Providers []builtin.Entry
	// DefaultProvider is for a create that names none. If empty it is this machine's, provided that it confines a sandbox's files.
	DefaultProvider string

	Coordinator coordinator.Config
	Worker      worker.Config
	Sandboxes   local.Config
	Bridge      bridge.Config
	Blobs       blob.Config
}

// Started describes a mesh that is ready.
type Started struct {
	Info
	// NoNamespaces, if not nil, is why the provider is "host" instead of "local".
	NoNamespaces error
	// NoLandlock, if not nil, is why "host" does not confine files either.
	NoLandlock error
	Store      *store.Store
}

// Run serves until ctx ends. Sandboxes outlive it, until their deadline.
func Run(ctx context.Context, config Config, ready func(Started)) error {
	unlock, err := lockDir(config.Dir)
	if err != nil {
		return err
	}
	defer unlock()
	saved, err := loadSavedState(config.Dir)
	if err != nil {
		return err
	}
	if config.Key == "" {
		config.Key = saved.Key
	}

	var started Started
	config.Sandboxes.Dir = config.Dir
	provider, err := local.New(ctx, config.Sandboxes)
	if errors.Is(err, local.ErrNoNamespaces) {
		started.NoNamespaces, started.NoLandlock = err, local.CheckHostConfinement()
		config.Sandboxes.Unconfined = true
		provider, err = local.New(ctx, config.Sandboxes)
	}
	if err != nil {
		return err
	}

	pause := func() (resume func()) { return provider.Pause(context.WithoutCancel(ctx), longestPause) }
	reserve := embedded.Reserve{Dir: config.Dir, Pause: pause}
	doneStarting := sync.OnceFunc(reserve.Borrow())
	defer doneStarting()

	listener, err := listen(config.HTTPPort, saved.HTTPPort, "--http-port", func(port int) (net.Listener, error) {
		return net.Listen("tcp", loopback(port))
	})
	if err != nil {
		return err
	}
	defer listener.Close()
	server, err := startNATS(ctx, config, saved, reserve)
	if err != nil {
		return err
	}
	stopServer := server.Keep()
	defer stopServer()
	saved.HTTPPort, saved.NATSPort = listener.Addr().(*net.TCPAddr).Port, server.Addr().(*net.TCPAddr).Port
	if err := reserve.Spend(func() error { return writeJSON(config.Dir, savedStateFile, saved) }); err != nil {
		return err
	}

	config.Blobs.DiskHasRoom = reserve.HasRoomToSpare
	connection := program.Connection{
		URL:   server.URL(natsconf.MeshUser, saved.MeshPassword),
		Store: store.Config{Key: config.Key, Replicas: 1, LogShards: program.DefaultLogShards, Blobs: config.Blobs},
	}
	db, disconnect, err := connection.Open(ctx, "dev")
	if err != nil {
		return err
	}
	defer disconnect()
	stopReporting := reportFullDisk(ctx, server, db.JetStream.Conn())
	defer stopReporting()

	if err := reserve.Spend(func() error { return replaceHost(ctx, db, config.Dir, saved, provider) }); err != nil {
		return err
	}

	started.Store = db
	name, token := provider.Describe().Name, Tenant+":"+saved.Token
	started.Info = Info{
		Tenant: Tenant, NATSURL: server.URL(Tenant, saved.TenantPassword),
		HTTPURL: "http://" + listener.Addr().String(), Token: saved.Token,
		ServiceEnv: map[string]string{
			program.Variable("nats-url"): connection.URL, program.Variable("key"): config.Key,
			program.Variable("tenants"): Tenant, program.Variable("tokens"): token,
			program.Variable("providers"): name,
		},
	}
	if started.NoLandlock != nil && config.DefaultProvider == "" {
		config.Coordinator.NoDefault = "this machine cannot confine a sandbox. " + local.Remedy +
			"\n  To run commands unconfined, with all your files, name the provider host, or start dev with --default-provider host"
	} else {
		started.ServiceEnv[program.Variable("default-provider")] = cmp.Or(config.DefaultProvider, name)
	}
	if config.Blobs.URL != "" {
		started.ServiceEnv[program.Variable("blob-url")] = config.Blobs.URL
	}
	config.Coordinator.Tenants, config.Coordinator.DefaultProvider = []string{Tenant}, cmp.Or(config.DefaultProvider, name)
	config.Coordinator.Providers = []providers.Descriptor{provider.Describe()}
	config.Bridge.Tokens, config.Bridge.CreateWait = []string{token}, config.Coordinator.CreateWait
	config.Bridge.PreviewDomain = config.Bridge.PreviewDomain.OnBridge(saved.HTTPPort)
	config.Coordinator.PreviewDomain = config.Bridge.PreviewDomain
	if previews := config.Bridge.PreviewDomain; previews.Enabled() {
		started.ServiceEnv[program.Variable("preview-domain")] = previews.String()
	}
	if err := config.Bridge.Gateway.AllowPrivate.Set(strings.Join(config.Sandboxes.EgressAllowPrivate, ",")); err != nil {
		return err
	}
	if config.Bridge.Gateway.Upstream, err = egress.ReadUpstream(os.Getenv); err != nil {
		return err
	}
	config.Worker.Dir = filepath.Join(config.Dir, "workers")

	defer os.Remove(filepath.Join(config.Dir, infoFile))
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	var announceErr error
	err = program.Together(config.roles(listener, provider)...)(ctx, db, func() {
		defer doneStarting()
		announceErr = reserve.Spend(func() error { return writeJSON(config.Dir, infoFile, started.Info) })
		if announceErr != nil {
			stop()
			return
		}
		ready(started)
	})
	return errors.Join(announceErr, err)
}

// replaceHost gives up the host that this directory used to be, if its id has been deleted. That host cannot come back,
// so its environments need not wait for --host-timeout before they wake from their snapshots.
func replaceHost(ctx context.Context, db *store.Store, dir string, saved savedState, provider *local.Provider) error {
	if saved.Host == provider.Host() {
		return nil
	}
	if saved.Host != "" {
		if err := db.Hosts.GiveUp(ctx, model.Route{Provider: provider.Describe().Name, Host: saved.Host}); err != nil {
			return err
		}
	}
	saved.Host = provider.Host()
	return writeJSON(dir, savedStateFile, saved)
}

func (c Config) roles(listener net.Listener, provider providers.Provider) []program.Role {
	roles := []program.Role{
		func(ctx context.Context, db *store.Store, ready func()) error {
			return coordinator.Run(ctx, db, c.Coordinator, ready)
		},
		func(ctx context.Context, db *store.Store, ready func()) error {
			return bridge.Run(ctx, db, listener, c.Bridge, ready)
		},
	}
	if c.NoWorker {
		return roles
	}
	for _, entry := range c.Providers {
		roles = append(roles, entry.Role(c.Worker, c.Sandboxes))
	}
	return append(roles, func(ctx context.Context, db *store.Store, ready func()) error {
		return worker.Run(ctx, db, provider, c.Worker, ready)
	})
}

// lockDir makes this the directory's only dev, and removes the traces of one that was killed.
func lockDir(dir string) (unlock func(), err error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, fmt.Errorf("%w; choose another directory with --data", err)
	}
	lock, err := flock.Acquire(filepath.Join(dir, lockFile))
	if errors.Is(err, flock.ErrLocked) {
		time.Sleep(100 * time.Millisecond) // A command that asks whether dev is running holds the lock for an instant.
		lock, err = flock.Acquire(filepath.Join(dir, lockFile))
	}
	if errors.Is(err, flock.ErrLocked) {
		return nil, fmt.Errorf("another dev is running on %s; use it, stop it, or choose another directory with --data", dir)
	}
	if err != nil {
		return nil, fmt.Errorf("%w; choose another directory with --data", err)
	}
	_ = os.Remove(filepath.Join(dir, infoFile))
	return func() { lock.Close() }, nil
}
