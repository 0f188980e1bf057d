// Package local provides sandboxes on the worker's own machine.
//
// The provider named "local" confines each one in Linux namespaces, whose only
// way out is a proxy that applies its egress policy. It shares the host's
// kernel, so it is not for hostile tenants. The provider named "host" is for
// machines that have no namespaces. It has no proxy and isolates nothing, but
// it confines a sandbox's files where the kernel has Landlock.
//
// A sandbox's supervisor and proxy are the calling program started again:
// importing this package is all that a program needs to do for that.
package local

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"os"
	"path/filepath"
	"strings"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/sandbox/confine"
	"github.com/agentmesh/agentmesh/internal/sandbox/egress"
	"github.com/agentmesh/agentmesh/internal/sandbox/supervisor"
	"github.com/agentmesh/agentmesh/internal/sandbox/toolchain"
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
	// Getenv reads the worker's variables: its PATH, its proxies and the authorities that it trusts. nil means [os.Getenv].
	Getenv func(name string) string
}

// Provider is the provider "local" or "host". A sandbox's id is its token.
type Provider struct {
	name        string
	dir         string
	sandboxes   string
	images      string
	host        string
	programs    programs
	confinement *confine.Config
	// landlock is nil unless the provider is "host", and the kernel can confine its files.
	landlock     *confine.Access
	allowPrivate []egress.Exception
	upstream     egress.Upstream
	authorities  toolchain.Authorities
}

var _ interface {
	providers.Provider
	providers.HostBound
	providers.Monitor
	providers.Executor
	providers.FileSystem
	providers.ProcessRunner
	providers.ProcessInput
	providers.Gateway
	providers.Transferrer
	providers.Archiver
	providers.ImageLoader
	providers.ExactRunner
	providers.Terminals
	providers.Meter
} = (*Provider)(nil)

// Describe returns the claims of the provider with the given name, if it is one of these two.
func Describe(name string) (providers.Descriptor, bool) { return claims.Describe(name) }

// New returns a provider that has just run a command in a trial sandbox. If
// only confinement stood in the way, the error is ErrNoNamespaces.
// It also succeeds on a full disk, so that sandboxes can be destroyed to free it.
func New(ctx context.Context, config Config) (*Provider, error) {
	if config.Getenv == nil {
		config.Getenv = os.Getenv
	}
	dir, host, err := openDataDir(ctx, config.Dir)
	if err != nil {
		return nil, fmt.Errorf("prepare the data directory: %w", err)
	}
	p := &Provider{name: HostName, dir: dir, host: host, sandboxes: filepath.Join(dir, sandboxesDir), images: filepath.Join(dir, "images")}
	if err := p.configureNetwork(config); err != nil {
		return nil, err
	}
	if p.programs, err = findPrograms(config, dir); err != nil {
		return nil, err
	}
	if !config.Unconfined {
		p.name = Name
		p.confinement = &confine.Config{SpareID: cmp.Or(config.SpareID, DefaultSpareID), Hide: []string{dir}}
	} else if CheckHostConfinement() == nil {
		p.landlock = &confine.Access{Shown: p.programs.sources(), Hide: []string{dir}}
	}
	if err := p.check(ctx); err != nil {
		return nil, err
	}
	return p, nil
}

func (p *Provider) configureNetwork(config Config) (err error) {
	for _, entry := range config.EgressAllowPrivate {
		exception, err := egress.ParseException(strings.TrimSpace(entry))
		if err != nil {
			return fmt.Errorf("allow private egress: %w", err)
		}
		p.allowPrivate = append(p.allowPrivate, exception)
	}
	if p.upstream, err = egress.ReadUpstream(config.Getenv); err != nil {
		return err
	}
	if p.authorities, err = toolchain.ReadAuthorities(config.Getenv); err != nil {
		return fmt.Errorf("read the authorities that the worker trusts: %w", err)
	}
	p.upstream.Authorities = p.authorities.Extra
	return nil
}

func (p *Provider) proxy(id string) supervisor.Proxy {
	return supervisor.Proxy{Sandbox: p.sandbox(id), Upstream: p.upstream}
}

func (p *Provider) sandbox(id string) supervisor.Sandbox {
	// Whatever the id, it is one name within the directory.
	return supervisor.Sandbox(filepath.Join(p.sandboxes, p.name+"-"+strings.ReplaceAll(id, "/", "_")))
}

// Describe implements [providers.Provider].
func (p *Provider) Describe() providers.Descriptor {
	descriptor, _ := Describe(p.name)
	return descriptor
}

// Host implements [providers.HostBound].
func (p *Provider) Host() string { return p.host }

// Create implements [providers.Provider]. The token names the sandbox's directory, which makes it unique.
func (p *Provider) Create(ctx context.Context, spec providers.Spec) (string, error) {
	sandbox := p.sandbox(spec.Token)
	err := sandbox.Start(ctx, p.options(spec))
	failed, ok := errors.AsType[*supervisor.StartError](err)
	if !ok {
		return spec.Token, err
	}
	if !diskFull(p.sandboxes, failed) {
		return spec.Token, contract.Errorf(contract.ProviderFailed, "%v", failed).WithRetry()
	}
	if !sandbox.Started() {
		_ = sandbox.Remove(ctx) // If this fails, the worker's own destroy or the sweep removes it.
	}
	return spec.Token, contract.DiskFull(p.diskName())
}

// Lookup implements [providers.Provider].
func (p *Provider) Lookup(_ context.Context, token string) (string, error) {
	exists, err := p.sandbox(token).Exists()
	if err == nil && !exists {
		err = providers.ErrNotFound
	}
	return token, err
}

// Probe implements [providers.Provider], by running a command, which needs no proxy.
func (p *Provider) Probe(ctx context.Context, id string) error {
	if _, err := os.Stat(filepath.Join(string(p.sandbox(id)), exactFile)); err == nil {
		return p.sandbox(id).Ping(ctx) // Nothing but its spawns may run in it.
	}
	reply, err := p.sandbox(id).Exec(ctx, providers.Command{Script: "test -w ."})
	if err == nil && reply.ExitCode != 0 {
		err = contract.Errorf(contract.ProviderFailed, "the sandbox's workspace is not writable")
	}
	return err
}

// Destroy implements [providers.Provider].
func (p *Provider) Destroy(ctx context.Context, id string) error { return p.sandbox(id).Remove(ctx) }

// Exec implements [providers.Executor].
func (p *Provider) Exec(ctx context.Context, id string, command providers.Command) (contract.ExecReply, error) {
	if err := p.proxy(id).Ensure(ctx); err != nil {
		return contract.ExecReply{}, err
	}
	defer p.proxy(id).Watch(ctx)()
	return p.sandbox(id).Exec(ctx, command)
}

// ReadFile implements [providers.FileSystem].
func (p *Provider) ReadFile(ctx context.Context, id, path string) ([]byte, error) {
	return p.sandbox(id).ReadFile(ctx, path)
}

// WriteFile implements [providers.FileSystem].
func (p *Provider) WriteFile(ctx context.Context, id, path string, content []byte) error {
	return p.sandbox(id).WriteFile(ctx, path, content)
}

// StartProcess implements [providers.ProcessRunner].
func (p *Provider) StartProcess(ctx context.Context, id, name string, command providers.Command) error {
	if err := p.proxy(id).Ensure(ctx); err != nil {
		return err
	}
	return p.sandbox(id).StartProcess(ctx, name, command)
}

// ProcessOutput implements [providers.ProcessRunner].
func (p *Provider) ProcessOutput(ctx context.Context, id, name, offset string) iter.Seq2[providers.Output, error] {
	return func(yield func(providers.Output, error) bool) {
		defer p.proxy(id).Watch(ctx)()
		p.sandbox(id).ProcessOutput(ctx, name, offset)(yield)
	}
}

// WriteInput implements [providers.ProcessInput]. While the process leaves
// 16 MiB unread, a write is refused as contract.ResourceExhausted and may be sent again.
func (p *Provider) WriteInput(ctx context.Context, id, name, key string, data []byte) error {
	return p.sandbox(id).WriteInput(ctx, name, key, data)
}

// CloseInput implements [providers.ProcessInput].
func (p *Provider) CloseInput(ctx context.Context, id, name string) error {
	return p.sandbox(id).CloseInput(ctx, name)
}

// KillProcess implements [providers.ProcessRunner].
func (p *Provider) KillProcess(ctx context.Context, id, name string) error {
	return p.sandbox(id).KillProcess(ctx, name)
}

// ReleaseProcess implements [providers.ProcessRunner].
func (p *Provider) ReleaseProcess(ctx context.Context, id, name string) error {
	return p.sandbox(id).ReleaseProcess(ctx, name)
}

// OpenRoute implements [providers.Gateway], which only "local" claims. If the
// sandbox's proxy dies, its routes are lost until they are opened again.
func (p *Provider) OpenRoute(ctx context.Context, id, name string, route providers.Route) (string, error) {
	return p.proxy(id).OpenRoute(ctx, name, route)
}

// CloseRoute implements [providers.Gateway]. It also ends the route's requests in flight.
func (p *Provider) CloseRoute(ctx context.Context, id, name string) error {
	return p.proxy(id).CloseRoute(ctx, name)
}
