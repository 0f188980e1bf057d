package local_test

import (
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/sandboxtest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/providers"
	"github.com/agentmesh/agentmesh/providers/local"
)

func TestMain(m *testing.M) {
	if os.Args[0] == workerToKillName {
		panic(workerToKill(os.Args[1], os.Args[2], os.Args[3]))
	}
	goleak.VerifyTestMain(m)
}

// box is a sandbox under test.
type box struct {
	*local.Provider
	dir, id string
}

// variables stand for a worker's environment.
type variables map[string]string

func (v variables) get(name string) string { return v[name] }

func spec() providers.Spec {
	return providers.Spec{Token: rand.Text(), Deadline: time.Now().Add(10 * time.Minute)}
}

func create(t *testing.T, provider *local.Provider, dir string, spec providers.Spec) box {
	id, err := provider.Create(testkit.Context(t), spec)
	testkit.Must(t, err)
	return box{provider, dir, id}
}

// onBoth runs a test on a fresh sandbox of each provider.
func onBoth(t *testing.T, test func(*testing.T, box)) {
	t.Run("local", func(t *testing.T) { test(t, confined(t)) })
	t.Run("host", func(t *testing.T) {
		dir := sandboxtest.Dir(t)
		test(t, create(t, sandboxtest.Configured(t, local.Config{Dir: dir, Unconfined: true}), dir, spec()))
	})
}

func confined(t *testing.T) box {
	dir := sandboxtest.Dir(t)
	return create(t, sandboxtest.Confined(t, local.Config{Dir: dir}), dir, spec())
}

func (b box) exec(t *testing.T, script string) contract.ExecReply {
	t.Helper()
	reply, err := b.Exec(testkit.Context(t), b.id, providers.Command{Script: script})
	testkit.Must(t, err)
	return reply
}

// output returns a process's standard output after an offset, the offsets within it, and its exit.
func (b box) output(t *testing.T, name, offset string) (text string, offsets []string, exit providers.Exit) {
	t.Helper()
	var all strings.Builder
	for output, err := range b.ProcessOutput(testkit.Context(t), b.id, name, offset) {
		testkit.Must(t, err)
		if output.Exit != nil {
			return all.String(), offsets, *output.Exit
		}
		all.Write(output.Data)
		offsets = append(offsets, output.Offset)
	}
	t.Fatal("the output ended without an exit")
	return "", nil, exit
}

func (b box) awaitFile(t *testing.T, path string) {
	t.Helper()
	testkit.Eventually(t, path+" exists", func() bool { return b.exec(t, "test -s "+path).ExitCode == 0 })
}

// holds runs a script for each claim, and reports the claims whose scripts fail.
func (b box) holds(t *testing.T, claims map[string]string) {
	t.Helper()
	for claim, script := range claims {
		if reply := b.exec(t, script); reply.ExitCode != 0 {
			t.Errorf("not true: %s: %.2000v", claim, fmt.Sprintf("%+v", reply))
		}
	}
}

func TestConfinement(t *testing.T) {
	b := confined(t)
	hostFile := filepath.Join(b.dir, "host-id")
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testkit.Must(t, err)
	defer listener.Close()
	t.Setenv("WORKER_SECRET", "1")
	neighbour := create(t, b.Provider, b.dir, spec())
	neighbour.exec(t, "echo mine > file; echo mine > /tmp/file")

	b.holds(t, map[string]string{
		"it runs as an ordinary user":          `[ "$(id -un):$(id -u):$PWD" = agent:1000:/workspace ]`,
		"that user is not the host's root":     `read -r inside outside count < /proc/self/uid_map && [ "$outside" != 0 ]`,
		"it has no capabilities":               `[ "$(grep -c '^Cap.*0000000000000000$' /proc/self/status)" = 5 ]`,
		"it can gain no privileges":            `grep -q '^NoNewPrivs:.1' /proc/self/status`,
		"the data directory is hidden":         `[ ! -e '` + hostFile + `' ] && [ ! -e /root ] && [ "$(ls /home)" = agent ]`,
		"the system is read-only":              `[ ! -w /usr ] && [ ! -w / ] && [ ! -w /etc/passwd ]`,
		"its own directories are writable":     `touch a ~/a /tmp/a /dev/shm/a`,
		"a neighbour's files are its own":      `[ ! -e /tmp/file ] && [ ! -e file ]`,
		"it has a loopback and no routes":      `grep -q 127.0.0.1 /proc/net/fib_trie && [ "$(wc -l < /proc/net/route)" -le 1 ]`,
		"the host's sockets are not in it":     fmt.Sprintf(`! grep -qi ':%04x ' /proc/net/tcp`, listener.Addr().(*net.TCPAddr).Port),
		"the host's processes are not in it":   `grep -q agentmesh-supervisor /proc/1/cmdline && [ $$ -lt 1000 ]`,
		"the supervisor's files are private":   `! ls /proc/1/fd && ! cat /proc/1/environ`,
		"it inherits no descriptors":           `[ ! -e /proc/$$/fd/3 ] && [ ! -e /proc/$$/fd/4 ] && [ ! -e /proc/$$/fd/5 ]`,
		"it inherits none of the worker's env": `[ -z "$WORKER_SECRET$GOMAXPROCS" ]`,
	})

	b.exec(t, `for signal in TERM INT HUP QUIT KILL STOP; do kill -s $signal 1; done`)
	testkit.Must(t, b.Probe(testkit.Context(t), b.id))
}

func TestCreateIsIdempotentByToken(t *testing.T) {
	t.Parallel()
	onBoth(t, func(t *testing.T, b box) {
		ctx, shared := testkit.Context(t), spec()
		shared.Input = contract.CreateInput{
			Env: map[string]string{"A": "plain"}, Secrets: contract.Secrets{Values: map[string]string{"B": "it's $ecret"}},
		}
		var creators sync.WaitGroup
		for range 8 {
			creators.Go(func() {
				if id, err := b.Create(ctx, shared); err != nil || id != shared.Token {
					t.Errorf("got %q, %v", id, err)
				}
			})
		}
		creators.Wait()
		testkit.Equal(t, "sandboxes", len(sandboxtest.Sandboxes(t, b.dir)), 2)
		b.id = shared.Token
		testkit.Equal(t, "variables", b.exec(t, `echo "$A $B"`).Stdout, "plain it's $ecret\n")
	})
}

func TestDeepDataDirectory(t *testing.T) {
	t.Parallel()
	dir := filepath.Join(t.TempDir(), strings.Repeat("long name ", 20))
	b := create(t, sandboxtest.Provider(t, dir), dir, spec())
	testkit.Equal(t, "output", b.exec(t, "echo ok").Stdout, "ok\n")
	testkit.Must(t, b.Destroy(testkit.Context(t), b.id))
}

func TestDestroyLeavesNothing(t *testing.T) {
	t.Parallel()
	onBoth(t, func(t *testing.T, b box) {
		ctx := testkit.Context(t)
		b.exec(t, `mkdir -p locked/in && touch locked/in/f && chmod 0 locked/in locked; while :; do date > busy; done >/dev/null 2>&1 &`)
		testkit.Must(t, b.Destroy(ctx, b.id))
		testkit.Must(t, b.Destroy(ctx, b.id))
		testkit.Equal(t, "sandboxes", len(sandboxtest.Sandboxes(t, b.dir)), 0)
		_, lookupErr := b.Lookup(ctx, b.id)
		if probeErr := b.Probe(ctx, b.id); !errors.Is(lookupErr, providers.ErrNotFound) || !errors.Is(probeErr, providers.ErrNotFound) {
			t.Errorf("look-up: %v; probe: %v", lookupErr, probeErr)
		}
	})
}

func TestDestroyEndsAFrozenSupervisor(t *testing.T) {
	t.Parallel()
	dir := sandboxtest.Dir(t)
	b := create(t, sandboxtest.Provider(t, dir), dir, spec())
	sandboxtest.Signal(t, sandboxtest.Sandboxes(t, dir)[0], syscall.SIGSTOP)
	testkit.Must(t, b.Destroy(testkit.Context(t), b.id))
	testkit.Equal(t, "sandboxes", len(sandboxtest.Sandboxes(t, dir)), 0)
}

func TestSandboxEndsAtItsDeadlineAndIsNotRevived(t *testing.T) {
	t.Parallel()
	dir, brief, ctx := sandboxtest.Dir(t), spec(), testkit.Context(t)
	brief.Deadline = time.Now()
	b := create(t, sandboxtest.Provider(t, dir), dir, brief)
	testkit.Eventually(t, "the sandbox has ended", func() bool { return errors.Is(b.Probe(ctx, b.id), providers.ErrNotFound) })
	create(t, b.Provider, dir, brief)
	if err := b.Probe(ctx, b.id); !errors.Is(err, providers.ErrNotFound) {
		t.Errorf("a supervisor that has forgotten its runs answered: %v", err)
	}
}

func TestExec(t *testing.T) {
	t.Parallel()
	onBoth(t, func(t *testing.T, b box) {
		ctx := testkit.Context(t)
		streams := b.exec(t, `mkdir sub; echo out; echo err >&2; cat; exit 7`)
		testkit.Equal(t, "streams", streams, contract.ExecReply{ExitCode: 7, Stdout: "out\n", Stderr: "err\n"})
		testkit.Equal(t, "a signal", b.exec(t, `kill -TERM $$`).ExitCode, 128+15)
		testkit.Equal(t, "a leading dash", b.exec(t, `-x`).ExitCode, 127)
		testkit.Equal(t, "a background child", b.exec(t, `sleep 600 & echo left`).Stdout, "left\n")
		long := b.exec(t, "echo "+strings.Repeat("x", 400_000)+"; exit 3")
		testkit.Equal(t, "a script longer than an argument", []int{len(long.Stdout), long.ExitCode}, []int{400_001, 3})
		flood := b.exec(t, `yes | head -c 3000000`)
		testkit.Equal(t, "a flood", flood.Truncated && len(flood.Stdout) == contract.MaxBulkBytes, true)

		reply, err := b.Exec(ctx, b.id, providers.Command{Script: `echo "$X ${PWD##*/}"`, Cwd: "sub", Env: map[string]string{"X": "a;b"}})
		testkit.Must(t, err)
		testkit.Equal(t, "cwd and env", reply.Stdout, "a;b sub\n")
		reply, err = b.Exec(ctx, b.id, providers.Command{Script: `sleep 600`, Timeout: 50})
		testkit.Must(t, err)
		testkit.Equal(t, "a timeout", reply, contract.ExecReply{ExitCode: 128 + 9, TimedOut: true})
		for _, cwd := range []string{"missing", ".."} {
			_, err = b.Exec(ctx, b.id, providers.Command{Script: "true", Cwd: cwd})
			testkit.Equal(t, "field", testkit.Refused(t, err, contract.InvalidArgument).Field, "cwd")
		}
	})
}

func TestFilesStayInTheWorkspace(t *testing.T) {
	t.Parallel()
	onBoth(t, func(t *testing.T, b box) {
		ctx, content := testkit.Context(t), []byte("\xef\xbb\xbfa\r\n\x00\xff")
		const odd = "new dir/é?&#%41 $(x).txt"
		testkit.Must(t, b.WriteFile(ctx, b.id, odd, content))
		outside := filepath.Join(b.dir, "outside")
		testkit.Must(t, os.WriteFile(outside, []byte("host"), 0o666))
		b.exec(t, `ln -s "$PWD/new dir" absolute; ln -s '`+outside+`' out; ln -s .. up; mkfifo pipe; head -c 524289 /dev/zero > big`)

		for _, path := range []string{odd, "./x/../" + odd, "absolute/" + filepath.Base(odd)} {
			got, err := b.ReadFile(ctx, b.id, path)
			testkit.Must(t, err)
			testkit.Equal(t, path, got, content)
		}
		for _, path := range []string{"../alive", "../../../outside", outside, "out", "up/alive", "pipe", "new dir", "."} {
			_, err := b.ReadFile(ctx, b.id, path)
			testkit.Refused(t, err, contract.InvalidArgument)
			testkit.Refused(t, b.WriteFile(ctx, b.id, path, content), contract.InvalidArgument)
		}
		_, err := b.ReadFile(ctx, b.id, "missing")
		testkit.Refused(t, err, contract.NotFound)
		_, err = b.ReadFile(ctx, b.id, "big")
		testkit.Refused(t, err, contract.TooLarge)
		untouched, _ := os.ReadFile(outside)
		testkit.Equal(t, "the host's file", string(untouched), "host")
	})
}

func TestProcessesStartOnceAndReplay(t *testing.T) {
	t.Parallel()
	onBoth(t, func(t *testing.T, b box) {
		ctx, command := testkit.Context(t), providers.Command{Script: `echo ran >> runs; seq 1 50000; exit 4`}
		testkit.Must(t, errors.Join(b.StartProcess(ctx, b.id, "p", command), b.StartProcess(ctx, b.id, "p", command)))
		text, offsets, exit := b.output(t, "p", "")
		testkit.Equal(t, "exit", exit, providers.Exit{Code: 4})
		testkit.Equal(t, "lines", strings.Count(text, "\n"), 50000)
		rest, restOffsets, _ := b.output(t, "p", offsets[1])
		testkit.Equal(t, "offsets after a reattach", restOffsets, offsets[2:])
		testkit.Equal(t, "text after a reattach", strings.HasSuffix(text, rest) && len(rest) < len(text), true)

		testkit.Must(t, errors.Join(b.ReleaseProcess(ctx, b.id, "p"), b.StartProcess(ctx, b.id, "p", command)))
		testkit.Must(t, errors.Join(b.KillProcess(ctx, b.id, "never"), b.StartProcess(ctx, b.id, "never", command)))
		_, _, exit = b.output(t, "never", "")
		testkit.Equal(t, "exit of one killed first", exit, providers.Exit{Killed: true})
		testkit.Equal(t, "runs", b.exec(t, "cat runs").Stdout, "ran\n")
		for _, err := range b.ProcessOutput(ctx, b.id, "p", "") {
			if !errors.Is(err, providers.ErrNoProcess) {
				t.Errorf("a released process gave %v", err)
			}
		}
	})
}

func TestOutputPastTheBacklogIsHeldBackNotLost(t *testing.T) {
	t.Parallel()
	dir, ctx := sandboxtest.Dir(t), testkit.Context(t)
	b := create(t, sandboxtest.Provider(t, dir), dir, spec())
	script := `head -c 30000000 /dev/zero; echo . > early; head -c 10000000 /dev/zero; echo . > late`
	testkit.Must(t, b.StartProcess(ctx, b.id, "p", providers.Command{Script: script}))
	b.awaitFile(t, "early")
	testkit.Equal(t, "finished without a reader", b.exec(t, "test -e late").ExitCode == 0, false)
	text, _, exit := b.output(t, "p", "")
	testkit.Equal(t, "bytes and exit code", []int{len(text), exit.Code}, []int{40_000_000, 0})
}

func TestChattyOutputIsGathered(t *testing.T) {
	t.Parallel()
	const lines = 150_000
	dir := sandboxtest.Dir(t)
	b := create(t, sandboxtest.Provider(t, dir), dir, spec())
	script := fmt.Sprintf(`i=0; while [ $i -lt %d ]; do i=$((i + 1)); echo x; j=0; while [ $j -lt 5 ]; do j=$((j + 1)); done; done`, lines)
	testkit.Must(t, b.StartProcess(testkit.Context(t), b.id, "p", providers.Command{Script: script}))
	text, pieces, _ := b.output(t, "p", "")
	if text != strings.Repeat("x\n", lines) || len(pieces) > lines/6 {
		t.Errorf("%d bytes came in %d pieces", len(text), len(pieces))
	}
}

func TestKillEndsTheWholeTreeAndNothingElse(t *testing.T) {
	t.Parallel()
	if runtime.GOOS != "linux" {
		t.Skip("only Linux can find processes that have left their group")
	}
	onBoth(t, func(t *testing.T, b box) {
		ctx := testkit.Context(t)
		b.exec(t, `sleep 600 >/dev/null 2>&1 & echo $! > bystander`)
		script := `trap '' TERM; sleep 600 & echo $! > child; (setsid sh -c 'echo $$ > daemon; exec sleep 600' &); wait`
		testkit.Must(t, b.StartProcess(ctx, b.id, "p", providers.Command{Script: script}))
		b.awaitFile(t, "daemon")
		testkit.Must(t, b.KillProcess(ctx, b.id, "p"))
		_, _, exit := b.output(t, "p", "")
		testkit.Equal(t, "killed", exit.Killed, true)
		testkit.Eventually(t, "only the bystander lives", func() bool {
			return b.exec(t, `for p in child daemon bystander; do kill -0 $(cat $p) && echo $p; done`).Stdout == "bystander\n"
		})
	})
}

// An orphan is known by its environment. Linux does not show that in the middle of an exec, nor to a thread with other Landlock rules.
func TestKillFindsEveryOrphan(t *testing.T) {
	t.Parallel()
	if runtime.GOOS != "linux" {
		t.Skip("only Linux can find processes that have left their group")
	}
	// A large environment takes longer both to read and to pass on.
	const script = `export padding="$(seq 20000)" again='[ $1 -lt 20000 ] && exec sh -c "$again" sh $(($1 + 1)); exec sleep 600'
(setsid sh -c 'echo $$ >orphan; exec sh -c "$again" sh 0' >/dev/null 2>&1 &); sleep 600`
	onBoth(t, func(t *testing.T, b box) {
		for i := range 15 {
			ctx, name := testkit.Context(t), fmt.Sprint("p", i)
			testkit.Must(t, b.StartProcess(ctx, b.id, name, providers.Command{Script: script}))
			b.awaitFile(t, "orphan")
			testkit.Must(t, b.KillProcess(ctx, b.id, name))
			testkit.Equal(t, "the orphan lives", b.exec(t, "grep -s 'State:.[RSD]' /proc/$(cat orphan)/status; rm orphan").Stdout, "")
		}
	})
}

func BenchmarkCreateToReady(b *testing.B) {
	provider := sandboxtest.Provider(b, sandboxtest.Dir(b))
	for b.Loop() {
		id, err := provider.Create(b.Context(), spec())
		testkit.Must(b, errors.Join(err, provider.Probe(b.Context(), id)))
		b.StopTimer()
		testkit.Must(b, provider.Destroy(b.Context(), id))
		b.StartTimer()
	}
}
