package workspace_test

import (
	"context"
	"errors"
	"iter"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/agents/workspace"
	"github.com/agentmesh/agentmesh/internal/model/redact"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/providers"
)

// folderRunner runs each process to its end in a folder, once for each name.
type folderRunner struct {
	providers.ProcessRunner
	dir     string
	outputs map[string][]providers.Output
}

func (r folderRunner) StartProcess(ctx context.Context, _, name string, command providers.Command) error {
	if r.outputs[name] != nil {
		return nil
	}
	shell := exec.CommandContext(ctx, "sh", "-c", command.Script)
	shell.Dir, shell.Env = filepath.Join(r.dir, command.Cwd), []string{"PATH=" + os.Getenv("PATH")}
	for variable, value := range command.Env {
		shell.Env = append(shell.Env, variable+"="+value)
	}
	output, err := shell.CombinedOutput()
	if _, exited := errors.AsType[*exec.ExitError](err); err != nil && !exited {
		return err
	}
	r.outputs[name] = []providers.Output{{Data: output}, {Exit: &providers.Exit{Code: shell.ProcessState.ExitCode()}}}
	return nil
}

func (r folderRunner) ProcessOutput(_ context.Context, _, name, _ string) iter.Seq2[providers.Output, error] {
	return func(yield func(providers.Output, error) bool) {
		for _, output := range r.outputs[name] {
			if !yield(output, nil) {
				return
			}
		}
	}
}

func TestSetupRunsOnceAfterTheFilesAndWithoutTheClonesCredentials(t *testing.T) {
	var in contract.CreateInput
	testkit.Must(t, contract.Decode([]byte(`{
		"profile": {"resources": {"files": [{"path": "app/given", "resource": {"kind": "inline", "name": "n", "content": "given"}}]}},
		"workspace": {
			"cwd": {"base": "repository", "path": "app"},
			"providerOptions": {"setup": "cat given >>seen; env | grep git-password >>seen; echo no luck with known-secret-value; exit 3"}
		}}`), &in))
	runner := folderRunner{dir: t.TempDir(), outputs: map[string][]providers.Output{}}
	ctx := redact.With(t.Context(), "known-secret-value")
	for range 2 { // The second run stands for a worker that takes over.
		err := workspace.ForCreate("", in, workspace.GitLogin{Password: "git-password"}).Run(ctx, runner, providers.Instance{})
		testkit.Refused(t, err, contract.ProviderFailed)
		testkit.Equal(t, "the message", contract.Public(err).Message,
			"the setup command exited with status 3, so the sandbox was deleted: no luck with "+redact.Mask)
	}
	seen, err := os.ReadFile(filepath.Join(runner.dir, "app/seen"))
	testkit.Must(t, err)
	testkit.Equal(t, "what the setup saw", string(seen), "given")
}
