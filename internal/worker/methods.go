package worker

import (
	"cmp"
	"context"
	"errors"
	"maps"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/agents"
	"github.com/agentmesh/agentmesh/internal/state"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
	"github.com/agentmesh/agentmesh/providers"
)

// kind is the kind of environment that a method is for.
type kind int

const (
	anyKind kind = iota
	ordinary
	exact
)

// method is how a worker answers one kind of call.
type method struct {
	of kind
	// lasting says that it has a deadline of its own, and need only begin in time.
	lasting bool
	handle  func(ctx context.Context, env state.Environment, request []byte) ([]byte, error)
}

// typed makes a method for a request that a coordinator or a bridge has validated.
func typed[Request, Reply any](of kind, handle func(context.Context, state.Environment, Request) (Reply, error)) method {
	return method{of: of, handle: func(ctx context.Context, env state.Environment, data []byte) ([]byte, error) {
		var request Request
		if err := contract.Decode(data, &request); err != nil {
			return nil, err
		}
		reply, err := handle(ctx, env, request)
		if err != nil {
			return nil, err
		}
		return jsonx.Marshal(reply)
	}}
}

func (m method) withOwnDeadline() method {
	m.lasting = true
	return m
}

// inSandbox makes one call to the provider, and explains its error.
func inSandbox[Request, Reply any](w *Worker, name string, call func(ctx context.Context, sandboxID string, request Request) (Reply, error)) func(context.Context, state.Environment, Request) (Reply, error) {
	return func(ctx context.Context, env state.Environment, request Request) (reply Reply, _ error) {
		err := w.calls.do(ctx, name, providerTimeout+contract.MaxPollWait, func(ctx context.Context) (err error) {
			reply, err = call(ctx, env.Attempt.SandboxID, request)
			return err
		})
		if err != nil {
			return reply, w.explain(ctx, env, err, errCallFailed)
		}
		return reply, nil
	}
}

// offeredMethods returns, by operation, the calls that the provider claims.
func (w *Worker) offeredMethods() map[string]method {
	claims := w.descriptor.Capabilities
	methods := map[string]method{state.OpInspect: typed(anyKind, func(ctx context.Context, env state.Environment, _ contract.EnvironmentRequest) (contract.Empty, error) {
		if err := w.inspect(ctx, env); err != nil {
			return contract.Empty{}, w.explain(ctx, env, err, errCallFailed)
		}
		return contract.Empty{}, nil
	})}
	if claims.Workspace.Exec {
		methods[events.EnvExec] = typed(ordinary, w.exec).withOwnDeadline()
	}
	if claims.Workspace.Read {
		methods[events.EnvRead] = typed(ordinary, inSandbox(w, "read", w.read))
		methods[events.EnvWrite] = typed(ordinary, inSandbox(w, "write", w.write))
	}
	if claims.Workspace.Upload {
		methods[state.OpUpload] = w.transferring(w.upload)
		methods[state.OpDownload] = w.transferring(w.download)
	}
	if claims.Observation.ResourceUse {
		methods[state.OpMeasure] = typed(anyKind, inSandbox(w, "measure", func(ctx context.Context, id string, _ contract.EnvironmentRequest) (providers.Measurement, error) {
			return w.provider.(providers.Meter).Measure(ctx, id)
		}))
	}
	if claims.ExactProcess != nil {
		maps.Copy(methods, w.exactMethods(w.provider.(providers.ExactRunner)))
	}
	if claims.InteractiveTerminal != nil {
		maps.Copy(methods, w.terminalMethods(w.provider.(providers.Terminals)))
	}
	return methods
}

func (w *Worker) exactMethods(runner providers.ExactRunner) map[string]method {
	spawn := inSandbox(w, "spawn", runner.Spawn)
	return map[string]method{
		events.ExactRead:     typed(exact, inSandbox(w, "read", w.readExact)),
		events.ExactWrite:    typed(exact, inSandbox(w, "write", w.writeExact)),
		events.ProcessList:   typed(exact, inSandbox(w, "process", runner.Spawned)),
		events.ProcessGet:    typed(exact, inSandbox(w, "process", runner.SpawnedStatus)),
		events.ProcessOutput: typed(exact, inSandbox(w, "process", runner.SpawnedOutput)),
		events.ProcessKill:   typed(exact, inSandbox(w, "process", runner.KillSpawned)),
		events.ProcessSpawn: typed(exact, func(ctx context.Context, env state.Environment, request contract.SpawnRequest) (contract.Process, error) {
			process, err := spawn(ctx, env, request)
			if errors.Is(err, errCallFailed) && request.OperationID == "" {
				err = errExecUnknown
			}
			return process, err
		}),
	}
}

func (w *Worker) terminalMethods(terminals providers.Terminals) map[string]method {
	attach, list := inSandbox(w, "terminal", terminals.AttachTerminal), inSandbox(w, "terminal", terminals.ListTerminals)
	return map[string]method{
		events.TerminalEvents: typed(ordinary, inSandbox(w, "terminal", terminals.TerminalEvents)),
		events.TerminalInput:  typed(ordinary, inSandbox(w, "terminal", terminals.WriteTerminal)),
		events.TerminalResize: typed(ordinary, inSandbox(w, "terminal", terminals.ResizeTerminal)),
		events.TerminalDetach: typed(ordinary, inSandbox(w, "terminal", terminals.DetachTerminal)),
		events.TerminalClose:  typed(ordinary, inSandbox(w, "terminal", terminals.CloseTerminal)),
		events.TerminalAttach: typed(ordinary, func(ctx context.Context, env state.Environment, request contract.AttachRequest) (contract.TerminalReply, error) {
			request.Cwd = cmp.Or(request.Cwd, agents.WorkingDir(env.Input))
			reply, err := attach(ctx, env, request)
			if reply.Ref != nil {
				reply.Ref.ExpiresAt = env.ExpiresAt
			}
			return reply, err
		}),
		events.TerminalList: typed(ordinary, func(ctx context.Context, env state.Environment, request contract.EnvironmentRequest) (contract.ListTerminalsReply, error) {
			reply, err := list(ctx, env, request)
			for i := range reply.Terminals {
				reply.Terminals[i].ExpiresAt = env.ExpiresAt
			}
			return reply, err
		}),
	}
}
