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
	"strconv"
	"syscall"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/confine"
	"github.com/agentmesh/agentmesh/internal/egress"
	"github.com/agentmesh/agentmesh/internal/flock"
	"github.com/agentmesh/agentmesh/internal/jsonx"
	"github.com/agentmesh/agentmesh/internal/wait"
	"github.com/agentmesh/agentmesh/providers"
)

const (
	// proxyPatience bounds the start of a proxy, and a call to it.
	proxyPatience = 30 * time.Second
	// proxyCheckPeriod is how soon a reader of output replaces a dead proxy.
	proxyCheckPeriod = 2 * time.Second
)

// proxyVariables point a sandbox's programs at the proxy. Programs differ in which case they read.
func proxyVariables() map[string]string {
	const proxy, direct = "http://" + insideProxy, "127.0.0.1,localhost"
	return map[string]string{
		"HTTP_PROXY": proxy, "HTTPS_PROXY": proxy, "NO_PROXY": direct,
		"http_proxy": proxy, "https_proxy": proxy, "no_proxy": direct,
		"NODE_USE_ENV_PROXY": "1",
	}
}

// OpenRoute is [providers.Gateway] for one sandbox.
func (s Sandbox) OpenRoute(ctx context.Context, name string, route providers.Route) (url string, _ error) {
	if err := s.callRoute(ctx, http.MethodPut, name, jsonx.MustMarshal(route)); err != nil {
		return "", err
	}
	return "http://" + insideProxy + egress.RoutePrefix + name, nil
}

// CloseRoute is [providers.Gateway] for one sandbox.
func (s Sandbox) CloseRoute(ctx context.Context, name string) error {
	return s.callRoute(ctx, http.MethodDelete, name, nil)
}

// callRoute repeats its call while the proxy is dying, or being started by another worker.
func (s Sandbox) callRoute(ctx context.Context, method, name string, body []byte) error {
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
		if err := s.EnsureProxy(ctx); err != nil {
			return err
		}
		_, err := s.callSocket(ctx, proxySocketFile, method, pathRoutes+name, body)
		_, refused := errors.AsType[*contract.Error](err)
		if err == nil || refused || errors.Is(err, providers.ErrNotFound) || backoff.Wait(ctx) != nil {
			return err
		}
	}
}

// WatchProxy replaces a dead proxy, now and until stop is called. A failure is
// left for the next try, or for the next command to report.
func (s Sandbox) WatchProxy(ctx context.Context) (stop func()) {
	return wait.Go(ctx, func(ctx context.Context) {
		for ctx.Err() == nil {
			_ = s.EnsureProxy(ctx)
			_ = wait.Sleep(ctx, proxyCheckPeriod)
		}
	})
}

// EnsureProxy starts the sandbox's proxy, if it is to have one and none runs.
// Start leaves that until now, so a sandbox that has run nothing has no proxy.
func (s Sandbox) EnsureProxy(ctx context.Context) error {
	policy, err := os.Open(s.path(policyFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	defer policy.Close()
	lock, err := flock.Acquire(s.path(proxyLockFile))
	if errors.Is(err, flock.ErrLocked) {
		return nil
	}
	if err != nil {
		return s.explain(err)
	}
	ctx, cancel := context.WithTimeout(ctx, proxyPatience)
	defer cancel()
	err = s.spawnProxy(ctx, policy, lock)
	lock.Close()
	if err == nil {
		_, err = s.callSocket(ctx, proxySocketFile, http.MethodGet, pathPing, nil)
	}
	if err == nil {
		return nil
	}
	if err := s.Ping(ctx); err != nil {
		return err // The proxy is not to blame.
	}
	if said, _ := os.ReadFile(s.path(proxyLogFile)); len(said) > 0 {
		err = fmt.Errorf("%.500s", bytes.TrimSpace(said))
	}
	return contract.Errorf(contract.ProviderFailed, "the sandbox's egress proxy did not start: %v", err).WithRetry()
}

func (s Sandbox) spawnProxy(ctx context.Context, policy, lock *os.File) error {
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
		Path: program, Args: []string{proxyName}, Env: []string{"GOMAXPROCS=2"}, Dir: "/", Stdin: policy, Stderr: log,
		ExtraFiles:  []*os.File{listener, lock, link, journal},
		SysProcAttr: &syscall.SysProcAttr{Setsid: true, Credential: owner},
	}
	for _, name := range []string{"SSL_CERT_FILE", "SSL_CERT_DIR"} { // For a model behind a private authority.
		if value := os.Getenv(name); value != "" {
			cmd.Env = append(cmd.Env, name+"="+value)
		}
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	_ = os.WriteFile(s.path(proxyPIDFile), []byte(strconv.Itoa(cmd.Process.Pid)), 0o600) // Only Remove's last resort needs it.
	go awaitExit(cmd, make(chan struct{}))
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
