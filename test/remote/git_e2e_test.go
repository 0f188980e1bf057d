//go:build e2e

package remote

import (
	"testing"

	"github.com/agentmesh/agentmesh/internal/testutil/standin"
	"github.com/agentmesh/agentmesh/internal/testutil/standin/vendors"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/providers/computesdk"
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
