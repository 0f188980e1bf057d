package providers

import (
	"context"

	"github.com/agentmesh/agentmesh/contract"
)

// ExactRunner is a provider that claims exactProcess. It is also an [ImageLoader] and a [Transferrer],
// and its Create honours [Spec.Exact]. Processes outlive the worker. An unknown one is contract.NotFound.
type ExactRunner interface {
	// Spawn starts at most one process for each operation id.
	Spawn(ctx context.Context, sandboxID string, request contract.SpawnRequest) (contract.Process, error)
	Spawned(ctx context.Context, sandboxID string, request contract.EnvironmentRequest) (contract.ListProcessesReply, error)
	SpawnedStatus(ctx context.Context, sandboxID string, request contract.GetProcessRequest) (contract.Process, error)
	SpawnedOutput(ctx context.Context, sandboxID string, request contract.OutputRequest) (contract.OutputReply, error)
	KillSpawned(ctx context.Context, sandboxID string, request contract.KillRequest) (contract.Empty, error)
}

// Terminals is a provider that claims interactiveTerminal. Terminals outlive the worker, which fills in their expiry.
type Terminals interface {
	AttachTerminal(ctx context.Context, sandboxID string, request contract.AttachRequest) (contract.TerminalReply, error)
	ListTerminals(ctx context.Context, sandboxID string, request contract.EnvironmentRequest) (contract.ListTerminalsReply, error)
	TerminalEvents(ctx context.Context, sandboxID string, request contract.TerminalEventsRequest) (contract.TerminalEventsReply, error)
	WriteTerminal(ctx context.Context, sandboxID string, request contract.TerminalInputRequest) (contract.Empty, error)
	ResizeTerminal(ctx context.Context, sandboxID string, request contract.ResizeRequest) (contract.Empty, error)
	DetachTerminal(ctx context.Context, sandboxID string, request contract.TerminalRequest) (contract.TerminalReply, error)
	CloseTerminal(ctx context.Context, sandboxID string, request contract.TerminalRequest) (contract.TerminalReply, error)
}
