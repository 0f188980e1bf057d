//go:build e2e

package local_test

import (
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/sandboxtest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/providers/local"
)

func TestE2EFilteredCallsFail(t *testing.T) {
	t.Parallel()
	b := confined(t)
	source, err := os.ReadFile("testdata/syscalls.c")
	testkit.Must(t, err)
	testkit.Must(t, b.WriteFile(testkit.Context(t), b.id, "syscalls.c", source))
	want := contract.ExecReply{Stdout: `io_uring_setup: ENOSYS
userfaultfd: ENOSYS
bpf: EPERM
perf_event_open: EPERM
keyctl: ENOSYS
pidfd_getfd: EPERM
socket(AF_VSOCK): EPERM
personality(READ_IMPLIES_EXEC): EPERM
personality(ADDR_NO_RANDOMIZE): ok
ptrace: ok
process_vm_readv: ok
`}
	testkit.Equal(t, "outcomes", b.exec(t, "gcc -o syscalls syscalls.c && ./syscalls"), want)
	testkit.Equal(t, "outcomes in a user namespace", b.exec(t, "unshare --map-root-user ./syscalls"), want)

	t.Run("as i386", func(t *testing.T) {
		const segmentationFault = 128 + 11
		reply := b.exec(t, "./syscalls i386")
		if runtime.GOARCH != "amd64" || reply.ExitCode == segmentationFault {
			t.Skip("this kernel takes no calls of i386")
		}
		testkit.Equal(t, "outcomes", reply.Stdout, "getpid: ok\nio_uring_setup: ENOSYS\nsocketcall(SYS_SOCKET): EPERM\n")
	})
}

func TestE2ESandboxesWorkInsideTheFilter(t *testing.T) {
	t.Parallel()
	agents, err := filepath.EvalSymlinks(os.Getenv("AGENTMESH_TEST_AGENTS"))
	testkit.Must(t, err)
	dir := sandboxtest.Dir(t)
	create(t, sandboxtest.Confined(t, local.Config{Dir: dir, AgentsDir: agents}), dir, spec()).holds(t, map[string]string{
		"namespaces can be made and joined": `unshare --map-root-user --mount --uts --net --pid --fork --mount-proc sh -ec '
			hostname inner; mount -t tmpfs none /tmp; [ "$(nsenter --target 1 --uts chroot / hostname)" = inner ]'`,
		"codex confines a command": `set -e
			codex=$(ls /opt/agents/packages/codex@*/node_modules/@openai/codex-linux-*/vendor/*/bin/codex | head -n 1)
			"$codex" sandbox -- sh -c 'touch written; echo ran' | grep -x ran
			[ ! -e written ]`,
		// Chromium refuses to start if it cannot make its sandbox.
		"Chromium renders a page in its own sandbox": `chromium --headless --disable-gpu --disable-background-networking \
			--no-proxy-server --dump-dom 'data:text/html,<script>document.write(6 * 7)</script>' | grep 42`,
	})
}
