package tangle

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/providers"
	"github.com/agentmesh/agentmesh/providers/internal/rest"
	"github.com/agentmesh/agentmesh/providers/internal/shellcall"
	"github.com/agentmesh/agentmesh/providers/shellvolume"
)

// forGood is the lifetime of a lasting sandbox. Tangle's defaults are not published, and nor is a value that means never.
const forGood = 10 * 365 * 24 * time.Hour

// stops reports whether a stopped sandbox is kept. A plan's limit counts from the create, and deletes a sandbox in any state.
func (p *Provider) stops() bool { return p.config.MaxLifetime == 0 }

// cutShort reports whether Tangle has given a lasting sandbox far less time than it was asked for.
func (s sandbox) cutShort() bool {
	expires, err := time.Parse(time.RFC3339, s.ExpiresAt)
	return err == nil && time.Until(expires) < forGood/10
}

// lifecycle is the part of the provider by which work outlives a sandbox: a [providers.Stopper] and a [providers.Volume].
type lifecycle struct {
	*shellvolume.Volume
	provider *Provider
}

func newLifecycle(p *Provider) lifecycle {
	// Tangle's file API takes only text, and only paths in the workspace. That is also the home, which holds the runtime's own state.
	return lifecycle{provider: p, Volume: shellvolume.New(p, shellvolume.Config{
		Hidden: []string{".sidecar"}, Upload: p.WriteFile, UploadDir: shellcall.StateDir + "/uploads", UploadsText: true,
		RunsAgents: true,
	})}
}

// Stop implements [providers.Stopper].
func (l lifecycle) Stop(ctx context.Context, instance providers.Instance) error {
	found, err := l.provider.get(ctx, instance.SandboxID)
	if err != nil || found.down() {
		return err
	}
	err = shellcall.CheckBeforeStop(ctx, func(ctx context.Context) error {
		return l.call(ctx, instance.SandboxID, shellcall.Fence(instance))
	})
	if err != nil {
		return err
	}
	if found.cutShort() {
		return contract.Errorf(contract.Unsupported, "Tangle would delete this sandbox while it is stopped")
	}
	return l.stop(ctx, instance.SandboxID)
}

func (l lifecycle) stop(ctx context.Context, sandboxID string) error {
	asked := false
	return rest.Await(ctx, "being stopped", func() (bool, error) {
		found, err := l.provider.get(ctx, sandboxID)
		if err != nil || found.down() || asked {
			return found.down(), err
		}
		asked, err = l.ask(ctx, sandboxID, "/stop")
		return false, err
	})
}

// ask asks for a change of a sandbox. It is not accepted while another is under way.
func (l lifecycle) ask(ctx context.Context, sandboxID, change string) (accepted bool, _ error) {
	err := l.provider.do(ctx, rest.Request{Method: http.MethodPost, Path: pathOf(sandboxID) + change}, nil)
	if status := rest.StatusOf(err); status == http.StatusConflict || status == http.StatusNotFound {
		return false, nil // The next look-up tells whether the sandbox has gone.
	}
	return err == nil, rest.OrRefused(err, l.provider.config.Name, nil)
}

// Wake implements [providers.Stopper]. The sandbox keeps the variables and secrets of its create, since Tangle cannot change them.
// Every turn carries its backend, so a session gets its credential again with its next prompt.
func (l lifecycle) Wake(ctx context.Context, sandboxID string, spec providers.Spec) error {
	if err := l.resume(ctx, sandboxID); err != nil {
		return err
	}
	instance := providers.Instance{SandboxID: sandboxID, Generation: spec.Generation}
	return shellcall.WhileWaking(l.call(ctx, sandboxID, shellcall.Begin(instance)))
}

// resume returns once a sandbox runs, and has its files.
func (l lifecycle) resume(ctx context.Context, sandboxID string) error {
	asked := false
	return rest.Await(ctx, "being resumed", func() (bool, error) {
		found, err := l.provider.get(ctx, sandboxID)
		switch {
		case err != nil || found.ready():
			return found.ready(), err
		case found.Status == "failed":
			return false, providers.ErrNotFound // Nothing says that such a sandbox can be resumed.
		case found.Status == "stopped" && !asked:
			asked, err = l.ask(ctx, sandboxID, "/resume")
		}
		return false, err
	})
}

// EndProcesses implements [providers.Volume]. The processes of Tangle's agents cannot be told from its own,
// so it stops and resumes the sandbox. It first ends the mesh's commands, in case a stop only pauses them.
func (l lifecycle) EndProcesses(ctx context.Context, instance providers.Instance) error {
	if err := l.Volume.EndProcesses(ctx, instance); err != nil {
		return err
	}
	err := l.stop(ctx, instance.SandboxID)
	if err == nil {
		err = l.resume(ctx, instance.SandboxID)
	}
	if _, throttled := errors.AsType[*providers.Throttled](err); throttled || contract.CodeOf(err) != "" {
		return fmt.Errorf("restart the sandbox: %s", err.Error()) // Either class would say that the call had no effect.
	}
	return err
}

// call runs a step of package shellcall's.
func (l lifecycle) call(ctx context.Context, sandboxID, step string) error {
	command := providers.Command{Script: shellcall.Script(shellcall.Library(), step), Timeout: contract.ToMillis(time.Minute)}
	ran, err := l.provider.Exec(ctx, sandboxID, command)
	if err != nil {
		return err
	}
	return shellcall.Parse(ran.Stdout, func(string, string) error { return nil })
}

// fenced returns a command that does nothing if a later instance has begun, but print the returned line.
func fenced(sandboxID string, command providers.Command) (_ providers.Command, refusal string) {
	refusal = rand.Text()
	if command.Generation == 0 {
		return command, refusal
	}
	fence := shellcall.Fence(providers.Instance{SandboxID: sandboxID, Generation: command.Generation})
	env := map[string]string{"AGENTMESH_FENCE": shellcall.Library() + fence}
	maps.Copy(env, command.Env)
	command.Env = env
	command.Script = `[ -z "$(eval "$AGENTMESH_FENCE")" ] || { printf ` + refusal + `; exit; }; unset AGENTMESH_FENCE; ` + command.Script
	return command, refusal
}
