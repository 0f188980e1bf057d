package local_test

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/agentmesh/agentmesh/internal/sandbox/hostimage"
	"github.com/agentmesh/agentmesh/internal/testutil/sandboxtest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/providers"
	"github.com/agentmesh/agentmesh/providers/local"
)

var imageDigest = "sha256:" + strings.Repeat("ab", 32)

func shellImage(t *testing.T) []byte {
	tarball, err := hostimage.Tarball(t.Context(), "sh")
	testkit.Must(t, err)
	return tarball
}

// failSyscall makes a system call fail, for good, in this process and its children.
func failSyscall(t *testing.T, number uint32, errno syscall.Errno) {
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS},
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: number, Jf: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ERRNO | uint32(errno)},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW},
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	testkit.Must(t, unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
	_, _, failure := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_TSYNC,
		uintptr(unsafe.Pointer(&program)))
	testkit.Equal(t, "the result of installing the filter", failure, 0)
}

func TestNothingIsAcknowledgedUnlessItIsSynced(t *testing.T) {
	if !sandboxtest.Isolated(t) {
		return
	}
	b, ctx := confined(t), testkit.Context(t)
	failSyscall(t, unix.SYS_FSYNC, syscall.EIO)
	fresh, unsynced := t.TempDir(), spec()
	_, newErr := local.New(ctx, local.Config{Dir: fresh})
	_, idErr := os.Stat(filepath.Join(fresh, "host-id"))
	testkit.Equal(t, "a host-id that is not synced is absent", errors.Is(idErr, os.ErrNotExist), true)
	_, createErr := b.Create(ctx, unsynced)
	for what, err := range map[string]error{
		"a new data directory": newErr,
		"a create":             createErr,
		"an image":             b.LoadImage(ctx, imageDigest, bytes.NewReader(shellImage(t))),
		"a destroy":            b.Destroy(ctx, b.id),
	} {
		if err == nil {
			t.Errorf("%s was acknowledged", what)
		}
	}
	_ = b.Destroy(ctx, unsynced.Token) // It removes the files, and then fails to sync.
}

func TestTruncatedHostIDIsReplaced(t *testing.T) {
	t.Parallel()
	dir := sandboxtest.Dir(t)
	for _, length := range []int64{0, 5} {
		before := sandboxtest.Provider(t, dir).Host()
		testkit.Must(t, os.Truncate(filepath.Join(dir, "host-id"), length))
		after := sandboxtest.Provider(t, dir).Host()
		testkit.Equal(t, "the new id's length", len(after), len(before))
		testkit.Equal(t, "the id after a restart", sandboxtest.Provider(t, dir).Host(), after)
	}
}

func TestImageThatWasNeverSyncedIsLoadedAgain(t *testing.T) {
	t.Parallel()
	dir, onImage, owner := sandboxtest.Dir(t), spec(), 0
	provider := sandboxtest.Confined(t, local.Config{Dir: dir})
	if os.Geteuid() == 0 {
		owner = local.DefaultSpareID
	}
	truncated := filepath.Join(dir, "images", fmt.Sprintf("%s-%d", strings.TrimPrefix(imageDigest, "sha256:"), owner), "bin", "sh")
	testkit.Must(t, os.MkdirAll(filepath.Dir(truncated), 0o755))
	testkit.Must(t, os.WriteFile(truncated, nil, 0o755))

	testkit.Must(t, provider.LoadImage(testkit.Context(t), imageDigest, bytes.NewReader(shellImage(t))))
	onImage.Input.Workspace.Image = imageDigest
	testkit.Equal(t, "output", create(t, provider, dir, onImage).exec(t, "echo whole").Stdout, "whole\n")
	_, err := os.Stat(truncated) // A sandbox may still be running on that copy.
	testkit.Must(t, err)
}

func TestSandboxThatNeverStartedIsSweptIfItsLabelIsCutShort(t *testing.T) {
	t.Parallel()
	dir := sandboxtest.Dir(t)
	provider := sandboxtest.Provider(t, dir)
	for id, label := range map[string]string{"empty": "", "cut": `{"agentm`} {
		path := filepath.Join(dir, "sandboxes", provider.Describe().Name+"-"+id)
		testkit.Must(t, os.Mkdir(path, 0o700))
		testkit.Must(t, os.WriteFile(filepath.Join(path, "label"), []byte(label), 0o600))
		testkit.Must(t, os.Chtimes(path, time.Time{}, time.Now().Add(-time.Hour)))
	}
	for _, err := range provider.List(testkit.Context(t), providers.Filter{Installation: "mine"}) {
		testkit.Must(t, err)
	}
	testkit.Equal(t, "sandboxes", len(sandboxtest.Sandboxes(t, dir)), 0)
}
