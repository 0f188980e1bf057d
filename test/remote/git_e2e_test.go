//go:build e2e

package remote

import (
	"bytes"
	"testing"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/sandboxtest"
	"github.com/agentmesh/agentmesh/internal/testutil/standin"
	"github.com/agentmesh/agentmesh/internal/testutil/standin/vendors"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/providers/computesdk"
	"github.com/agentmesh/agentmesh/providers/tangle"
)

func TestE2EFirstCommitHasAnIdentityThatTheUserCanOverride(t *testing.T) {
	vendors.Each(t, append([]string{computesdk.Name}, withSpool...), func(t *testing.T, name string) {
		w := start(t, vendors.Start(t, name, standin.Settle))
		created, err := w.SendCreate(t, `{"input":{"env":{"GIT_CONFIG_NOSYSTEM":"1"}}}`)
		testkit.Must(t, err)
		id := created.Environment.ID
		const commit = "git commit -q --allow-empty -m m && git log -1 --format='%an %ae'"
		testkit.Equal(t, "by default", w.Shell(t, id, "git init -q && "+commit), "agent agent@sandbox.invalid\n")
		own := "git config --global user.name me && git config --global user.email me@example.com && "
		testkit.Equal(t, "with the user's own", w.Shell(t, id, own+commit), "me me@example.com\n")
		testkit.Must(t, w.Open().Probe(testkit.Context(t), w.Made()[0].ID))
		testkit.Equal(t, "after another probe", w.Shell(t, id, commit), "me me@example.com\n")
	})
}

// Tangle clones a repository itself. A fork has its checkpoint's files instead, and so has an environment whose sandbox was lost.
func TestE2ETangleClonesOnlyOnce(t *testing.T) {
	t.Parallel()
	w := start(t, vendors.Start(t, tangle.Name, standin.Settle))
	created, err := w.SendCreate(t, `{"input":{"workspace":{"repoUrl":"`+sandboxtest.NewRepository(t, "").URL+`"}}}`)
	testkit.Must(t, err)
	source := created.Environment.ID
	fork := w.NewFork(t, w.CheckpointAfter(t, source, "git rm -q app/version.txt"), "")
	w.Made()[0].Remove()
	w.AwaitStatus(t, source, contract.EnvironmentStopped)
	for _, id := range []string{fork, source} {
		testkit.Equal(t, "git's status", w.Shell(t, id, "git status --short --untracked-files=no"), "D  app/version.txt\n")
	}
	var cloned []bool
	for _, sandbox := range w.Made() {
		cloned = append(cloned, bytes.Contains(sandbox.Request, []byte(`"git":`)))
	}
	testkit.Equal(t, "creates with a repository", cloned, []bool{true, false, false})
}
