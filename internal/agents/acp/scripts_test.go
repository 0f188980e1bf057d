package acp

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/agentmesh/agentmesh/internal/agents/preset"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

func TestSessionsAreRelocatedOnceForEachChangeOfPath(t *testing.T) {
	root, err := filepath.EvalSymlinks(t.TempDir())
	testkit.Must(t, err)
	for _, dir := range []string{"home/.agentmesh/sessions", "old place", "new place"} {
		testkit.Must(t, os.MkdirAll(filepath.Join(root, dir), 0o700))
	}
	launch := func(home, dir, relocate string) string {
		script := Backend{Agent: preset.Agent{Name: "agent", Relocate: relocate}}.relocateScript()
		shell := exec.CommandContext(t.Context(), "sh", "-ec", script)
		shell.Dir, shell.Env = filepath.Join(root, dir), []string{"HOME=" + filepath.Join(root, home), "PATH=" + os.Getenv("PATH")}
		output, err := shell.CombinedOutput()
		testkit.Must(t, err)
		return strings.ReplaceAll(string(output), root+"/", "")
	}
	const report = `printf '%s to %s' "$1" "$2"`
	testkit.Equal(t, "the first turn", launch("home", "old place", report), "")
	testkit.Equal(t, "a failure, which is tried again", launch("home", "new place", "false"), "")
	testkit.Equal(t, "another directory", launch("home", "new place", report), "old place to new place")
	testkit.Equal(t, "the turn after that", launch("home", "new place", report), "")
	testkit.Must(t, os.Rename(filepath.Join(root, "home"), filepath.Join(root, "other")))
	testkit.Equal(t, "another home", launch("other", "new place", report), "new place to new place")
}
