package supervisor

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"os"
	"os/exec"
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
)

const (
	// proxyPatience bounds the start of a proxy, and a call to it.
	proxyPatience = 30 * time.Second
	// proxyCheckPeriod is how soon a reader of output replaces a dead proxy.
	proxyCheckPeriod = 2 * time.Second
)

// ProxyAddress is where a confined sandbox finds its proxy. The port is above those that Linux picks for outgoing connections.
const ProxyAddress = "127.0.0.1:61080"

// Proxy operates a sandbox's egress proxy.
type Proxy struct {
	Sandbox
	// Upstream is given to each proxy process that this starts. One that is running keeps what it was given.
	Upstream egress.Upstream
}

// OpenRoute is [providers.Gateway] for one sandbox.
func (s Proxy) OpenRoute(ctx context.Context, name string, route providers.Route) (url string, _ error) {
	if err := s.callRoute(ctx, http.MethodPut, name, jsonx.MustMarshal(route)); err != nil {
		return "", err
	}
	return "http://" + ProxyAddress + egress.RoutePrefix + name, nil
}

// CloseRoute is [providers.Gateway] for one sandbox.
func (s Proxy) CloseRoute(ctx context.Context, name string) error {
	return s.callRoute(ctx, http.MethodDelete, name, nil)
}

// callRoute repeats its call while the proxy is dying, or being started by another worker.
func (s Proxy) callRoute(ctx context.Context, method, name string, body []byte) error {
	if err := egress.CheckRouteName(name); err != nil {
		return err
	}
	if _, err := os.Stat(s.path(policyFile)); errors.Is(err, fs.ErrNotExist) {
		if err := s.Ping(ctx); err != nil {
			return err
		}
		return contract.Errorf(contract.Unsupported, "this sandbox has no egress proxy, and so no routes; create one on the provider local")
	}
	ctx, cancel := context.WithTimeout(ctx, proxyPatience)
	defer cancel()
	for backoff := pollBackoff(); ; {
		if err := s.start(ctx); atomicfile.IsDiskFull(err) {
			return errDiskFull()
		} else if err != nil {
			return err
		}
		_, err := s.callSocket(ctx, proxySocketFile, method, pathRoutes+name, body)
		_, refused := errors.AsType[*contract.Error](err)
		if err == nil || refused || errors.Is(err, providers.ErrNotFound) || backoff.Wait(ctx) != nil {
			return err
		}
	}
}

// Watch replaces a dead proxy, now and until stop is called. A failure is
// left for the next try, or for the next command to report.
func (s Proxy) Watch(ctx context.Context) (stop func()) {
	return wait.Go(ctx, func(ctx context.Context) {
		for ctx.Err() == nil {
			_ = s.Ensure(ctx)
			_ = wait.Sleep(ctx, proxyCheckPeriod)
		}
	})
}

// Ensure starts the sandbox's proxy, if it is to have one and none runs. [Sandbox.Start] leaves that until now,
// so a sandbox that has run nothing has no proxy. A full disk is no error, since the next command may be the one
// that frees it: connections wait until a later call has started the proxy.
func (s Proxy) Ensure(ctx context.Context) error {
	if err := s.start(ctx); !atomicfile.IsDiskFull(err) {
		return err
	}
	return nil
}

func (s Proxy) start(ctx context.Context) error {
	if _, err := os.Stat(s.path(policyFile)); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	lock, err := flock.Acquire(s.path(proxyLockFile))
	if errors.Is(err, flock.ErrLocked) {
		return nil
	}
	if err != nil {
		return s.explain(err)
	}
	ctx, cancel := context.WithTimeout(ctx, proxyPatience)
	defer cancel()
	err = s.spawnProxy(ctx, lock)
	lock.Close()
	if err == nil {
		_, err = s.callSocket(ctx, proxySocketFile, http.MethodGet, pathPing, nil)
	}
	if err == nil || atomicfile.IsDiskFull(err) {
		return err
	}
	if err := s.Ping(ctx); err != nil {
		return err // The proxy is not to blame.
	}
	if said, _ := os.ReadFile(s.path(proxyLogFile)); len(said) > 0 {
		err = fmt.Errorf("%.500s", bytes.TrimSpace(said))
	}
	return contract.Errorf(contract.ProviderFailed, "the sandbox's egress proxy did not start: %v", err).WithRetry()
}

func (s Proxy) spawnProxy(ctx context.Context, lock *os.File) error {
	policy, err := os.ReadFile(s.path(policyFile))
	if err != nil {
		return err
	}
	config := proxySettings{Upstream: s.Upstream}
	if err := jsonx.Unmarshal(policy, &config.Stored); err != nil {
		return fmt.Errorf("read the egress policy: %w", err)
	}
	_ = os.Remove(s.path(proxyPIDFile)) // It names a proxy that is dead.
	link, err := s.dialFile(ctx)
	if err != nil {
		return err
	}
	defer link.Close()
	program, programErr := executable()
	owner, ownerErr := s.proxyOwner()
	listener, listenerErr := s.listen(proxySocketFile)
	journal, journalErr := os.OpenFile(s.path(closedRoutesFile), os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o600)
	log, logErr := os.OpenFile(s.path(proxyLogFile), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	for _, file := range []*os.File{listener, journal, log} {
		defer file.Close()
	}
	if err := errors.Join(programErr, ownerErr, listenerErr, journalErr, logErr); err != nil {
		return err
	}

	cmd := &exec.Cmd{
		Path: program, Args: []string{proxyName}, Env: []string{"GOMAXPROCS=2"}, Dir: "/",
		Stdin: bytes.NewReader(jsonx.MustMarshal(config)), Stderr: log,
		ExtraFiles:  []*os.File{listener, lock, link, journal},
		SysProcAttr: &syscall.SysProcAttr{Setsid: true, Credential: owner},
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	s.adopt(cmd, proxyPIDFile)
	return nil
}

// dialFile returns a connection to the supervisor that a child can inherit.
func (s Sandbox) dialFile(ctx context.Context) (*os.File, error) {
	conn, err := s.dial(ctx, socketFile)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	return conn.(*net.UnixConn).File()
}

// proxyOwner keeps a root worker's proxy from being root: it gets the sandbox's spare id.
func (s Sandbox) proxyOwner() (owner *syscall.Credential, _ error) {
	var workspace syscall.Stat_t
	err := syscall.Lstat(s.path(confine.WorkspaceDir), &workspace)
	if os.Geteuid() == 0 {
		owner = &syscall.Credential{Uid: workspace.Uid, Gid: workspace.Gid}
	}
	return owner, err
}
