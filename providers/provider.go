// Package providers defines what the mesh needs from a source of sandboxes.
//
// A provider is thin. It knows nothing of NATS, keys, retries, readiness or
// leases: the worker does all of that, once, for every provider. It implements
// [Provider], and whichever optional interfaces its [Descriptor] claims.
//
// Every method may be called concurrently, and by several processes.
//
// Errors fall into three classes. [ErrNotFound] says that the sandbox does not
// exist. A [*contract.Error] is a definite refusal that had no effect, and is
// shown to the caller. Any other error leaves the outcome open; it is logged,
// and the worker looks again or retries.
package providers

import (
	"context"
	"errors"
	"iter"
	"time"

	"github.com/agentmesh/agentmesh/contract"
)

var (
	// ErrNotFound means that the sandbox is known not to exist.
	ErrNotFound = errors.New("the sandbox does not exist")
	// ErrNoProcess means that the sandbox exists but has no record of the process.
	ErrNoProcess = errors.New("the sandbox has no such process")
)

// Provider creates and destroys sandboxes.
type Provider interface {
	// Describe returns the same descriptor every time.
	Describe() Descriptor
	// Create makes a sandbox and returns the provider's id for it. Under the
	// guarantee contract.ExactlyOne it may be called again with the same spec,
	// and must then return the same sandbox.
	Create(ctx context.Context, spec Spec) (sandboxID string, err error)
	// Lookup returns the sandbox that was made under a token, in whatever
	// state, or ErrNotFound.
	Lookup(ctx context.Context, token string) (sandboxID string, err error)
	// Probe returns nil if the sandbox can take work right now.
	Probe(ctx context.Context, sandboxID string) error
	// Destroy returns nil once the sandbox is confirmed absent, also if it already was.
	Destroy(ctx context.Context, sandboxID string) error
}

// Spec describes a sandbox to create. A resend has the same one.
type Spec struct {
	// Token is 40 hex digits that name this attempt at this environment.
	Token         string
	Tenant        string
	EnvironmentID string
	// Input has its secrets as values, also those that the caller gave by name.
	Input contract.CreateInput
	// Deadline is the latest that the mesh can want the sandbox. The provider
	// should end it by then even if the mesh is gone.
	Deadline time.Time
}

// HostBound is a provider whose sandboxes can be reached from one place only.
// Workers that report the same host share its sandboxes and their jobs.
type HostBound interface {
	// Host returns a lasting id made of lowercase letters and digits.
	Host() string
}

// Monitor is a provider that can tell when a sandbox has died by itself.
type Monitor interface {
	// Dead yields the sandboxes that once ran, are known to have stopped, and have not been destroyed.
	Dead(ctx context.Context) iter.Seq2[Sandbox, error]
}

// Sandbox names a sandbox, and the environment in whose [Spec] it was asked for.
type Sandbox struct {
	ID            string `json:"id"`
	Tenant        string `json:"tenant"`
	EnvironmentID string `json:"environmentId"`
}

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

// Gateway is a provider that can keep a model's key out of the sandbox, by
// adding it to requests on their way out. Routes outlive the worker.
type Gateway interface {
	// OpenRoute returns a URL, without a final slash, that stands for
	// route.URL inside the sandbox. A name always gives the same URL.
	OpenRoute(ctx context.Context, sandboxID, name string, route Route) (url string, err error)
	// CloseRoute forgets a route and its headers, for good: opening it again has no effect.
	CloseRoute(ctx context.Context, sandboxID, name string) error
}

// Route leads to a model's endpoint. The egress mode strict allows it, and blocked does not.
type Route struct {
	URL string `json:"url"`
	// Header replaces those headers in every request. Its values are secret.
	Header map[string]string `json:"header,omitzero"`
}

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
}
