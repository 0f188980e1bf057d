package doctor

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/agents/preset"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
	"github.com/agentmesh/agentmesh/providers"
	"github.com/agentmesh/agentmesh/providers/local"
)

// programTimeout bounds each program that the doctor runs.
const programTimeout = time.Minute

const trialID = "doctor"

// trial is a sandbox in a scratch directory. If it is confined, it has no network.
type trial struct {
	provider *local.Provider
	dir      string
}

// startTrial creates the sandbox. Without namespaces it falls back to the provider host, as dev does, and returns the
// reason as unconfined.
func startTrial(ctx context.Context, config local.Config) (_ *trial, unconfined, err error) {
	config.AgentsDir = local.AgentsDir(config)
	if _, err := os.Stat(config.AgentsDir); errors.Is(err, fs.ErrNotExist) {
		config.AgentsDir = "" // The provider would create it.
	}
	if config.Dir, err = os.MkdirTemp("", "agentmesh-doctor"); err != nil {
		return nil, nil, err
	}
	spec := providers.Spec{Token: trialID, Deadline: time.Now().Add(15 * programTimeout)}
	spec.Input.Egress = &contract.Egress{Mode: contract.EgressBlocked}
	provider, err := local.New(ctx, config)
	if errors.Is(err, local.ErrNoNamespaces) {
		unconfined, config.Unconfined, spec.Input.Egress = err, true, nil
		provider, err = local.New(ctx, config)
	}
	if err != nil {
		return nil, nil, errors.Join(err, os.RemoveAll(config.Dir))
	}
	box := &trial{provider: provider, dir: config.Dir}
	if _, err := provider.Create(ctx, spec); err != nil {
		return nil, nil, errors.Join(err, box.remove(ctx))
	}
	return box, unconfined, nil
}

func (t *trial) remove(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), programTimeout)
	defer cancel()
	return errors.Join(t.provider.Destroy(ctx, trialID), os.RemoveAll(t.dir))
}

// version returns the first line of a program's --version, or "" if it does not run.
func (t *trial) version(ctx context.Context, program string) string {
	command := providers.Command{Script: program + " --version", Timeout: contract.ToMillis(programTimeout)}
	reply, err := t.provider.Exec(ctx, trialID, command)
	if err != nil || reply.ExitCode != 0 {
		return ""
	}
	line, _, _ := strings.Cut(reply.Stdout, "\n")
	return line
}

// checkStarts starts an agent, and waits for its answer to ACP's first request.
func (t *trial) checkStarts(ctx context.Context, agent preset.Agent) error {
	const initialize = `{"jsonrpc":"2.0","id":1,"method":"initialize",` +
		`"params":{"protocolVersion":1,"clientCapabilities":{}}}` + "\n"
	const keptBytes = 64 << 10
	// The launch's variables and preparation switch off updates and telemetry.
	launch, err := agent.Configure(preset.Settings{Model: preset.Model{Name: "none"}})
	if err != nil {
		return err
	}
	command := providers.Command{
		Script: launch.Prepare + "\n" + agent.Command, Env: launch.Env, Input: true,
		Timeout: contract.ToMillis(programTimeout),
	}
	if err := t.provider.StartProcess(ctx, trialID, agent.Name, command); err != nil {
		return err
	}
	defer t.provider.KillProcess(ctx, trialID, agent.Name) //nolint:errcheck // Removing the sandbox ends it anyway.
	if err := t.provider.WriteInput(ctx, trialID, agent.Name, "initialize", []byte(initialize)); err != nil {
		return err
	}
	var stdout, stderr []byte
	for output, err := range t.provider.ProcessOutput(ctx, trialID, agent.Name, "") {
		switch {
		case err != nil:
			return err
		case output.Exit != nil && output.Exit.TimedOut:
			return fmt.Errorf("no answer within %v", programTimeout)
		case output.Exit != nil:
			return fmt.Errorf("exit status %d: %.300q", output.Exit.Code, bytes.TrimSpace(stderr))
		case output.Stderr && len(stderr) < keptBytes:
			stderr = append(stderr, output.Data...)
		case !output.Stderr && len(stdout) < keptBytes:
			stdout = append(stdout, output.Data...)
			if initialized(stdout) {
				return nil
			}
		}
	}
	return errors.New("its output ended early")
}

func initialized(stdout []byte) bool {
	for line := range bytes.Lines(stdout) {
		var reply struct {
			Result struct {
				ProtocolVersion int `json:"protocolVersion"`
			} `json:"result"`
		}
		if jsonx.Unmarshal(line, &reply) == nil && reply.Result.ProtocolVersion > 0 {
			return true
		}
	}
	return false
}
