// Package local provides sandboxes on the worker's own machine.
//
// The provider named "local" confines each one in Linux namespaces, whose only
// way out is a proxy that applies its egress policy. It shares the host's
// kernel, so it is not for hostile tenants. The provider named "host" is for
// machines that have no namespaces. It has no proxy and isolates nothing, but
// it confines a sandbox's files where the kernel has Landlock.
//
// A sandbox's supervisor and proxy are the calling program, started again.
// A program needs to do nothing for that but import this package.
package local

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/sandbox/egress"
	"github.com/agentmesh/agentmesh/internal/sandbox/supervisor"
	"github.com/agentmesh/agentmesh/providers"
	"github.com/agentmesh/agentmesh/providers/local/claims"
)

// The names of the two providers.
const (
	Name     = claims.Local
	HostName = claims.Host
)

// HostLoopback is the name by which a confined sandbox, or a route, reaches the
// host's loopback, as far as Config.EgressAllowPrivate allows.
const HostLoopback = egress.HostName

// DefaultSpareID lies in a range of ids that distributions leave unassigned.
const DefaultSpareID = 61000

// ErrNoNamespaces means that this machine, as it is set up, cannot confine a sandbox.
var ErrNoNamespaces = errors.New("cannot create Linux namespaces")

// Remedy says what to do about ErrNoNamespaces.
const Remedy = `On Ubuntu 24.04 and later, allow user namespaces once, as root:
    sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
  In a container, run without its seccomp and /proc restrictions. On macOS, use a Linux VM.
  Linux 5.12 or later is needed.`

// Config configures a Provider.
type Config struct {
	// Dir holds the sandboxes. Workers that share it share them.
	Dir string
	// Unconfined selects the provider "host".
	Unconfined bool
	// SpareID is the uid and gid of sandboxes when the worker is root. It
	// should own nothing else. 0 means DefaultSpareID.
	SpareID int
	// AgentsDir holds agent programs, and is created if absent. A confined
	// sandbox sees it read-only at /opt/agents. Its bin comes first on PATH.
	// "" means agents in Dir.
	AgentsDir string
	// Share lists more directories that sandboxes see, read-only and at the
	// same absolute path. The bin of each, if it has one, is on PATH.
	Share []string
	// EgressAllowPrivate lists what sandboxes created from now on may reach
	// although it is not public: addresses, addresses with a port, and CIDR ranges.
	EgressAllowPrivate []string
	// MemoryMB is the memory of a confined sandbox whose create asks for none. Processes bounds its processes and threads.
	// DiskFloorMB is the free space of Dir's disk below which it may not grow.
	// For each of the three, 0 means a default that suits the machine, and a negative number means no limit.
	MemoryMB, Processes, DiskFloorMB int64
	// Getenv reads the worker's variables: its PATH, its proxies and the certificate authorities that it trusts.
	// nil means [os.Getenv].
	Getenv func(name string) string
}

// Provider is the provider "local" or "host". A sandbox's id is its token.
type Provider struct {
	lifecycle
	inventory
	files
	volumes
	processes
	terminals
	spawns
	gateway
	ports
	imageStore

	sandboxes layout
	host      string
}

var _ interface {
	providers.Provider
	providers.HostBound
	providers.Lister
	providers.Monitor
	providers.Stopper
	providers.Volume
	providers.Executor
	providers.FileSystem
	providers.ProcessRunner
	providers.ProcessInput
	providers.MeteringGateway
	providers.Transferrer
	providers.Restorer
	providers.ImageLoader
	providers.ExactRunner
	providers.Terminals
	providers.Meter
	providers.PortLister
	providers.PortDialer
} = (*Provider)(nil)

// Describe returns the descriptor of the named provider, and reports whether it is one of these two.
func Describe(name string) (providers.Descriptor, bool) { return claims.Describe(name) }

// New returns a provider, after running a command in a trial sandbox.
// If that fails because the sandbox cannot be confined, the error is ErrNoNamespaces.
// New succeeds on a full disk, so that sandboxes can be destroyed to free space.
func New(ctx context.Context, config Config) (*Provider, error) {
	if config.Getenv == nil {
		config.Getenv = os.Getenv
	}
	dir, host, err := openDataDir(ctx, config.Dir)
	if err != nil {
		return nil, fmt.Errorf("prepare the data directory: %w", err)
	}
	template, err := newTemplate(config, dir)
	if err != nil {
		return nil, err
	}
	sandboxes := layout{dir: supervisor.Dir(filepath.Join(dir, sandboxesDir)), provider: Name}
	if config.Unconfined {
		sandboxes.provider = HostName
	}
	if !sandboxes.dir.HasIndex() {
		sandboxes.dir.Reindex(ctx)
	}
	proxies := proxies{sandboxes, template.upstream}
	p := &Provider{
		lifecycle:  lifecycle{sandboxes, template, diskName(dir)},
		inventory:  inventory{sandboxes, template.images, template.limiter},
		files:      files{sandboxes},
		volumes:    volumes{sandboxes, !config.Unconfined, diskName(dir), template.mountPoints()},
		processes:  processes{sandboxes, proxies},
		terminals:  terminals{sandboxes, proxies},
		spawns:     spawns{sandboxes, proxies},
		gateway:    gateway{proxies},
		ports:      ports{sandboxes, proxies},
		imageStore: template.images,
		sandboxes:  sandboxes,
		host:       host,
	}
	if err := p.checkMachine(ctx); err != nil {
		return nil, err
	}
	if !config.Unconfined {
		template.limiter.record(ctx, dir)
	}
	return p, nil
}

// Describe implements [providers.Provider].
func (p *Provider) Describe() providers.Descriptor {
	descriptor, _ := Describe(p.sandboxes.provider)
	if p.sandboxes.provider == Name {
		descriptor.Capabilities.Limits = &contract.LimitCapabilities{Enforcement: p.template.limiter.enforcement().By}
	}
	return descriptor
}

// Host implements [providers.HostBound].
func (p *Provider) Host() string { return p.host }

// Measure implements [providers.Meter].
func (p *Provider) Measure(ctx context.Context, id string) (providers.Measurement, error) {
	return supervisor.Measure.Call(ctx, p.sandboxes.client(id), contract.Empty{})
}
