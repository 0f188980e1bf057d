package worker

import (
	"cmp"
	"context"
	"errors"
	"maps"

	"github.com/rs/zerolog"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/agents"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/natsx/jsio"
	"github.com/agentmesh/agentmesh/internal/natsx/workercall"
	"github.com/agentmesh/agentmesh/internal/store"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
	"github.com/agentmesh/agentmesh/providers"
)

// environmentKinds says in which kinds of environment a method can be called.
type environmentKinds int

const (
	anyKind environmentKinds = iota
	ordinaryOnly
	exactOnly
)

// method is how a worker answers one kind of call.
type method struct {
	in environmentKinds
	// ownDeadline says that the method bounds its own time. The call then only has to begin by its StartBy.
	ownDeadline bool
	// passive says that a call is not use, and so does not keep the environment awake.
	passive bool
	handle  func(ctx context.Context, env model.Environment, request []byte) ([]byte, error)
}

// callHandler answers a decoded request.
type callHandler[Request, Reply any] func(context.Context, model.Environment, Request) (Reply, error)

func newMethod[Request, Reply any](in environmentKinds, handle callHandler[Request, Reply]) method {
	return method{in: in, handle: func(ctx context.Context, env model.Environment, data []byte) ([]byte, error) {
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
	m.ownDeadline = true
	return m
}

func (m method) asPassive() method {
	m.passive = true
	return m
}

// changingFiles is for a call that is safe to repeat. It has the call repeated if a move or a restore may have undone it.
// The members lead to the path in its request.
func (m method) changingFiles(w *worker, members ...string) method {
	handle := m.handle
	m.handle = func(ctx context.Context, env model.Environment, request []byte) ([]byte, error) {
		reply, err := handle(ctx, env, request)
		if err != nil {
			return nil, err
		}
		path, _ := jsonx.Parse(request) // The handler has parsed it too.
		for _, member := range members {
			path = path.Get(member)
		}
		// The write is recorded first. So a restore either finds that record, or was placed in time to have the call repeated.
		if err := recordWrite(ctx, w.db, env, path.Text); err != nil {
			return nil, err
		}
		if !w.outlasted(ctx, env) {
			return nil, workercall.Asleep(env.ID)
		}
		return reply, nil
	}
	return m
}

// recordWrite lets a restore protect a write. A full store does not fail the write, since that can be a way to make room.
func recordWrite(ctx context.Context, db *store.Store, env model.Environment, path string) error {
	if env.Keeping == nil || !takesSnapshots(env) {
		return nil
	}
	if err := db.Lineages().AddWrite(ctx, env, cmp.Or(path, ".")); err != nil && !errors.Is(err, jsio.ErrFull) {
		zerolog.Ctx(ctx).Warn().Err(err).Str("environment", env.ID).Msg("a write could not be recorded")
		return contract.Errorf(contract.Unavailable, "the file is written, but the mesh could not record that; send the request again")
	}
	return nil
}

// inSandbox returns a handler that makes one call to the provider, and explains its error. The name is the call's in metrics.
func inSandbox[Request, Reply any](
	w *worker, name string, call func(ctx context.Context, sandboxID string, request Request) (Reply, error),
) callHandler[Request, Reply] {
	return func(ctx context.Context, env model.Environment, request Request) (reply Reply, _ error) {
		err := w.sandboxes.call(ctx, name, providerTimeout+contract.MaxPollWait, func(ctx context.Context) (err error) {
			reply, err = call(ctx, env.Instance.SandboxID, request)
			return err
		})
		if err != nil {
			return reply, w.explain(ctx, env, err, errCallFailed)
		}
		return reply, nil
	}
}

// offeredMethods returns the methods for what the provider claims, by operation.
func offeredMethods(w *worker) map[string]method {
	provider, claims := w.sandboxes.provider, w.sandboxes.descriptor.Capabilities
	files := files{w}
	methods := map[string]method{
		workercall.Inspect:   newMethod(anyKind, inspect(w)).asPassive(),
		workercall.PortRoute: newMethod(ordinaryOnly, portReacher{w}.way).asPassive(),
	}
	if claims.Workspace.Exec {
		methods[events.EnvExec] = newMethod(ordinaryOnly, execs{w}.exec).withOwnDeadline()
	}
	if claims.Workspace.Read {
		methods[events.EnvRead] = newMethod(ordinaryOnly, inSandbox(w, "read", files.read))
		methods[events.EnvWrite] = newMethod(ordinaryOnly, inSandbox(w, "write", files.write)).changingFiles(w, "path")
	}
	if claims.Workspace.Upload {
		methods[workercall.Upload] = files.transferMethod(files.upload).changingFiles(w, "upload", "path")
		methods[workercall.Download] = files.transferMethod(files.download)
	}
	if claims.HasSnapshots() {
		methods[events.EnvFiles] = newMethod(ordinaryOnly, inSandbox(w, "list_files", files.list))
		methods[workercall.Snapshot] = newMethod(ordinaryOnly, snapshots{w}.takeNow).withOwnDeadline()
	}
	if claims.Observation.ResourceUse {
		measure := func(ctx context.Context, sandboxID string, _ contract.EnvironmentRequest) (providers.Measurement, error) {
			return provider.(providers.Meter).Measure(ctx, sandboxID)
		}
		methods[workercall.Measure] = newMethod(anyKind, inSandbox(w, "measure", measure)).asPassive()
	}
	maps.Copy(methods, serviceCalls{w}.methods())
	if claims.ExactProcess != nil {
		maps.Copy(methods, exactMethods(w, provider.(providers.ExactRunner)))
	}
	if claims.InteractiveTerminal != nil {
		maps.Copy(methods, terminalMethods(w, provider.(providers.Terminals)))
	}
	return methods
}

// inspect returns a handler that succeeds only if the provider says that the sandbox runs.
func inspect(w *worker) callHandler[contract.EnvironmentRequest, contract.Empty] {
	return func(ctx context.Context, env model.Environment, _ contract.EnvironmentRequest) (contract.Empty, error) {
		state, err := w.sandboxes.state(ctx, env.Instance.SandboxID)
		if err != nil {
			return contract.Empty{}, w.explain(ctx, env, err, errCallFailed)
		}
		if state != providers.Running {
			return contract.Empty{}, w.explainLoss(ctx, env, state, errCallFailed)
		}
		return contract.Empty{}, nil
	}
}

func exactMethods(w *worker, runner providers.ExactRunner) map[string]method {
	spawnOnce := inSandbox(w, "spawn", runner.Spawn)
	spawn := func(ctx context.Context, env model.Environment, request contract.SpawnRequest) (contract.Process, error) {
		process, err := spawnOnce(ctx, env, request)
		if errors.Is(err, errCallFailed) && request.OperationID == "" {
			return process, errExecUnknown // Without an operation id it is not safe to send again.
		}
		return process, err
	}
	return map[string]method{
		events.ExactRead:     newMethod(exactOnly, inSandbox(w, "read", files{w}.readExact)),
		events.ExactWrite:    newMethod(exactOnly, inSandbox(w, "write", files{w}.writeExact)),
		events.ProcessSpawn:  newMethod(exactOnly, spawn),
		events.ProcessList:   newMethod(exactOnly, inSandbox(w, "process", runner.Spawned)),
		events.ProcessGet:    newMethod(exactOnly, inSandbox(w, "process", runner.SpawnedStatus)),
		events.ProcessOutput: newMethod(exactOnly, inSandbox(w, "process", runner.SpawnedOutput)),
		events.ProcessKill:   newMethod(exactOnly, inSandbox(w, "process", runner.KillSpawned)),
	}
}

// terminalMethods add what only the environment knows to the provider's replies: a terminal ends when its instance does.
func terminalMethods(w *worker, terminals providers.Terminals) map[string]method {
	attach := func(ctx context.Context, env model.Environment, request contract.AttachRequest) (contract.TerminalReply, error) {
		request.Cwd = cmp.Or(request.Cwd, agents.WorkingDir(env.Input))
		reply, err := inSandbox(w, "terminal", terminals.AttachTerminal)(ctx, env, request)
		if reply.Ref != nil {
			reply.Ref.ExpiresAt = model.ScheduleOf(env).ProcessesEndBy()
		}
		return reply, err
	}
	list := func(ctx context.Context, env model.Environment, request contract.EnvironmentRequest) (contract.ListTerminalsReply, error) {
		reply, err := inSandbox(w, "terminal", terminals.ListTerminals)(ctx, env, request)
		for i := range reply.Terminals {
			reply.Terminals[i].ExpiresAt = model.ScheduleOf(env).ProcessesEndBy()
		}
		return reply, err
	}
	// Waiting for a terminal's output is not use, but getting some is.
	watch := func(
		ctx context.Context, env model.Environment, request contract.TerminalEventsRequest,
	) (contract.TerminalEventsReply, error) {
		reply, err := inSandbox(w, "terminal", terminals.TerminalEvents)(ctx, env, request)
		if len(reply.Frames) > 0 {
			w.stayBusy(ctx, env)()
		}
		return reply, err
	}
	return map[string]method{
		events.TerminalAttach: newMethod(ordinaryOnly, attach),
		events.TerminalList:   newMethod(ordinaryOnly, list).asPassive(),
		events.TerminalEvents: newMethod(ordinaryOnly, watch).asPassive(),
		events.TerminalInput:  newMethod(ordinaryOnly, inSandbox(w, "terminal", terminals.WriteTerminal)),
		events.TerminalResize: newMethod(ordinaryOnly, inSandbox(w, "terminal", terminals.ResizeTerminal)).asPassive(),
		events.TerminalDetach: newMethod(ordinaryOnly, inSandbox(w, "terminal", terminals.DetachTerminal)).asPassive(),
		events.TerminalClose:  newMethod(ordinaryOnly, inSandbox(w, "terminal", terminals.CloseTerminal)).asPassive(),
	}
}
