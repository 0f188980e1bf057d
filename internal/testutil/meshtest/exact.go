package meshtest

import (
	"bytes"
	"slices"
	"testing"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/sandbox/hostimage"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/providers/local"
)

// Tarball returns an image with a shell and a few programs.
func Tarball(t testing.TB) []byte {
	tarball, err := hostimage.Tarball(testkit.Context(t), "sh", "cat", "env", "head", "sleep", "ls", "rm", "mkdir")
	testkit.Must(t, err)
	return tarball
}

// ExactInput imports Tarball, and describes an exact environment on it whose key is the test's name.
// It skips the test on a machine without namespaces.
func (u User) ExactInput(t testing.TB) contract.ExactInput {
	t.Helper()
	list, err := u.Providers(testkit.Context(t))
	testkit.Must(t, err)
	if slices.ContainsFunc(list, func(p contract.Provider) bool { return p.Name == local.HostName && p.Workers > 0 }) {
		t.Skip("this machine cannot create namespaces")
	}
	image, err := u.OverHTTP(t).ImportImage(testkit.Context(t), "shell", bytes.NewReader(Tarball(t)))
	testkit.Must(t, err)
	return contract.ExactInput{
		Image: image.Digest, Egress: contract.Egress{Mode: contract.EgressBlocked}, MaxLifetime: 600_000,
		Resources: contract.ExactResources{CPU: 2, MemoryMB: 64, DiskMB: 16}, IdempotencyKey: t.Name(),
	}
}

// NewExact returns the id of a running exact environment.
func (u User) NewExact(t testing.TB, input contract.ExactInput) string {
	t.Helper()
	reply, err := u.CreateExact(testkit.Context(t), contract.CreateExactRequest{Input: input})
	testkit.Must(t, err)
	return reply.Environment.ID
}

// Script returns the spawn of a shell script.
func Script(environmentID, script string) contract.SpawnRequest {
	return contract.SpawnRequest{
		EnvironmentID: environmentID, Executable: "sh", Args: []string{"-c", script},
		Cwd: "/", Env: map[string]string{"PATH": "/bin"},
	}
}

// Outcome is all that a process did.
type Outcome struct {
	Stdout, Stderr string
	contract.Termination
}

// RunExact spawns a process and waits for its end.
func (u User) RunExact(t testing.TB, request contract.SpawnRequest) (outcome Outcome) {
	t.Helper()
	ctx := testkit.Context(t)
	process, err := u.Spawn(ctx, request)
	testkit.Must(t, err)
	for stream, text := range map[contract.Stream]*string{contract.Stdout: &outcome.Stdout, contract.Stderr: &outcome.Stderr} {
		for chunk, err := range u.Output(ctx, request.EnvironmentID, process.PID, stream) {
			testkit.Must(t, err)
			*text += chunk
		}
	}
	process, err = u.AwaitProcess(ctx, request.EnvironmentID, process.PID)
	testkit.Must(t, err)
	outcome.Termination = *process.Termination
	return outcome
}
