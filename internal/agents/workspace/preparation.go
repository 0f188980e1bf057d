package workspace

import (
	"cmp"
	"context"
	"io"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/agents"
	"github.com/agentmesh/agentmesh/internal/model/redact"
	"github.com/agentmesh/agentmesh/providers"
)

// Preparation is the processes that get a sandbox ready, in order. It is nil if the sandbox needs none.
type Preparation []step

type step struct {
	// process is the same for every worker, so that the command runs once in a sandbox.
	process string
	command providers.Command
	// failure explains an exit status other than 0, given the end of the output.
	failure func(status int, output string) *contract.Error
}

// ForCreate returns the preparation of an accepted create. It begins with provideAgent, a script that may be empty.
func ForCreate(provideAgent string, in contract.CreateInput, login GitLogin) Preparation {
	var steps Preparation
	options, _ := Check(in.Workspace)
	if script := provideAgent + fillScript(in, login); script != "" {
		fill := ownStep("prepare-workspace", script)
		fill.command.Env = login.variables(options)
		steps = append(steps, fill)
	}
	if options.Setup != "" {
		// The setup runs the repository's code. As a process of its own, it has no parent that holds the clone's credentials.
		command := providers.Command{Script: options.Setup, Cwd: agents.WorkingDir(in)}
		steps = append(steps, step{process: "setup-workspace", command: command, failure: setupFailure})
	}
	return steps
}

// ForRestore returns the preparation of a sandbox whose files are all in place. It only runs provideAgent, which may be empty.
func ForRestore(provideAgent string) Preparation {
	if provideAgent == "" {
		return nil
	}
	return Preparation{ownStep("provide-agent", provideAgent)}
}

// ownStep returns the step for one of the mesh's own scripts, whose output says what went wrong.
func ownStep(process, script string) step {
	failure := func(_ int, output string) *contract.Error {
		return contract.Errorf(contract.ProviderFailed, "the sandbox could not be prepared, and was deleted: %s", output)
	}
	return step{process: process, command: providers.Command{Script: "set -e\n" + script}, failure: failure}
}

func setupFailure(status int, output string) *contract.Error {
	return contract.Errorf(contract.ProviderFailed, "the setup command exited with status %d, so the sandbox was deleted: %s",
		status, cmp.Or(output, "it printed nothing")).WithField("input.workspace.providerOptions.setup")
}

// Run runs the steps in a sandbox, or waits for the runs that another worker began.
// If one fails, the error is a *contract.Error that says why, with the secrets that ctx knows masked.
func (p Preparation) Run(ctx context.Context, runner providers.ProcessRunner, instance providers.Instance) error {
	for _, s := range p {
		if err := s.run(ctx, runner, instance); err != nil {
			return err
		}
	}
	return nil
}

func (s step) run(ctx context.Context, runner providers.ProcessRunner, instance providers.Instance) error {
	s.command.Generation = instance.Generation
	if err := runner.StartProcess(ctx, instance.SandboxID, s.process, s.command); err != nil {
		return err
	}
	var tail redact.Tail
	for output, err := range runner.ProcessOutput(ctx, instance.SandboxID, s.process, "") {
		switch {
		case err != nil:
			return err
		case output.Warning != nil:
			tail.Add([]byte(output.Warning.Message + "\n"))
		case output.Exit == nil:
			tail.Add(output.Data)
		case output.Exit.Code == 0:
			return nil
		default:
			return s.failure(output.Exit.Code, tail.Text(redact.Known(ctx)...)).WithRetry()
		}
	}
	return io.ErrUnexpectedEOF
}
