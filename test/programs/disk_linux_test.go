//go:build integration || e2e

package programs

import (
	"crypto/rand"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/meshtest"
	"github.com/agentmesh/agentmesh/internal/testutil/sandboxtest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/internal/util/atomicfile"
)

// noFloor lets sandboxes fill the disk, since these tests are about what the store does then.
const noFloor = "--disk-floor=-1"

// smallMesh is a dev mesh on a disk of 100 MB, with an environment that holds a file and a turn's log.
type smallMesh struct {
	*devMesh
	env    string
	source contract.ControlRef
}

func startOnSmallDisk(t *testing.T) smallMesh {
	d := &devMesh{dir: sandboxtest.SmallDisk(t, 100)}
	d.run(t, noFloor)
	d.User = meshtest.NewUser(t, d.info.Tenant, d.info.NATSURL, d.info.HTTPURL, d.info.Token)
	m := smallMesh{devMesh: d, env: strings.TrimSpace(d.expect(t, 0, "env", "create", "--key", "kept").stdout.String())}
	m.source, _ = d.Ran(t, m.env, "echo acknowledged | tee file")
	return m
}

// fill takes all that is free of the disk.
func (m smallMesh) fill(t *testing.T) (free func()) {
	file, err := os.Create(filepath.Join(m.dir, "filler"))
	testkit.Must(t, err)
	defer file.Close()
	if _, err := io.Copy(file, rand.Reader); !atomicfile.IsDiskFull(err) {
		t.Fatal(err)
	}
	return func() { testkit.Must(t, os.Remove(file.Name())) }
}

func (m smallMesh) awaitReadiness(t *testing.T, want int) {
	t.Helper()
	testkit.Eventually(t, fmt.Sprint("/readyz says ", want), func() bool {
		status, _ := m.HTTP(t, http.MethodGet, "/readyz", "")
		return status == want
	})
}

// refuses checks that a command fails, and names the disk.
func (m smallMesh) refuses(t *testing.T, args ...string) {
	t.Helper()
	if said := m.expect(t, 1, args...).stderr.String(); !strings.Contains(said, "disk") {
		t.Errorf("%v said %q", args, said)
	}
}

// servesAgain checks that the mesh takes new work by itself, and still has what it acknowledged.
func (m smallMesh) servesAgain(t *testing.T) {
	t.Helper()
	began := time.Now()
	testkit.Eventually(t, "a create succeeds", func() bool { return m.cli(t, "", "env", "create", "--key", "after").wait(t) == 0 })
	testkit.Equal(t, "a new turn", m.expect(t, 0, "run", "after", "echo served").stdout.String(), "served\n")
	m.awaitReadiness(t, http.StatusOK)
	t.Logf("it served again after %.1f s", time.Since(began).Seconds())
	testkit.Equal(t, "the file", m.Shell(t, m.env, "cat file"), "acknowledged\n")
	testkit.Equal(t, "the log", m.stored(t, m.source.RunID).Text(), "acknowledged\n")
}

func TestDiskFilledDuringCreates(t *testing.T) {
	if !sandboxtest.Isolated(t) {
		return
	}
	m := startOnSmallDisk(t)
	creates := map[string]*process{}
	for i := range 12 {
		creates[fmt.Sprint("k", i)] = m.cli(t, "", "env", "create", "--key", fmt.Sprint("k", i))
	}
	testkit.Eventually(t, "creates are under way", func() bool { return len(sandboxtest.Sandboxes(t, m.dir)) > 2 })
	free := m.fill(t)
	m.awaitReadiness(t, http.StatusServiceUnavailable)
	m.refuses(t, "env", "create", "--key", "refused")
	m.refuses(t, "run", "kept", "true")
	m.awaitOutput(t, "the disk is full")

	free()
	m.servesAgain(t)
	for key, create := range creates {
		acknowledged := create.wait(t) == 0
		again := m.expect(t, 0, "env", "create", "--key", key).stdout.String()
		if acknowledged {
			testkit.Equal(t, "the environment of "+key, again, create.stdout.String())
		}
	}
	testkit.Equal(t, "sandboxes", len(sandboxtest.Sandboxes(t, m.dir)), len(creates)+2)
}

func TestDiskFilledDuringATurn(t *testing.T) {
	if !sandboxtest.Isolated(t) {
		return
	}
	m := startOnSmallDisk(t)
	const lines = 300_000
	run := m.Start(t, m.env, contract.TurnInput{Prompt: fmt.Sprintf("echo begun; cat /dev/zero > big 2>/dev/null; seq %d", lines)})
	m.awaitReadiness(t, http.StatusServiceUnavailable)
	// The reply is lost if the embedded server restarts just then.
	testkit.Eventually(t, "the file is deleted", func() bool { return m.cli(t, "", "env", "exec", "kept", "rm -f big").wait(t) == 0 })
	m.servesAgain(t)

	want := []byte("begun\n")
	for n := 1; n <= lines; n++ {
		want = fmt.Appendln(want, n)
	}
	log, result := m.Finish(t, run)
	testkit.Equal(t, "the status", result.Status, contract.TurnCompleted)
	testkit.Equal(t, "the output", log.Text(), string(want))
}

func TestSandboxThatKeepsFillingTheDiskCanBeDestroyed(t *testing.T) {
	if !sandboxtest.Isolated(t) {
		return
	}
	m := startOnSmallDisk(t)
	m.expect(t, 0, "env", "create", "--key", "hog")
	m.cli(t, "", "run", "hog", "timeout 120 sh -c 'while :; do cat /dev/zero >> big; done'")
	m.awaitReadiness(t, http.StatusServiceUnavailable)

	m.kill(t)
	m.run(t, noFloor)
	m.refuses(t, "env", "create", "--key", "refused")
	m.expect(t, 0, "env", "rm", "hog")
	m.servesAgain(t)
}

func TestDiskFilledByACheckpoint(t *testing.T) {
	if !sandboxtest.Isolated(t) {
		return
	}
	m := startOnSmallDisk(t)
	m.Shell(t, m.env, "head -c 60000000 /dev/urandom > big")
	m.expect(t, 1, "checkpoint", "create", "kept", "--key", "c").awaitOutput(t, "no room for snapshots")
	testkit.Equal(t, "the store's disk has been full", strings.Contains(m.stderr.String(), "the disk is full"), false)
	m.servesAgain(t) // With nothing deleted by hand: the part that was stored has gone.
	m.Shell(t, m.env, "rm big")
	m.expect(t, 0, "checkpoint", "create", "kept", "--key", "c")
}

func TestDiskFilledByACopy(t *testing.T) {
	if !sandboxtest.Isolated(t) {
		return
	}
	m := startOnSmallDisk(t)
	big, err := os.Create(filepath.Join(t.TempDir(), "big"))
	testkit.Must(t, err)
	defer big.Close()
	// The first fills the disk on its way into the store, and the second on its way from there into the sandbox.
	for _, size := range []int64{120 << 20, 60 << 20} {
		_, err = io.CopyN(io.NewOffsetWriter(big, 0), rand.Reader, size)
		testkit.Must(t, err)
		testkit.Must(t, big.Truncate(size))
		m.refuses(t, "cp", big.Name(), "kept:file")
		m.awaitReadiness(t, http.StatusOK)
		m.servesAgain(t)
	}
}

func TestStreamThatMetAFullDiskWritesAgain(t *testing.T) {
	if !sandboxtest.Isolated(t) {
		return
	}
	m := startOnSmallDisk(t)
	// The mesh is frozen while the disk fills, so that this write is waiting when it finds out. It is too large for any headroom.
	js := m.jetStream(t)
	m.signal(t, syscall.SIGSTOP)
	free := m.fill(t)
	testkit.Must(t, js.Conn().Publish("$KV.agentmesh_records.large", make([]byte, 900<<10)))
	m.signal(t, syscall.SIGCONT)
	m.awaitOutput(t, "restarting the embedded NATS server")
	free()
	m.servesAgain(t)
}
