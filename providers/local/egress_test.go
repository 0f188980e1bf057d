package local_test

import (
	"bytes"
	"context"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log"
	"net/http"
	"net/http/cgi"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/sandboxtest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/internal/util/flock"
	"github.com/agentmesh/agentmesh/providers"
	"github.com/agentmesh/agentmesh/providers/local"
)

const modelKey = "sk-the-key-of-the-model"

func modelRoute(url string) providers.Route {
	return providers.Route{URL: url, Header: map[string]string{"Authorization": "Bearer " + modelKey}}
}

// networked returns a sandbox that has the command fetch, and whose operator has listed one address.
func networked(t *testing.T, mode contract.EgressMode, listed string) box {
	dir, spec := sandboxtest.Dir(t), spec()
	provider := sandboxtest.Confined(t, local.Config{Dir: dir, EgressAllowPrivate: []string{listed}})
	sandboxtest.InstallFetch(t, dir)
	spec.Input.Egress = &contract.Egress{Mode: mode}
	return create(t, provider, dir, spec)
}

func (b box) openRoute(t *testing.T, name, target string) string {
	url, err := b.OpenRoute(testkit.Context(t), b.id, name, modelRoute(target))
	testkit.Must(t, err)
	return url
}

func (b box) proxyPID(t *testing.T) int {
	return sandboxtest.ProxyPID(t, sandboxtest.Sandboxes(t, b.dir)[0])
}

func (b box) killProxy(t *testing.T) {
	testkit.Must(t, syscall.Kill(b.proxyPID(t), syscall.SIGKILL))
	testkit.Eventually(t, "the proxy is dead", func() bool {
		alive, err := flock.Held(filepath.Join(sandboxtest.Sandboxes(t, b.dir)[0], "proxy.alive"))
		return !alive && err == nil
	})
}

// warnings returns a process's warnings, each after its offset.
func (b box) warnings(t *testing.T, name string) (warnings []string) {
	for output, err := range b.ProcessOutput(testkit.Context(t), b.id, name, "") {
		testkit.Must(t, err)
		if output.Warning != nil {
			warnings = append(warnings, fmt.Sprint(output.Offset, " ", *output.Warning))
		}
	}
	return warnings
}

func TestRouteKeepsItsKeyInTheProxy(t *testing.T) {
	t.Parallel()
	model := sandboxtest.NewServer(t)
	b := networked(t, contract.EgressStrict, model.Address)
	var openers sync.WaitGroup
	for range 4 {
		openers.Go(func() {
			if _, err := b.OpenRoute(testkit.Context(t), b.id, "m", modelRoute(model.URL)); err != nil {
				t.Error(err)
			}
		})
	}
	openers.Wait()
	testkit.Equal(t, "through the route", b.exec(t, "fetch "+b.openRoute(t, "m", model.URL)).Stdout, "200 hello")
	testkit.Equal(t, "the model's header", model.Authorization.Load(), any("Bearer "+modelKey))
	testkit.Equal(t, "past the route", b.exec(t, "fetch "+model.URL).Stdout[:3], "403")

	inside := b.exec(t, "cat /proc/[0-9]*/cmdline /proc/[0-9]*/environ").Stdout
	visible := strings.Contains(inside, modelKey) || strings.Contains(inside, "egress-proxy")
	testkit.Equal(t, "the key or the proxy is visible", visible, false)
	testkit.Must(t, filepath.WalkDir(filepath.Join(b.dir, "sandboxes"), func(path string, _ fs.DirEntry, err error) error {
		if content, _ := os.ReadFile(path); bytes.Contains(content, []byte(modelKey)) {
			t.Errorf("the key is in %s", path)
		}
		return err
	}))
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", b.proxyPID(t)))
	testkit.Must(t, err)
	testkit.Equal(t, "the proxy is root", bytes.Contains(status, []byte("\nUid:\t0\t")), false)
}

func TestWakeHasANewProxyWithItsOwnPolicy(t *testing.T) {
	t.Parallel()
	model, ctx := sandboxtest.NewServer(t), testkit.Context(t)
	b := networked(t, contract.EgressOpen, model.Address)
	route := b.openRoute(t, "m", model.URL)
	testkit.Equal(t, "before the stop", b.exec(t, "fetch "+model.URL).Stdout, "200 hello")
	testkit.Must(t, b.Stop(ctx, providers.Instance{SandboxID: b.id}))
	alive, err := flock.Held(filepath.Join(sandboxtest.Sandboxes(t, b.dir)[0], "proxy.alive"))
	testkit.Must(t, err)
	testkit.Equal(t, "the proxy runs after a stop", alive, false)
	_, err = b.OpenRoute(ctx, b.id, "late", modelRoute(model.URL))
	testkit.Equal(t, "a route of a stopped sandbox", err, providers.ErrNotFound)

	next := spec()
	next.Generation, next.Input.Egress = 1, &contract.Egress{Mode: contract.EgressStrict}
	testkit.Must(t, b.Wake(ctx, b.id, next))
	testkit.Equal(t, "under the new policy", b.exec(t, "fetch "+model.URL).Stdout[:3], "403")
	testkit.Equal(t, "the old instance's route", b.exec(t, "fetch "+route).Stdout[:3], "404")
}

func TestRouteVerifiesTLS(t *testing.T) {
	t.Parallel()
	model := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.Proto) }))
	model.EnableHTTP2, model.Config.ErrorLog = true, log.New(io.Discard, "", 0)
	model.StartTLS()
	defer model.Close()
	b := networked(t, contract.EgressStrict, model.Listener.Addr().String())
	testkit.Equal(t, "an unknown authority", b.exec(t, "fetch "+b.openRoute(t, "m", model.URL)).Stdout[:3], "502")

	authority := filepath.Join(t.TempDir(), "authority.pem")
	testkit.Must(t, os.WriteFile(authority, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: model.Certificate().Raw}), 0o600))
	b.Provider = sandboxtest.Confined(t, local.Config{Dir: b.dir, Getenv: variables{"SSL_CERT_FILE": authority}.get})
	b.killProxy(t)
	testkit.Equal(t, "a trusted authority", b.exec(t, "fetch "+b.openRoute(t, "m", model.URL)).Stdout, "200 HTTP/2.0")
}

const workerToKillName = "worker-to-kill"

// workerToKill starts a sandbox's proxy and a stream through it, and waits to be killed.
func workerToKill(dir, id, modelURL string) error {
	ctx := context.Background()
	provider, err := local.New(ctx, local.Config{Dir: dir})
	if err != nil {
		return err
	}
	url, err := provider.OpenRoute(ctx, id, "m", modelRoute(modelURL))
	if err == nil {
		err = provider.StartProcess(ctx, id, "p", providers.Command{Script: "fetch " + url + "/stream"})
	}
	if err == nil {
		time.Sleep(testkit.Timeout) // The test kills this process. The sleep only bounds its life if the test dies first.
	}
	return err
}

func TestStreamOutlivesTheWorkerThatStartedTheProxy(t *testing.T) {
	t.Parallel()
	model := sandboxtest.NewServer(t)
	b := networked(t, contract.EgressStrict, model.Address)
	worker := exec.CommandContext(t.Context(), "/proc/self/exe", b.dir, b.id, model.URL)
	worker.Args[0], worker.Env, worker.SysProcAttr = workerToKillName, []string{}, &syscall.SysProcAttr{Setpgid: true}
	testkit.Must(t, worker.Start())
	testkit.Eventually(t, "the stream has begun", func() bool { return model.Requests.Load() == 1 })
	proxy := b.proxyPID(t)
	testkit.Must(t, syscall.Kill(-worker.Process.Pid, syscall.SIGKILL))
	_ = worker.Wait() // It reports the signal.

	b.openRoute(t, "m", model.URL)
	model.Release()
	text, _, exit := b.output(t, "p", "")
	testkit.Equal(t, "stream", text, "200 first second")
	testkit.Equal(t, "exit code, requests and proxy", []int{exit.Code, int(model.Requests.Load()), b.proxyPID(t)}, []int{0, 1, proxy})
}

func TestDeadProxyIsReplaced(t *testing.T) {
	t.Parallel()
	model, ctx := sandboxtest.NewServer(t), testkit.Context(t)
	b := networked(t, contract.EgressOpen, model.Address)
	kept, closed := b.openRoute(t, "kept", model.URL), b.openRoute(t, "closed", model.URL)
	testkit.Must(t, errors.Join(b.CloseRoute(ctx, b.id, "closed"), b.CloseRoute(ctx, b.id, "closed")))

	b.killProxy(t)
	testkit.Equal(t, "after an exec", b.exec(t, "fetch "+model.URL).Stdout, "200 hello")
	testkit.Equal(t, "URLs", []string{b.openRoute(t, "kept", model.URL), b.openRoute(t, "closed", model.URL)}, []string{kept, closed})
	testkit.Equal(t, "a route opened again", b.exec(t, "fetch "+kept).Stdout, "200 hello")
	testkit.Equal(t, "a closed route", b.exec(t, "fetch "+closed).Stdout[:3], "404")

	testkit.Must(t, b.StartProcess(ctx, b.id, "p", providers.Command{Script: "cat; fetch " + model.URL, Input: true}))
	b.killProxy(t)
	testkit.Must(t, b.CloseInput(ctx, b.id, "p"))
	text, _, _ := b.output(t, "p", "")
	testkit.Equal(t, "with only a reader of output", text, "200 hello")
}

func TestProxyEndsWithItsSandbox(t *testing.T) {
	t.Parallel()
	for name, end := range map[string]func(*testing.T, box){
		"destroyed": func(t *testing.T, b box) { testkit.Must(t, b.Destroy(testkit.Context(t), b.id)) },
		"destroyed while the proxy is frozen": func(t *testing.T, b box) {
			testkit.Must(t, errors.Join(syscall.Kill(b.proxyPID(t), syscall.SIGSTOP), b.Destroy(testkit.Context(t), b.id)))
		},
		"killed": func(t *testing.T, b box) { sandboxtest.Signal(t, sandboxtest.Sandboxes(t, b.dir)[0], syscall.SIGKILL) },
	} {
		t.Run(name, func(t *testing.T) {
			b := confined(t)
			b.exec(t, "true")
			proxy := b.proxyPID(t)
			end(t, b)
			testkit.Eventually(t, "the proxy has ended", func() bool { return syscall.Kill(proxy, 0) != nil })
			testkit.Eventually(t, "a route finds no sandbox", func() bool {
				return errors.Is(b.CloseRoute(t.Context(), b.id, "m"), providers.ErrNotFound)
			})
		})
	}
}

func TestRefusalsWarnRunningProcesses(t *testing.T) {
	t.Parallel()
	server, ctx := sandboxtest.NewServer(t), testkit.Context(t)
	b := networked(t, contract.EgressBlocked, server.Address)
	testkit.Must(t, b.StartProcess(ctx, b.id, "bystander", providers.Command{Script: "cat", Input: true}))
	script := "fetch " + server.URL + "; fetch " + b.openRoute(t, "m", server.URL)
	testkit.Must(t, b.StartProcess(ctx, b.id, "p", providers.Command{Script: script}))
	first := b.warnings(t, "p")
	if len(first) != 1 || !strings.Contains(first[0], "egress_denied the egress policy blocked refuses "+local.HostLoopback) {
		t.Errorf("two equal refusals gave %q", first)
	}

	b.exec(t, "NO_PROXY= fetch http://"+server.Address)
	testkit.Equal(t, "an ended process, read again", b.warnings(t, "p"), first)
	testkit.Must(t, b.CloseInput(ctx, b.id, "bystander"))
	testkit.Equal(t, "the bystander's warnings", len(b.warnings(t, "bystander")), 2)
	testkit.Equal(t, "requests", server.Requests.Load(), 0)
}

func TestGitClonesThroughTheProxy(t *testing.T) {
	t.Parallel()
	git, err := exec.LookPath("/usr/bin/git")
	if err != nil {
		t.Skip("it needs git")
	}
	origin := t.TempDir()
	prepare := exec.Command("sh", "-ec", `git init -q repo; cd repo; echo content > file; git add file
		git -c user.name=a -c user.email=a@localhost commit -qm one`)
	prepare.Dir, prepare.Env = origin, []string{"PATH=/usr/bin:/bin", "HOME=" + origin}
	testkit.Must(t, prepare.Run())
	server := httptest.NewServer(&cgi.Handler{
		Path: git, Args: []string{"http-backend"}, Env: []string{"GIT_PROJECT_ROOT=" + origin, "GIT_HTTP_EXPORT_ALL=1"},
	})
	defer server.Close()

	b := networked(t, contract.EgressOpen, server.Listener.Addr().String())
	cloned := b.exec(t, "NO_PROXY= no_proxy= git clone -q "+server.URL+"/repo && cat repo/file")
	testkit.Equal(t, "clone", cloned, contract.ExecReply{Stdout: "content\n"})
}

func TestHostHasNoProxy(t *testing.T) {
	t.Parallel()
	dir := sandboxtest.Dir(t)
	b := create(t, sandboxtest.Configured(t, local.Config{Dir: dir, Unconfined: true}), dir, spec())
	testkit.Equal(t, "claims", b.Describe().Gateway || b.Describe().Capabilities.Create.Egress != nil, false)
	testkit.Equal(t, "variables", b.exec(t, `echo "$HTTP_PROXY"`).Stdout, "\n")
	_, err := b.OpenRoute(testkit.Context(t), b.id, "m", providers.Route{})
	testkit.Refused(t, err, contract.Unsupported)
}

// BenchmarkFirstCommand includes the start of the sandbox's proxy.
func BenchmarkFirstCommand(b *testing.B) {
	provider := sandboxtest.Provider(b, sandboxtest.Dir(b))
	for b.Loop() {
		b.StopTimer()
		id, err := provider.Create(b.Context(), spec())
		testkit.Must(b, err)
		b.StartTimer()
		_, err = provider.Exec(b.Context(), id, providers.Command{Script: "true"})
		b.StopTimer()
		testkit.Must(b, errors.Join(err, provider.Destroy(b.Context(), id)))
		b.StartTimer()
	}
}
