package local_test

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/agentmesh/agentmesh/internal/testutil/sandboxtest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/providers"
)

func TestListGivesIDsAndDeletesOnlyDebris(t *testing.T) {
	t.Parallel()
	dir := sandboxtest.Dir(t)
	provider := sandboxtest.Provider(t, dir)
	path := func(id string) string { return filepath.Join(dir, "sandboxes", provider.Describe().Name+"-"+id) }
	for _, token := range []string{"kept", "trial-old", "half-removed", "label-cut", "trial-running"} {
		s := spec()
		s.Token = token
		if token == "kept" {
			s.Installation, s.Tenant, s.EnvironmentID = "mine", "acme", "env_1"
		}
		create(t, provider, dir, s)
	}
	for _, name := range []string{"started", "label"} {
		testkit.Must(t, os.Remove(filepath.Join(path("half-removed"), name)))
	}
	testkit.Must(t, provider.Stop(testkit.Context(t), providers.Instance{SandboxID: "label-cut"}))
	testkit.Must(t, os.Truncate(filepath.Join(path("label-cut"), "label"), 5))
	for _, id := range []string{"half-made", "being-made"} {
		testkit.Must(t, os.Mkdir(path(id), 0o700))
	}
	for _, id := range []string{"kept", "trial-old", "half-removed", "label-cut", "half-made"} {
		testkit.Must(t, os.Chtimes(path(id), time.Time{}, time.Now().Add(-time.Hour)))
	}

	var listed []string
	for sandbox, err := range provider.List(testkit.Context(t), providers.Filter{Installation: "mine"}) {
		testkit.Must(t, err)
		listed = append(listed, sandbox.ID)
	}
	testkit.Equal(t, "listed", listed, []string{"kept"})
	left := []string{path("being-made"), path("kept"), path("label-cut"), path("trial-running")}
	testkit.Equal(t, "left", sandboxtest.Sandboxes(t, dir), left)
}
