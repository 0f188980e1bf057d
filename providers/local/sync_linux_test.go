package local_test

import (
	"slices"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/sandboxtest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

func TestSyncFiles(t *testing.T) {
	if !sandboxtest.Isolated(t) {
		return
	}
	b, ctx := confined(t), testkit.Context(t)
	b.holds(t, map[string]string{"it is set up": "mkdir folder; echo x >folder/file; ln -s /etc/passwd link; mkfifo pipe; chmod 0 folder"})
	sync := func(paths ...string) error { return b.SyncFiles(ctx, b.instance(0), paths) }
	testkit.Must(t, sync("workspace", "workspace/folder", "workspace/folder/file", "workspace/pipe"))
	testkit.Refused(t, sync("workspace/../label"), contract.InvalidArgument)

	many := slices.Repeat([]string{"workspace/folder/file"}, 1000)
	failSyscall(t, unix.SYS_SYNCFS, syscall.EIO)
	testkit.Must(t, sync(many[:10]...))
	testkit.Refused(t, sync(many...), contract.FailedPrecondition)

	failSyscall(t, unix.SYS_FSYNC, syscall.EIO)
	testkit.Must(t, sync("workspace/link", "workspace/gone", "workspace/gone/below"))
	testkit.Refused(t, sync("workspace/folder"), contract.FailedPrecondition)
	testkit.Refused(t, sync("workspace/folder/file"), contract.FailedPrecondition)
	_ = b.Destroy(ctx, b.id) // It removes the files, and then fails to sync.
}
