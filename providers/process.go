package providers

import (
	"context"
	"iter"

	"github.com/agentmesh/agentmesh/contract"
)

// Command is a shell command to run in a sandbox.
type Command struct {
	// Script is run as by "sh -c".
	Script string `json:"script"`
	// Input keeps standard input open for [ProcessInput]; otherwise it is empty.
	// The script of such a command may hold secrets, and must stay out of process lists.
	Input bool `json:"input,omitzero"`
	// Cwd is relative to the workspace.
	Cwd string            `json:"cwd,omitzero"`
	Env map[string]string `json:"env,omitzero"`
	// Timeout kills the command and all that it started. 0 means none.
	Timeout contract.Millis `json:"timeoutMs,omitzero"`
	// Generation, if set, is that of the instance for which the command is meant. A [Stopper] answers ErrNotFound
	// instead of starting it in a sandbox that has since been woken for a later one.
	Generation int `json:"generation,omitzero"`
}

// Executor is a provider that claims workspace.exec.
type Executor interface {
	// Exec runs a command to its end. It keeps at least the first
	// contract.MaxBulkBytes of each stream, and says if it dropped more.
	Exec(ctx context.Context, sandboxID string, command Command) (contract.ExecReply, error)
}

// FileSystem is a provider that claims workspace.read and workspace.write.
// Paths are relative to the workspace, and must not lead to the host.
type FileSystem interface {
	// ReadFile refuses a file larger than contract.MaxBulkBytes.
	ReadFile(ctx context.Context, sandboxID, path string) ([]byte, error)
	// WriteFile creates missing directories.
	WriteFile(ctx context.Context, sandboxID, path string, content []byte) error
}

// ProcessRunner is a provider whose processes outlive the worker that started
// them. The caller names each process, and a name is used once per sandbox.
type ProcessRunner interface {
	// StartProcess starts a command, unless the name was ever started or killed.
	StartProcess(ctx context.Context, sandboxID, name string, command Command) error
	// ProcessOutput yields a process's output after an offset that it yielded
	// earlier, or from the start for "". Its last item is an exit or an error.
	ProcessOutput(ctx context.Context, sandboxID, name, offset string) iter.Seq2[Output, error]
	// KillProcess ends a process and all that it started. If the name was never
	// started, it never will be, and its output is an exit marked as killed.
	KillProcess(ctx context.Context, sandboxID, name string) error
	// ReleaseProcess kills the process if need be and discards its output. The name stays used.
	ReleaseProcess(ctx context.Context, sandboxID, name string) error
}

// ProcessInput is a [ProcessRunner] whose processes can be written to, as a
// coding agent needs. Input for a process that has ended is dropped without an error.
type ProcessInput interface {
	// WriteInput queues up to MaxInputBytes for standard input, unless the key
	// was ever used for this process. It does not wait for the process to read.
	WriteInput(ctx context.Context, sandboxID, name, key string, data []byte) error
	// CloseInput ends standard input after what is queued. Later writes are dropped.
	CloseInput(ctx context.Context, sandboxID, name string) error
}

// MaxInputBytes bounds one write to a process.
const MaxInputBytes = 4 << 20

// Output is a piece of one stream of a process, a warning, or its exit.
type Output struct {
	// Data is at most 64 KiB, may split a character, and is valid until the next item.
	Data []byte
	// Stderr says that Data is from standard error, not standard output.
	Stderr bool
	// Warning is something that the provider did to the sandbox meanwhile, such as refusing a connection.
	Warning *contract.Warning
	Exit    *Exit
	// Offset is where the item after this one begins.
	Offset string
}

// Exit says how a process ended.
type Exit struct {
	// Code is the exit status, or 128 plus the number of a fatal signal.
	Code     int  `json:"code"`
	Killed   bool `json:"killed,omitzero"`
	TimedOut bool `json:"timedOut,omitzero"`
	// OutputLost says that the process was stopped because its output could not be kept.
	OutputLost bool `json:"outputLost,omitzero"`
	// Breach, if set, is the limit that the process passed. The process was killed for it, unless it had just ended.
	Breach Breach `json:"breach,omitzero"`
}

// Breach is the passing of one of a sandbox's limits.
type Breach struct {
	// Reason is contract.ReasonOutOfMemory or contract.ReasonDiskFull.
	Reason contract.Reason `json:"reason"`
	// Message names the limit and its value, and says what to do.
	Message string `json:"message"`
}
