package supervisor

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"os/exec"
	"strconv"
	"syscall"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/sandbox/confine"
	"github.com/agentmesh/agentmesh/internal/sandbox/egress"
	"github.com/agentmesh/agentmesh/internal/util/atomicfile"
	"github.com/agentmesh/agentmesh/internal/util/flock"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
	"github.com/agentmesh/agentmesh/internal/util/wait"
	"github.com/agentmesh/agentmesh/providers"
	"github.com/agentmesh/agentmesh/providers/local/claims"
)

const (
	// proxyTimeout bounds the start of a proxy, and a call to it.
	proxyTimeout = 30 * time.Second
	// proxyCheckPeriod is how often [Proxy.Watch] looks for a dead proxy.
	proxyCheckPeriod = 2 * time.Second
)

// ProxyAddress is where a confined sandbox finds its proxy.
var ProxyAddress = "127.0.0.1:" + strconv.Itoa(claims.ProxyPort)

// Proxy operates a sandbox's egress proxy.
type Proxy struct {
	Sandbox Sandbox
	// Upstream is given to each proxy process that this starts. One that is running keeps what it was given.
	Upstream egress.Upstream
}

// OpenRoute is [providers.Gateway] for one sandbox.
func (p Proxy) OpenRoute(ctx context.Context, name string, route providers.Route) (string, error) {
	base := "http://" + ProxyAddress + egress.RoutePrefix
	err := p.callRoute(ctx, http.MethodPut, pathMeteredRoutes, name, jsonx.MustMarshal(route))
	if contract.CodeOf(err) != contract.Unsupported || route.Budgeted || route.Git != nil {
		return base + cmp.Or(route.Alias, name), err
	}
	// The first release has left this proxy running. It meters nothing, and knows no aliases.
	plain := providers.Route{URL: route.URL, Header: route.Header}
	return base + name, p.callRoute(ctx, http.MethodPut, pathRoutes, name, jsonx.MustMarshal(plain))
}

// CloseRoute is [providers.Gateway] for one sandbox.
func (p Proxy) CloseRoute(ctx context.Context, name string) error {
	return p.callRoute(ctx, http.MethodDelete, pathRoutes, name, nil)
}

// Watch replaces a dead proxy, now and until stop is called. A failure is
// left for the next try, or for the next command to report.
func (p Proxy) Watch(ctx context.Context) (stop func()) {
	return wait.Go(ctx, func(ctx context.Context) {
		for ctx.Err() == nil {
			_ = p.Ensure(ctx)
			_ = wait.Sleep(ctx, proxyCheckPeriod)
		}
	})
}

// Ensure starts the sandbox's proxy, if it should have one and none runs. [Sandbox.Start] does not start it,
// so a sandbox that has run nothing has no proxy. A full disk is not an error, since the next command may be
// the one that frees space. Connections then wait until a later call has started the proxy.
func (p Proxy) Ensure(ctx context.Context) error {
	err := p.start(ctx)
	if atomicfile.IsDiskFull(err) {
		return nil
	}
	return err
}

// wanted reports whether the sandbox should have a proxy.
func (p Proxy) wanted() bool {
	_, err := os.Stat(p.Sandbox.path(policyFile))
	return !errors.Is(err, fs.ErrNotExist)
}

func (p Proxy) socket() socket { return socket{p.Sandbox, proxySocketFile} }

// callRoute repeats its call while the proxy is dying, or being started by another worker.
func (p Proxy) callRoute(ctx context.Context, method, path, name string, body []byte) error {
	if err := egress.CheckRouteName(name); err != nil {
		return err
	}
	if !p.wanted() {
		if err := p.Sandbox.Client().Ping(ctx); err != nil {
			return err
		}
		return contract.Errorf(contract.Unsupported,
			"this sandbox has no egress proxy, and so no routes; create one on the provider local")
	}
	ctx, cancel := context.WithTimeout(ctx, proxyTimeout)
	defer cancel()
	backoff := pollBackoff()
	for {
		err := p.start(ctx)
		if atomicfile.IsDiskFull(err) {
			return errDiskFull()
		}
		if err != nil {
			return err
		}
		_, err = p.socket().call(ctx, method, path+name, body)
		_, refused := errors.AsType[*contract.Error](err)
		if err == nil || refused || errors.Is(err, providers.ErrNotFound) {
			return err
		}
		if backoff.Wait(ctx) != nil {
			return err
		}
	}
}

// start is Ensure, but returns the error of a full disk.
func (p Proxy) start(ctx context.Context) error {
	if !p.wanted() {
		return nil
	}
	lock, err := flock.Acquire(p.Sandbox.path(proxyLockFile))
	if errors.Is(err, flock.ErrLocked) {
		return nil
	}
	if err != nil {
		return p.Sandbox.explain(err)
	}
	ctx, cancel := context.WithTimeout(ctx, proxyTimeout)
	defer cancel()
	err = p.spawn(ctx, lock)
	lock.Close()
	if err == nil {
		_, err = p.socket().call(ctx, http.MethodGet, pathPing, nil)
	}
	if err == nil || atomicfile.IsDiskFull(err) {
		return err
	}
	if err := p.Sandbox.Client().Ping(ctx); err != nil {
		return err // The proxy failed because the supervisor does not answer.
	}
	if log, _ := os.ReadFile(p.Sandbox.path(proxyLogFile)); len(log) > 0 {
		err = fmt.Errorf("%.500s", bytes.TrimSpace(log))
	}
	return contract.Errorf(contract.ProviderFailed, "the sandbox's egress proxy did not start: %v", err).WithRetry()
}

// spawn starts a proxy's process, which inherits the lock.
func (p Proxy) spawn(ctx context.Context, lock *os.File) error {
	dir := p.Sandbox
	_ = os.Remove(dir.path(proxyPIDFile)) // It names a proxy that is dead.
	link, err := dir.Client().socket.dialFile(ctx)
	if err != nil {
		return err
	}
	defer link.Close()
	// The policy is read after the dial, so that it is never that of an earlier instance than the one that answered.
	policy, err := os.ReadFile(dir.path(policyFile))
	if err != nil {
		return err
	}
	config := proxySettings{Upstream: p.Upstream}
	if err := jsonx.Unmarshal(policy, &config.Stored); err != nil {
		return fmt.Errorf("read the egress policy: %w", err)
	}
	program, err := executable()
	if err != nil {
		return err
	}
	owner, err := p.owner()
	if err != nil {
		return err
	}
	listener, err := p.socket().listen()
	if err != nil {
		return err
	}
	defer listener.Close()
	journal, err := os.OpenFile(dir.path(closedRoutesFile), os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer journal.Close()
	calls, err := p.openCallsDir(owner)
	if err != nil {
		return err
	}
	defer calls.Close()
	log, err := os.OpenFile(dir.path(proxyLogFile), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()

	cmd := &exec.Cmd{
		Path: program, Args: []string{proxyName}, Env: []string{"GOMAXPROCS=2"}, Dir: "/",
		Stdin: bytes.NewReader(jsonx.MustMarshal(config)), Stderr: log,
		ExtraFiles:  []*os.File{listener, lock, link, journal, calls},
		SysProcAttr: &syscall.SysProcAttr{Setsid: true, Credential: owner},
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	adopt(cmd, dir.path(proxyPIDFile))
	return nil
}

// owner returns the user to run the proxy as. For a root worker that is the sandbox's spare id,
// which owns the workspace. For any other worker it is nil, which means the worker's own user.
func (p Proxy) owner() (owner *syscall.Credential, _ error) {
	var workspace syscall.Stat_t
	err := syscall.Lstat(p.Sandbox.path(confine.WorkspaceDir), &workspace)
	if os.Geteuid() == 0 {
		owner = &syscall.Credential{Uid: workspace.Uid, Gid: workspace.Gid}
	}
	return owner, err
}
