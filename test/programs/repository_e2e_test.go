//go:build e2e

package programs

import (
	"strings"
	"testing"

	"github.com/agentmesh/agentmesh/internal/testutil/sandboxtest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

// It needs git.
func TestE2EClone(t *testing.T) {
	t.Parallel()
	const token, wrongToken = "planted-git-token", "planted-wrong-token"
	repository := sandboxtest.NewRepository(t, token)
	d := startDev(t, "--egress-allow-private", repository.Address)
	d.putSecret(t, "GIT", token)
	d.putSecret(t, "WRONG", wrongToken)
	create := []string{"env", "create", "--repo", repository.URL, "--cwd", "app", "--git-secret", "GIT"}

	for ref, version := range map[string]string{
		"": "2", "main": "2", "next": "3", "v1": "1", repository.First: "1", "refs/pull/7/head": "4",
	} {
		id := strings.TrimSpace(d.expect(t, 0, append(create, "--ref", ref)...).stdout.String())
		got := d.Shell(t, id, "cat version.txt; git status --porcelain; env | grep -c plante[d]; true")
		testkit.Equal(t, "at "+ref, got, version+"\n0\n")
		d.expect(t, 0, "env", "exec", id, "! grep -rs plante[d] /workspace /tmp ~")
	}
	made := len(sandboxtest.Sandboxes(t, d.dir))

	var errors string
	for problem, flags := range map[string][]string{
		"Authentication failed":            {"--git-secret", "WRONG"},
		"no secret named":                  {"--git-secret", "MISSING"},
		"couldn't find remote ref":         {"--ref", "nowhere"},
		"workspace.cwd is not a directory": {"--cwd", "nowhere"},
		"policy blocked refuses 127.0.0.1": {"--egress", "blocked"},
		"policy strict refuses 127.0.0.1":  {"--allow-domain", "example.com"},
	} {
		said := d.expect(t, 1, append(create, flags...)...).stderr.String()
		errors += said
		if !strings.Contains(said, problem) {
			t.Errorf("%v: %s", flags, said)
		}
	}
	testkit.Equal(t, "sandboxes after failures", len(sandboxtest.Sandboxes(t, d.dir)), made)
	d.requireNoTrace(t, errors)
}
