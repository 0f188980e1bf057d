package sandboxtest

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/agentmesh/agentmesh/internal/sandbox/confine"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

const isolatedVariable = "AGENTMESH_TEST_ISOLATED"

// Isolated runs a top-level test again in a process that has private mounts, no network but its own loopback, and none
// of this machine's variables except PATH and AGENTMESH_TEST_*. It returns true in that process. In the first one it
// reports the outcome and returns false, and the test must then return.
func Isolated(t *testing.T) bool {
	if os.Getenv(isolatedVariable) == t.Name() {
		testkit.Must(t, unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""))
		testkit.Must(t, confine.RaiseLoopback())
		return true
	}
	t.Parallel()
	self, err := os.Executable()
	testkit.Must(t, err)
	cmd := exec.CommandContext(t.Context(), self, "-test.v", "-test.timeout=10m", "-test.run=^"+regexp.QuoteMeta(t.Name())+"$")
	cmd.Env = []string{isolatedVariable + "=" + t.Name(), "PATH=" + os.Getenv("PATH"), "CI=" + os.Getenv("CI")}
	for _, variable := range os.Environ() {
		if strings.HasPrefix(variable, "AGENTMESH_TEST_") {
			cmd.Env = append(cmd.Env, variable)
		}
	}
	cmd.SysProcAttr = privateNamespaces()
	var output bytes.Buffer
	cmd.Stdout, cmd.Stderr = &output, &output
	if err := cmd.Start(); err != nil && os.Getenv("CI") == "" {
		t.Skipf("this machine cannot create namespaces: %v", err)
	} else if err != nil {
		t.Fatal(err)
	}
	err = cmd.Wait()
	switch {
	case err == nil && bytes.Contains(output.Bytes(), []byte("--- PASS: "+t.Name()+" ")):
		t.Logf("%s", &output)
	case err == nil:
		t.Skipf("%s", &output)
	case bytes.Contains(output.Bytes(), []byte("operation not permitted")) && os.Geteuid() != 0 && os.Getenv("CI") == "":
		t.Skipf("this machine's user namespaces have no capabilities:\n%s", &output)
	default:
		t.Errorf("%v:\n%s", err, &output)
	}
	return false
}

func privateNamespaces() *syscall.SysProcAttr {
	attr := &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNS | unix.CLONE_NEWNET}
	if uid, gid := os.Geteuid(), os.Getegid(); uid != 0 {
		attr.Cloneflags |= unix.CLONE_NEWUSER
		attr.UidMappings = []syscall.SysProcIDMap{{ContainerID: uid, HostID: uid, Size: 1}}
		attr.GidMappings = []syscall.SysProcIDMap{{ContainerID: gid, HostID: gid, Size: 1}}
		attr.AmbientCaps = []uintptr{unix.CAP_SYS_ADMIN, unix.CAP_NET_ADMIN}
	}
	return attr
}

// SmallDisk returns a data directory that is a tmpfs of the given size, with 64 inodes for each megabyte.
// Its sandboxes are removed when the test ends. The test must be [Isolated].
func SmallDisk(t *testing.T, megabytes int) string {
	if os.Getenv(isolatedVariable) == "" {
		t.Fatal("SmallDisk needs the private mounts of Isolated")
	}
	dir := t.TempDir()
	testkit.Must(t, unix.Mount("tmpfs", dir, "tmpfs", 0, fmt.Sprintf("size=%dm,nr_inodes=%d", megabytes, 64*megabytes)))
	t.Cleanup(func() { testkit.Must(t, unix.Unmount(dir, unix.MNT_DETACH)) })
	removeSandboxesAtEnd(t, dir)
	return dir
}
