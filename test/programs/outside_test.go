//go:build integration || e2e

package programs

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

// The example is built as a module of its own, which can import nothing internal.
func TestProviderFromOutsideTheTree(t *testing.T) {
	t.Parallel()
	const module = "github.com/agentmesh/agentmesh"
	checkout, err := filepath.Abs("../..")
	testkit.Must(t, err)
	dir := t.TempDir()
	testkit.Must(t, os.CopyFS(dir, os.DirFS(filepath.Join(checkout, "examples", "provider"))))
	for _, name := range []string{"go.mod", "go.sum"} {
		content, err := os.ReadFile(filepath.Join(checkout, name))
		testkit.Must(t, err)
		testkit.Must(t, os.WriteFile(filepath.Join(dir, name), content, 0o600))
	}
	for _, args := range [][]string{
		{"mod", "edit", "-module", "example.com/outside", "-require", module + "@v0.0.0", "-replace", module + "=" + checkout},
		{"build", "-trimpath", "-ldflags=-s", "-o", filepath.Join(binDir, "outside")},
	} {
		build := exec.Command("go", args...)
		build.Dir, build.Env = dir, append(os.Environ(), "CGO_ENABLED=0")
		if output, err := build.CombinedOutput(); err != nil {
			t.Fatalf("go %v: %v\n%s", args, err, output)
		}
	}

	d, root := startDev(t, "--no-worker"), t.TempDir()
	start(t, command(t, d.info.ServiceEnv, "outside", "--root", root)).awaitOutput(t, "is ready")
	report := d.conformance(t, "directories")
	if !strings.Contains(report, "37 passed, 0 failed, 17 skipped") {
		t.Errorf("the report: %s", report)
	}
	left, err := os.ReadDir(root)
	testkit.Must(t, err)
	testkit.Equal(t, "sandboxes", len(left), 0)
	d.expect(t, 1, "conformance", "--provider", "nobody")
}
