//go:build e2e

package programs

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/agentmesh/agentmesh/internal/testutil/agenttest"
	"github.com/agentmesh/agentmesh/internal/testutil/meshtest"
	"github.com/agentmesh/agentmesh/internal/testutil/sandboxtest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

// toolsPython returns the Python that "make e2e-tools" installs, which has the client's dependencies.
func toolsPython(t *testing.T) string {
	path, err := filepath.Abs("../../.tools/python/bin/python")
	testkit.Must(t, err)
	return path
}

// It runs pytest in sdk/python, with any flags in PYTEST_ADDOPTS. Those tests start their own mesh, since they also kill it.
func TestE2EPython(t *testing.T) {
	t.Parallel()
	dir := sandboxtest.Dir(t)
	sandboxtest.InstallSelf(t, dir, agenttest.Name)
	ports := ""
	for range 5 {
		ports += fmt.Sprint(testkit.ReservePort(t), " ")
	}
	pytest := exec.Command(toolsPython(t), "-m", "pytest", "-q", "-p", "no:cacheprovider", "--basetemp", t.TempDir())
	pytest.Dir = "../../sdk/python"
	pytest.Env = []string{
		"PATH=" + binDir + ":" + os.Getenv("PATH"), "HOME=" + t.TempDir(), "PYTEST_ADDOPTS=" + os.Getenv("PYTEST_ADDOPTS"),
		"AGENTMESH_DATA=" + dir, "AGENTMESH_TEST_PORTS=" + ports,
		"AGENTMESH_TEST_IMAGE=" + writeFile(t, filepath.Join(t.TempDir(), "image.tar"), meshtest.Tarball(t)),
	}
	pytest.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	p := start(t, pytest)
	t.Cleanup(func() {
		_ = syscall.Kill(-pytest.Process.Pid, syscall.SIGKILL) // If pytest hangs, its mesh must end too.
		t.Log(p.stdout.String())
	})
	testkit.Equal(t, "pytest's exit status", p.waitUpTo(t, 5*testkit.Timeout), 0)
}
