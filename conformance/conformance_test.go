//go:build integration || e2e

package conformance_test

import (
	"slices"
	"testing"

	"go.uber.org/goleak"

	"github.com/agentmesh/agentmesh/conformance"
	"github.com/agentmesh/agentmesh/internal/testutil/agenttest"
	"github.com/agentmesh/agentmesh/internal/testutil/sandboxtest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/providers"
	"github.com/agentmesh/agentmesh/providers/local"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var asking = conformance.Asking{
	Prompt: "ask bash", Question: "question Who?", Plan: "plan Do it", Backend: "scripted", Command: agenttest.Name + " resume",
}

// allButSnapshots is for a provider that shares its volume with one that gets every check. Those checks are the slowest.
func allButSnapshots() conformance.Options {
	return conformance.Options{Only: slices.DeleteFunc(conformance.Names(), func(name string) bool {
		return slices.Contains([]string{"wake", "snapshots", "diff", "restore", "list-files", "templates", "adapter-volume"}, name)
	})}
}

func TestLocal(t *testing.T) {
	t.Parallel()
	dir, server := sandboxtest.Dir(t), sandboxtest.NewServer(t)
	config := local.Config{Dir: dir, EgressAllowPrivate: []string{server.Address}}
	sandboxtest.Confined(t, config)
	sandboxtest.InstallFetch(t, dir)
	sandboxtest.InstallSelf(t, dir, agenttest.Name)
	options := conformance.Options{Reach: "fetch " + server.URL + " | grep -q hello", Asking: asking}
	open := func() providers.Provider { return sandboxtest.Configured(t, config) }
	report := conformance.Run(t, open, options)
	testkit.Equal(t, "checks skipped, which is only that of git", report.Count(conformance.Skipped), 1)
	testkit.Equal(t, "sandboxes", sandboxtest.Sandboxes(t, dir), []string{})
}

func TestHost(t *testing.T) {
	t.Parallel()
	config := local.Config{Dir: sandboxtest.Dir(t), Unconfined: true}
	conformance.Run(t, func() providers.Provider { return sandboxtest.Configured(t, config) }, allButSnapshots())
	testkit.Equal(t, "sandboxes", sandboxtest.Sandboxes(t, config.Dir), []string{})
}
