//go:build e2e

package programs

import (
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/agentmesh/agentmesh/internal/testutil/sandboxtest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

// It needs curl and the nats CLI.
func TestE2EPrintedLinesCanBePasted(t *testing.T) {
	t.Parallel()
	d := startDev(t)
	var outputs []string
	for line := range strings.Lines(d.stdout.String()) {
		if !strings.HasPrefix(line, "  ") {
			continue
		}
		scratch := command(t, nil, "")
		shell := exec.Command("sh", "-c", line)
		shell.Dir, shell.Env = scratch.Dir, scratch.Env
		p := start(t, shell)
		testkit.Equal(t, line, p.wait(t), 0)
		outputs = append(outputs, p.stdout.String())
	}
	if len(outputs) != 4 {
		t.Fatalf("dev printed %d lines to paste", len(outputs))
	}
	id := regexp.MustCompile(`env_\w+`)
	want := strings.TrimSpace(outputs[0])
	testkit.Equal(t, "the turn's output", outputs[1], "step 1\nstep 2\nstep 3\n")
	testkit.Equal(t, "ids from nats and curl", []string{id.FindString(outputs[2]), id.FindString(outputs[3])}, []string{want, want})
	testkit.Equal(t, "sandboxes", len(sandboxtest.Sandboxes(t, d.dir)), 1)
}
