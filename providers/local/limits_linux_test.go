package local_test

import (
	"crypto/rand"
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/sandboxtest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/providers"
	"github.com/agentmesh/agentmesh/providers/local"
)

// holdMemory returns a script that holds some megabytes until it is killed. tail keeps a line until it has ended.
func holdMemory(megabytes int) string {
	return fmt.Sprintf("{ head -c %dM /dev/zero; sleep 60; } | tail -n 1", megabytes)
}

func limited(t *testing.T, config local.Config, resources contract.Resources) box {
	if config.Dir == "" {
		config.Dir = sandboxtest.Dir(t)
	}
	asked := spec()
	asked.Input.Resources = resources
	return create(t, sandboxtest.Confined(t, config), config.Dir, asked)
}

// needs skips a test whose program the sandbox lacks. In CI it fails the test instead.
func (b box) needs(t *testing.T, program string) {
	t.Helper()
	if b.exec(t, "command -v "+program).ExitCode == 0 {
		return
	}
	if os.Getenv("CI") != "" {
		t.Fatal("this machine has no " + program)
	}
	t.Skip("this machine has no " + program)
}

func (b box) begin(t *testing.T, script string) (name string) {
	name = rand.Text()
	testkit.Must(t, b.StartProcess(testkit.Context(t), b.id, name, providers.Command{Script: script}))
	return name
}

// passes checks that a script fails for a limit whose message has the given words.
func (b box) passes(t *testing.T, script string, reason contract.Reason, words string) {
	t.Helper()
	_, _, exit := b.output(t, b.begin(t, script), "")
	testkit.Equal(t, "the reason of "+script, exit.Breach.Reason, reason)
	testkit.Contains(t, "the message of "+script, exit.Breach.Message, words)
}

// stays checks that a script ends well.
func (b box) stays(t *testing.T, script string) {
	t.Helper()
	_, _, exit := b.output(t, b.begin(t, script), "")
	testkit.Equal(t, "the exit of "+script, exit, providers.Exit{})
}

// outlives checks that a command is warned of a hog which an ended command has left behind, and goes on.
func (b box) outlives(t *testing.T, hog, code string) {
	t.Helper()
	ctx := testkit.Context(t)
	b.stays(t, "mkfifo /tmp/go /tmp/done")
	b.stays(t, "(read _ </tmp/go; "+hog+") >/dev/null 2>&1 &")
	warned := ""
	for output, err := range b.ProcessOutput(ctx, b.id, b.begin(t, "echo >/tmp/go; read _ </tmp/done"), "") {
		testkit.Must(t, err)
		if output.Warning != nil && warned == "" {
			warned = output.Warning.Code
			b.exec(t, "echo >/tmp/done; rm /tmp/go /tmp/done")
		} else if output.Exit != nil {
			testkit.Equal(t, "the bystander's exit", *output.Exit, providers.Exit{})
		}
	}
	testkit.Equal(t, "the bystander's warning", warned, code)
}

func TestMemoryIsLimited(t *testing.T) {
	t.Parallel()
	b := limited(t, local.Config{}, contract.Resources{MemoryMB: 48})
	b.passes(t, holdMemory(100)+"; sleep 60", contract.ReasonOutOfMemory, "48 MB of memory")
	b.outlives(t, holdMemory(100), contract.WarningOutOfMemory)

	reply := b.exec(t, holdMemory(100))
	testkit.Equal(t, "an exec's status", reply.ExitCode, 137)
	testkit.Contains(t, "an exec's error", reply.Stderr, "48 MB of memory")

	// Eight subshells share their parent's 10 MB, which counts once.
	b.stays(t, `big=$(head -c 10M /dev/zero | tr '\0' x); for i in $(seq 8); do (sleep 0.3; :) & done; wait`)

	// /dev/shm counts, and cannot take the room of the command that empties it.
	b.passes(t, "head -c 100M /dev/zero >/dev/shm/big; "+holdMemory(30), contract.ReasonOutOfMemory, "48 MB of memory")
	b.stays(t, "rm /dev/shm/big")
}

func TestMemoryThatNoProcessMapsIsLimited(t *testing.T) {
	t.Parallel()
	b := limited(t, local.Config{}, contract.Resources{MemoryMB: 48})
	b.needs(t, "perl")
	memfd := fmt.Sprintf(`open F, ">&=", syscall(%d, $name = "hog", 0); print F "x" x 1e6 for 1..100`, unix.SYS_MEMFD_CREATE)
	const segment = `$id = shmget(0, 1e8, 0600); shmwrite($id, "x" x 1e6, $_ * 1e6, 1e6) for 0..99`
	for _, hog := range []string{memfd, segment} {
		b.passes(t, "perl -e '"+hog+"; sleep 60'", contract.ReasonOutOfMemory, "48 MB of memory")
		b.stays(t, "test $(wc -l </proc/sysvipc/shm) = 1")
	}
}

func TestMemoryOfAProgramThatSpawnsCountsOnce(t *testing.T) {
	t.Parallel()
	b := limited(t, local.Config{}, contract.Resources{MemoryMB: 48})
	b.needs(t, "python3")
	// The child of a posix_spawn is held before its exec, since it must first open a pipe. Each exec meanwhile forces a sample.
	const spawn = `import os; held = b"x" * (28 << 20); open("ready", "w")
os.posix_spawn("/bin/true", ["true"], {}, file_actions=[(os.POSIX_SPAWN_OPEN, 0, "pipe", os.O_RDONLY, 0)]); os.wait()`
	name := b.begin(t, "mkfifo pipe; python3 -c '"+spawn+"'")
	b.stays(t, "until [ $(grep -ls '^python3' /proc/[0-9]*/comm | wc -l) = 2 ] && [ -e ready ]; do sleep 0.02; done")
	b.exec(t, "timeout 5 sh -c ': >pipe'")
	_, _, exit := b.output(t, name, "")
	testkit.Equal(t, "the exit", exit, providers.Exit{})
}

func TestOnlyWhatHasFilledTheDiskIsBlamed(t *testing.T) {
	t.Parallel()
	b := limited(t, local.Config{}, contract.Resources{DiskMB: 2})
	if b.exec(t, "stat -f -c %T .").Stdout == "tmpfs\n" {
		t.Skip("the kernel does not say who writes to a tmpfs")
	}
	chatty := b.begin(t, "until [ -e stop ]; do head -c 4M /dev/zero >/dev/null; sleep 0.01; done")
	b.passes(t, "head -c 3M /dev/zero >big", contract.ReasonDiskFull, "2 MB of disk")
	const slowly = "for i in $(seq 400); do head -c 32K /dev/zero >>log; sleep 0.01; done; touch whole"
	b.stays(t, "rm big; ("+slowly+") >/dev/null 2>&1 & echo $! >pid")
	b.stays(t, "while kill -0 $(cat pid) 2>/dev/null; do sleep 0.02; done; rm log; touch stop; ! test -e whole")
	_, _, exit := b.output(t, chatty, "")
	testkit.Equal(t, "the bystander's exit", exit, providers.Exit{})
}

func TestProcessesAreLimited(t *testing.T) {
	t.Parallel()
	b := limited(t, local.Config{Processes: 40}, contract.Resources{})
	const loop = "for i in $(seq 300); do setsid sleep 60 & done"
	b.passes(t, loop, contract.ReasonOutOfMemory, "40 processes and threads")
	b.passes(t, "f() { [ $1 = 8 ] || { f $(($1 + 1)) & f $(($1 + 1)) & }; sleep 60; }; f 0", contract.ReasonOutOfMemory, "40 processes")
	b.passes(t, "for i in $(seq 100); do while :; do :; done & done; wait", contract.ReasonOutOfMemory, "40 processes")
	b.outlives(t, loop, contract.WarningOutOfMemory)
	b.holds(t, map[string]string{
		"the loops' processes are gone": "! grep -qs '^sleep' /proc/[0-9]*/comm",
		"the kernel has a bound":        `grep -q '^Max processes *104 ' /proc/self/limits`,
	})
}

func TestTerminalOutlivesItsMemoryHog(t *testing.T) {
	t.Parallel()
	b, ctx := limited(t, local.Config{}, contract.Resources{MemoryMB: 48}), testkit.Context(t)
	attached, err := b.AttachTerminal(ctx, b.id, contract.AttachRequest{Command: holdMemory(100) + "; read _"})
	testkit.Must(t, err)
	testkit.Eventually(t, "the terminal says why", func() bool {
		request := contract.TerminalEventsRequest{TerminalSessionID: attached.Ref.TerminalSessionID, Since: new(int64(0))}
		page, err := b.TerminalEvents(ctx, b.id, request)
		testkit.Must(t, err)
		return strings.Contains(fmt.Sprint(page), "48 MB of memory")
	})
	listed, err := b.ListTerminals(ctx, b.id, contract.EnvironmentRequest{})
	testkit.Must(t, err)
	testkit.Equal(t, "the terminal runs", listed.Terminals[0].IsRunning, true)
}

func TestDiskIsLimited(t *testing.T) {
	if !sandboxtest.Isolated(t) {
		return
	}
	const full = contract.ReasonDiskFull
	b := limited(t, local.Config{Dir: sandboxtest.SmallDisk(t, 200)}, contract.Resources{DiskMB: 16})
	for _, place := range []string{"big", "~/big", "/tmp/big"} {
		b.passes(t, "head -c 20M /dev/zero > "+place, full, "16 MB of disk")
		b.stays(t, "echo a note > note; rm "+place)
	}
	b.passes(t, "exec 3>gone; rm gone; head -c 20M /dev/zero >&3; sleep 60", full, "16 MB of disk")
	b.passes(t, "mkdir many; cd many; seq 5000 | xargs touch", full, "16 MB of disk")
	b.stays(t, "rm -r many")
	b.passes(t, "echo kept > reserved; fallocate -l 150M reserved", full, "16 MB of disk")
	b.stays(t, `test "$(du -m reserved | cut -f1) $(head -n 1 reserved)" = "1 kept"`)
	// Many kernels hide what an ended process has written until its parent waits for it, which this sleep never does.
	b.outlives(t, "head -c 20M /dev/zero > big & exec sleep 60", contract.WarningDiskFull)
	b.stays(t, "rm big")
	b.outlives(t, "head -c 20M /dev/zero > big; sleep 60", contract.WarningDiskFull)

	ctx := testkit.Context(t)
	refusal := testkit.Refused(t, b.WriteFile(ctx, b.id, "more", []byte("x")), contract.ResourceExhausted)
	testkit.Contains(t, "the refusal", refusal.Message, "16 MB of disk")
	b.stays(t, "rm big")
	testkit.Must(t, b.WriteFile(ctx, b.id, "more", []byte("x")))
}

func TestChangesToAnImageCountAsDisk(t *testing.T) {
	t.Parallel()
	dir := sandboxtest.Dir(t)
	provider := sandboxtest.Confined(t, local.Config{Dir: dir})
	testkit.Must(t, provider.LoadImage(testkit.Context(t), imageDigest, strings.NewReader(string(shellImage(t)))))
	asked := spec()
	asked.Input.Workspace.Image, asked.Input.Resources.DiskMB = imageDigest, 1
	b := create(t, provider, dir, asked)
	b.stays(t, "echo small > /small")
	b.passes(t, `printf '%2000000s' x > /big; while :; do :; done`, contract.ReasonDiskFull, "1 MB of disk")
}

func TestFloorStopsOnlyWhatGrows(t *testing.T) {
	if !sandboxtest.Isolated(t) {
		return
	}
	config := local.Config{Dir: sandboxtest.SmallDisk(t, 100), DiskFloorMB: 40}
	filler, neighbour := limited(t, config, contract.Resources{}), limited(t, config, contract.Resources{})
	neighbour.stays(t, "head -c 20M /dev/zero > data")
	rewriting := neighbour.begin(t, "until test -e stop; do dd if=/dev/zero of=data bs=1M count=20 conv=notrunc; sleep 0.05; done")

	filler.passes(t, "head -c 60M /dev/zero > big", contract.ReasonDiskFull, "floor of 40 MB")
	filler.passes(t, "head -c 15M /dev/zero >> big", contract.ReasonDiskFull, "floor of 40 MB")
	neighbour.stays(t, "touch stop")
	_, _, exit := neighbour.output(t, rewriting, "")
	testkit.Equal(t, "the exit of a neighbour that does not grow", exit, providers.Exit{})
	filler.stays(t, "rm big; head -c 15M /dev/zero > small")
}
