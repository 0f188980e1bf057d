//go:build integration

package bulk

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/sandbox/hostimage"
	"github.com/agentmesh/agentmesh/internal/store"
	"github.com/agentmesh/agentmesh/internal/testutil/meshtest"
	"github.com/agentmesh/agentmesh/internal/testutil/natstest"
	"github.com/agentmesh/agentmesh/internal/testutil/sandboxtest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
	"github.com/agentmesh/agentmesh/providers/local"
)

func TestForkInheritsItsSourcesInput(t *testing.T) {
	t.Parallel()
	m, ctx := meshtest.Start(t), testkit.Context(t)
	_, err := m.PutSecret(ctx, "TOKEN", "first-value")
	testkit.Must(t, err)
	padding := strings.Repeat("x", 16_000)
	variables := map[string]string{"PLAIN": "plain"}
	for i := range 50 { // With the metadata, nearly all that a record can hold.
		variables[fmt.Sprint("PAD", i)] = padding
	}
	created, err := m.SendCreate(t, fmt.Sprintf(`{"input":{"env":%s,"secrets":["TOKEN"]}}`, jsonx.MustMarshal(variables)))
	testkit.Must(t, err)
	source, _ := m.Ran(t, created.Environment.ID, "true")
	metadata := jsonx.MustMarshal(map[string][]string{"notes": slices.Repeat([]string{padding}, 4)})
	taken, err := m.Checkpoint(ctx, contract.CheckpointRequest{Source: source, Metadata: metadata})
	testkit.Must(t, err)
	_, err = m.PutSecret(ctx, "TOKEN", "second-value")
	testkit.Must(t, err)
	forked, err := m.Fork(ctx, contract.ForkRequest{Checkpoint: *taken.Checkpoint, Metadata: metadata})
	testkit.Must(t, err)
	m.Shell(t, forked.Environment.EnvironmentID, `test "$PLAIN $TOKEN" = "plain second-value"`)
}

func TestLimitsOnNamedSecrets(t *testing.T) {
	t.Parallel()
	m := meshtest.Start(t)
	put := func(name, value string) error {
		_, err := m.PutSecret(t.Context(), name, value)
		return err
	}
	var large []string
	for i := range 60 {
		large = append(large, fmt.Sprint("L", i))
		testkit.Must(t, put(large[i], strings.Repeat("x", 16_000)))
	}
	_, err := m.Create(t.Context(), contract.CreateRequest{Input: contract.CreateInput{Secrets: contract.Secrets{Names: large}}})
	testkit.Refused(t, err, contract.TooLarge)
	for _, name := range large {
		testkit.Must(t, m.DeleteSecret(t.Context(), name))
	}

	for i := range store.MaxNamed {
		testkit.Must(t, put(fmt.Sprint("S", i), "v"))
	}
	testkit.Refused(t, put("EXTRA", "v"), contract.FailedPrecondition)
	testkit.Must(t, put("S0", "a replacement needs no room"))
}

// The image is large, since it holds the test's own executable as its HTTP client.
func TestExactEgress(t *testing.T) {
	t.Parallel()
	server := sandboxtest.NewServer(t)
	m, ctx := meshtest.New(t, natstest.Start(t, 1), server.Address).StartAll(t), testkit.Context(t)
	self, err := os.Executable()
	testkit.Must(t, err)
	input := m.ExactInput(t)
	tarball, err := hostimage.Tarball(ctx, self)
	testkit.Must(t, err)
	image, err := m.OverHTTP(t).ImportImage(ctx, "", bytes.NewReader(tarball))
	testkit.Must(t, err)
	for want, egress := range map[string]contract.Egress{
		"200 hello": {Mode: contract.EgressStrict, AllowDomains: []string{local.HostLoopback}},
		"403 ":      {Mode: contract.EgressStrict, AllowDomains: []string{"allowed.invalid"}},
		"":          {Mode: contract.EgressBlocked},
	} {
		input.Image, input.Egress, input.IdempotencyKey, input.Resources.MemoryMB = image.Digest, egress, want+"key", 1024
		outcome := m.RunExact(t, contract.SpawnRequest{
			EnvironmentID: m.NewExact(t, input), Executable: "/bin/" + filepath.Base(self),
			Args: []string{sandboxtest.FetchArgument, server.URL}, Cwd: "/",
			Env: map[string]string{"HTTP_PROXY": "http://127.0.0.1:61080"},
		})
		testkit.Contains(t, "the output", outcome.Stdout, want)
	}
	testkit.Equal(t, "requests that arrived", server.Requests.Load(), 1)
}

func TestLargestInputIsCreatedAndReplayed(t *testing.T) {
	t.Parallel()
	chunks := func(n int) []byte { return jsonx.MustMarshal(slices.Repeat([]string{strings.Repeat("x", 16_000)}, n)) }
	request := fmt.Sprintf(`{"input":{"idempotencyKey":"largest","metadata":{"a":%s},"profile":{"tags":%s}}}`, chunks(50), chunks(7))
	natstest.OnEachTopology(t, func(t *testing.T, cluster *natstest.Cluster) {
		m := meshtest.New(t, cluster).StartAll(t)
		for _, creation := range []contract.Creation{contract.Created, contract.Replayed} {
			reply, err := m.SendCreate(t, request)
			testkit.Must(t, err)
			testkit.Equal(t, "creation", reply.Creation, creation)
			m.Statuses(t, reply.Environment.ID, "running")
		}
	})
}
