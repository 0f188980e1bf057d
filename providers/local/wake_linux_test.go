package local_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/sandbox/supervisor"
	"github.com/agentmesh/agentmesh/internal/testutil/sandboxtest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/providers"
	"github.com/agentmesh/agentmesh/providers/local"
)

// lasting returns the spec of one generation of the sandbox "lasting".
func lasting(generation int) providers.Spec {
	s := spec()
	s.Token, s.Installation, s.Tenant, s.EnvironmentID = "lasting", "mine", "acme", "env_1"
	s.Generation, s.Lasting = generation, true
	s.Input.Env = map[string]string{"GENERATION": strconv.Itoa(generation)}
	return s
}

func (b box) instance(generation int) providers.Instance {
	return providers.Instance{SandboxID: b.id, Generation: generation}
}

func (b box) path() string { return filepath.Join(b.dir, "sandboxes", b.Describe().Name+"-"+b.id) }

func (b box) wake(t *testing.T, spec providers.Spec) {
	t.Helper()
	testkit.Must(t, b.Wake(testkit.Context(t), b.id, spec))
	testkit.Must(t, b.Probe(testkit.Context(t), b.id))
}

func (b box) state(t *testing.T) providers.State {
	state, err := b.State(testkit.Context(t), b.id)
	testkit.Must(t, err)
	return state
}

func (b box) killSupervisor(t *testing.T) {
	sandboxtest.Signal(t, b.path(), syscall.SIGKILL)
	testkit.Eventually(t, "the supervisor has died", func() bool { return b.state(t) == providers.Stopped })
}

// shownIn says which of the provider's lists have the sandbox.
func (b box) shownIn(t *testing.T) string {
	ctx := testkit.Context(t)
	var shown []string
	note := func(name string, list iter.Seq2[providers.Sandbox, error]) {
		for sandbox, err := range list {
			testkit.Must(t, err)
			if sandbox.ID == b.id {
				shown = append(shown, name)
			}
		}
	}
	note("all", b.List(ctx, providers.Filter{Installation: "mine"}))
	note("awake", b.List(ctx, providers.Filter{Installation: "mine", Awake: true}))
	note("dead", b.Dead(ctx))
	return strings.Join(shown, " ")
}

// put writes a file on behalf of the first generation.
func (b box) put(t *testing.T, path, content string) error {
	file := providers.File{Path: path, Mode: 0o600, Size: int64(len(content)), ModTime: time.Now()}
	return b.ChangeFiles(testkit.Context(t), b.instance(1), func(yield func(providers.FileChange, error) bool) {
		yield(providers.FileChange{File: file, Content: strings.NewReader(content)}, nil)
	})
}

// startDaemon starts a process that has left its session, its parent and its variables behind, and returns a test of whether it runs.
func (b box) startDaemon(t *testing.T) (runs func() bool) {
	b.exec(t, `rm -f ready; setsid env -i flock daemon sh -c 'echo > ready; exec sleep 600' >/dev/null 2>&1 &`)
	b.awaitFile(t, "ready")
	return func() bool {
		lock, err := os.Open(filepath.Join(b.path(), "workspace", "daemon"))
		testkit.Must(t, err)
		defer lock.Close()
		return syscall.Flock(int(lock.Fd()), syscall.LOCK_SH|syscall.LOCK_NB) != nil
	}
}

func TestStopAndWake(t *testing.T) {
	t.Parallel()
	onBoth(t, func(t *testing.T, b box) {
		ctx := testkit.Context(t)
		b = create(t, b.Provider, b.dir, lasting(1))
		b.exec(t, `echo work > file; echo memory > ~/file; rm -r ~/.config; touch "${TMPDIR:-/tmp}/file"`)
		daemonRuns := b.startDaemon(t)
		testkit.Equal(t, "lists of a running sandbox", b.shownIn(t), "all awake")

		for range 2 {
			testkit.Must(t, b.Stop(ctx, b.instance(1)))
		}
		testkit.Equal(t, "the daemon runs after a stop", daemonRuns(), false)
		testkit.Equal(t, "lists of a stopped sandbox", b.shownIn(t), "all")
		_, err := os.Stat(filepath.Join(b.dir, "sandboxes.awake", filepath.Base(b.path())))
		testkit.Equal(t, "it has left the index", errors.Is(err, os.ErrNotExist), true)
		create(t, b.Provider, b.dir, lasting(1))
		testkit.Must(t, b.Wake(ctx, b.id, lasting(1)))
		testkit.Equal(t, "a probe after repeats of the stopped generation", b.Probe(ctx, b.id), providers.ErrNotFound)
		testkit.Must(t, b.put(t, "workspace/restored", "at rest\n"))

		var wakers sync.WaitGroup
		for range 6 {
			wakers.Go(func() {
				err := b.Wake(ctx, b.id, lasting(2))
				err = errors.Join(err, b.StartProcess(ctx, b.id, "once", providers.Command{Script: "echo ran >> runs", Generation: 2}))
				if err != nil {
					t.Error(err)
				}
			})
		}
		wakers.Wait()
		b.output(t, "once", "")
		const look = `echo $GENERATION; echo more >> restored; cat file ~/file restored runs; ls -A ~; ls -A "${TMPDIR:-/tmp}"`
		testkit.Equal(t, "what the second instance finds", b.exec(t, look).Stdout, "2\nwork\nmemory\nat rest\nmore\nran\nfile\n")

		daemonRuns = b.startDaemon(t)
		late := providers.Command{Script: "touch late", Generation: 1}
		_, execErr := b.Exec(ctx, b.id, late)
		for call, err := range map[string]error{
			"exec": execErr, "start": b.StartProcess(ctx, b.id, "late", late), "change": b.put(t, "workspace/late", ""),
			"stop": b.Stop(ctx, b.instance(1)), "end": b.EndProcesses(ctx, b.instance(1)),
		} {
			testkit.Equal(t, "a late "+call, err, providers.ErrNotFound)
		}
		create(t, b.Provider, b.dir, lasting(1))
		b.wake(t, lasting(1))
		b.holds(t, map[string]string{"late calls had no effect": `[ $GENERATION = 2 ] && [ ! -e late ]`})
		testkit.Equal(t, "the daemon runs after late calls", daemonRuns(), true)

		b.exec(t, "chmod 500 . ~")
		b.wake(t, lasting(3))
		testkit.Equal(t, "the daemon runs after a wake for the next generation", daemonRuns(), false)
		b.exec(t, "chmod 700 . ~")

		daemonRuns = b.startDaemon(t)
		b.killSupervisor(t)
		testkit.Must(t, os.RemoveAll(filepath.Join(b.dir, "sandboxes.awake"))) // A power loss can take the index.
		testkit.Must(t, b.Wake(ctx, b.id, lasting(3)))
		testkit.Equal(t, "lists of a dead sandbox", b.shownIn(t), "all awake dead")
		testkit.Must(t, b.EndProcesses(ctx, b.instance(4)))
		testkit.Equal(t, "the daemon runs after its supervisor was killed", daemonRuns(), false)
		testkit.Equal(t, "lists of a dead sandbox that was stopped", b.shownIn(t), "all")
		b.wake(t, lasting(4))

		testkit.Must(t, b.Stop(ctx, b.instance(0)))
		testkit.Must(t, supervisor.RemoveTree(filepath.Join(b.path(), "workspace")))
		testkit.Equal(t, "a wake without the workspace", b.Wake(ctx, b.id, lasting(5)), providers.ErrNotFound)
		testkit.Must(t, b.Destroy(ctx, b.id))
		testkit.Equal(t, "the state after a destroy", b.state(t), providers.Absent)
		testkit.Equal(t, "a wake after a destroy", b.Wake(ctx, b.id, lasting(6)), providers.ErrNotFound)
	})
}

func TestReadingThatADestroyOvertakesFails(t *testing.T) {
	t.Parallel()
	b, ctx := confined(t), testkit.Context(t)
	b.exec(t, "touch a b")
	err := b.ReadFiles(ctx, b.instance(0), []string{"workspace/a", "workspace/b"}, false, func(providers.File, io.Reader) error {
		return b.Destroy(ctx, b.id)
	})
	testkit.Equal(t, "the error", err, providers.ErrNotFound)
}

// The copy has the pids of a sandbox that still runs, as a data directory has other processes' pids after a reboot.
func TestSandboxWakesInACopyThatLostItsOwners(t *testing.T) {
	t.Parallel()
	onBoth(t, func(t *testing.T, b box) {
		b = create(t, b.Provider, b.dir, lasting(1))
		b.exec(t, `mkdir -m 700 private; echo work > private/file`)
		daemonRuns := b.startDaemon(t)
		copied := b.copyWithoutOwners(t)
		testkit.Equal(t, "lists of the copy", copied.shownIn(t), "all awake dead")
		copied.wake(t, lasting(2))
		testkit.Equal(t, "the copy's file", copied.exec(t, `echo more >> private/file; cat private/file`).Stdout, "work\nmore\n")
		testkit.Must(t, copied.Destroy(testkit.Context(t), b.id))
		testkit.Equal(t, "the original's file", b.exec(t, `cat private/file`).Stdout, "work\n")
		testkit.Equal(t, "the original's daemon runs", daemonRuns(), true)
	})
}

func (b box) copyWithoutOwners(t *testing.T) box {
	dir := sandboxtest.Dir(t)
	const script = `tar -C "$1" -c --exclude=work . | tar -C "$2" -xp --no-same-owner`
	if output, err := exec.CommandContext(t.Context(), "sh", "-c", script, "sh", b.dir, dir).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	return box{sandboxtest.Configured(t, local.Config{Dir: dir, Unconfined: b.Describe().Name == local.HostName}), dir, b.id}
}

func TestStoppedSandboxKeepsItsImage(t *testing.T) {
	t.Parallel()
	dir, ctx := sandboxtest.Dir(t), testkit.Context(t)
	provider := sandboxtest.Confined(t, local.Config{Dir: dir})
	onImage := func(generation int) providers.Spec {
		s := lasting(generation)
		s.Input.Workspace.Image = imageDigest
		return s
	}
	testkit.Must(t, provider.LoadImage(ctx, imageDigest, bytes.NewReader(shellImage(t))))
	b := create(t, provider, dir, onImage(1))
	const users = `while read -r line; do echo "$line"; done < /etc/passwd`
	before := b.exec(t, `echo installed > /etc/tool; `+users).Stdout
	testkit.Must(t, b.Stop(ctx, b.instance(1)))

	b = b.copyWithoutOwners(t)
	imagesAfterAnIdleDay := func() int {
		locks, _ := filepath.Glob(filepath.Join(b.dir, "images", "*.lock"))
		testkit.Must(t, os.Chtimes(locks[0], time.Time{}, time.Now().Add(-24*time.Hour)))
		b.shownIn(t)
		images, _ := filepath.Glob(filepath.Join(b.dir, "images", "*-synced"))
		return len(images)
	}
	for range 2 {
		testkit.Equal(t, "images while the sandbox is stopped", imagesAfterAnIdleDay(), 1)
	}
	b.wake(t, onImage(2))
	after := b.exec(t, `read -r x < /etc/tool; : >> /etc/tool && echo $x; `+users).Stdout
	testkit.Equal(t, "the system after a wake", after, "installed\n"+before)
	testkit.Must(t, b.Destroy(ctx, b.id))
	testkit.Equal(t, "images after the destroy", imagesAfterAnIdleDay(), 0)
}

func TestSharedFolderInTheHomeOutlastsARestoreButNotALink(t *testing.T) {
	if !sandboxtest.Isolated(t) {
		return
	}
	dir, elsewhere, ctx := sandboxtest.Dir(t), t.TempDir(), testkit.Context(t)
	testkit.Must(t, syscall.Mount("tmpfs", "/home", "tmpfs", 0, "size=1m"))
	testkit.Must(t, os.MkdirAll("/home/agent/tools/v1/bin", 0o755))
	b := create(t, sandboxtest.Confined(t, local.Config{Dir: dir, Share: []string{"/home/agent/tools/v1"}}), dir, lasting(1))
	b.exec(t, "touch ~/tools/own")
	testkit.Must(t, b.ChangeFiles(ctx, b.instance(1), func(yield func(providers.FileChange, error) bool) {
		yield(providers.FileChange{File: providers.File{Path: "home/tools"}, Remove: true}, nil)
	}))
	b.holds(t, map[string]string{"a removal leaves only the mount": `[ -d ~/tools/v1/bin ] && [ ! -e ~/tools/own ]`})

	testkit.Must(t, errors.Join(os.Chmod(filepath.Dir(elsewhere), 0o755), os.Chmod(elsewhere, 0o777)))
	b.exec(t, fmt.Sprintf(`mv ~/tools ~/moved && ln -s %q ~/tools`, elsewhere))
	b.wake(t, lasting(2))
	b.holds(t, map[string]string{"the link stays": `[ -L ~/tools ]`})
	made, err := os.ReadDir(elsewhere)
	testkit.Must(t, err)
	testkit.Equal(t, "entries made where the link leads on the host", len(made), 0)
}

func TestFullDiskRefusesChangesButLetsASandboxWake(t *testing.T) {
	if !sandboxtest.Isolated(t) {
		return
	}
	dir, ctx := sandboxtest.SmallDisk(t, 4), testkit.Context(t)
	b := create(t, sandboxtest.Provider(t, dir), dir, lasting(1))
	b.exec(t, `echo old > file`)
	testkit.Refused(t, b.put(t, "workspace/file", strings.Repeat("x", 5<<20)), contract.ResourceExhausted)
	testkit.Must(t, b.put(t, "workspace/fits", strings.Repeat("x", 2<<20)))
	b.exec(t, `cat /dev/zero > filler`)
	testkit.Must(t, b.Stop(ctx, b.instance(1)))
	filler, err := os.Create(filepath.Join(dir, "filler")) // It takes what the stop has freed.
	testkit.Must(t, err)
	defer filler.Close()
	for err == nil {
		_, err = filler.WriteString("x")
	}
	b.wake(t, lasting(2))
	testkit.Equal(t, "the file", b.exec(t, `rm filler; cat file`).Stdout, "old\n")
}

// BenchmarkWakeBesideCreate measures both until the sandbox has answered a probe.
func BenchmarkWakeBesideCreate(b *testing.B) {
	provider, ctx := sandboxtest.Provider(b, sandboxtest.Dir(b)), b.Context()
	var creating, waking time.Duration
	for b.Loop() {
		s := spec()
		began := time.Now()
		id, err := provider.Create(ctx, s)
		testkit.Must(b, errors.Join(err, provider.Probe(ctx, id)))
		creating += time.Since(began)
		testkit.Must(b, provider.Stop(ctx, providers.Instance{SandboxID: id}))
		s.Generation++
		began = time.Now()
		testkit.Must(b, errors.Join(provider.Wake(ctx, id, s), provider.Probe(ctx, id)))
		waking += time.Since(began)
		testkit.Must(b, provider.Destroy(ctx, id))
	}
	b.ReportMetric(creating.Seconds()*1000/float64(b.N), "ms/create")
	b.ReportMetric(waking.Seconds()*1000/float64(b.N), "ms/wake")
}
