package local

import (
	"context"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/sandbox/supervisor"
)

// spawns is the part of a [Provider] that runs the processes of exact sandboxes. Only "local" claims it.
type spawns struct {
	sandboxes layout
	proxies   proxies
}

// Spawn implements [providers.ExactRunner].
func (s spawns) Spawn(ctx context.Context, id string, request contract.SpawnRequest) (contract.Process, error) {
	return callWithProxy(ctx, s.proxies.of(id), supervisor.Spawn, request)
}

// Spawned implements [providers.ExactRunner].
func (s spawns) Spawned(ctx context.Context, id string, request contract.EnvironmentRequest) (contract.ListProcessesReply, error) {
	return supervisor.Spawned.Call(ctx, s.sandboxes.client(id), request)
}

// SpawnedStatus implements [providers.ExactRunner].
func (s spawns) SpawnedStatus(ctx context.Context, id string, request contract.GetProcessRequest) (contract.Process, error) {
	return callWithProxy(ctx, s.proxies.of(id), supervisor.SpawnedStatus, request)
}

// SpawnedOutput implements [providers.ExactRunner].
func (s spawns) SpawnedOutput(ctx context.Context, id string, request contract.OutputRequest) (contract.OutputReply, error) {
	return supervisor.SpawnedOutput.Call(ctx, s.sandboxes.client(id), request)
}

// KillSpawned implements [providers.ExactRunner].
func (s spawns) KillSpawned(ctx context.Context, id string, request contract.KillRequest) (contract.Empty, error) {
	return supervisor.KillSpawned.Call(ctx, s.sandboxes.client(id), request)
}
