package contract

import (
	"strings"

	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

// MaxProcesses bounds the processes that are ever spawned in one exact environment.
const MaxProcesses = 1024

// SpawnRequest is the data of process.spawn, which runs a program without a shell.
type SpawnRequest struct {
	EnvironmentID string `json:"environmentId" is:"required,id"`
	// Executable is absolute, unless env has PATH.
	Executable string   `json:"executable" is:"required,min=1,max=4096"`
	Args       []string `json:"args" is:"required,bulk"`
	Cwd        string   `json:"cwd" is:"required,max=4096"`
	// Env is the process's whole environment.
	Env   map[string]string `json:"env" is:"required"`
	Stdin string            `json:"stdin,omitzero" is:"bulk"`
	// Timeout is how long the process may run. With 0 there is no limit.
	Timeout Millis `json:"timeoutMs" is:"required,min=0"`
	// OperationID makes a retry return the first process instead of starting another. It is scoped to the environment.
	OperationID string `json:"operationId,omitzero" is:"id"`
}

// Check refuses what no process can be started with.
func (r SpawnRequest) Check() error {
	if strings.Contains(strings.Join(r.Args, "")+r.Executable, "\x00") {
		return violate("args", "and executable must not hold NUL")
	}
	if !strings.HasPrefix(r.Executable, "/") && r.Env["PATH"] == "" {
		return violate("executable", "must be an absolute path, unless env has PATH")
	}
	if err := checkAbsolute("cwd", r.Cwd); err != nil {
		return err
	}
	return checkVariables("env", r.Env)
}

// Identity decides whether a retry under one OperationID is the same spawn.
func (r SpawnRequest) Identity() Identity {
	request, _ := jsonx.Parse(jsonx.MustMarshal(r))
	return identityOf(request.Without("environmentId", "operationId"))
}

// Process is the status of a process. It answers process.spawn and process.get.
type Process struct {
	PID     int  `json:"pid"`
	Running bool `json:"running"`
	// ExitCode is -1 while it runs, and 128 plus the signal's number if one ended it.
	ExitCode   int    `json:"exitCode"`
	ExitSignal string `json:"exitSignal,omitzero"`
	// Termination is present exactly when the process has ended.
	Termination *Termination `json:"termination,omitzero"`
}

// TerminationKind says how a process ended.
type TerminationKind string

// The values of TerminationKind.
const (
	TerminatedByExit    TerminationKind = "exit"
	TerminatedByTimeout TerminationKind = "timeout"
	TerminatedBySignal  TerminationKind = "signal"
	TerminatedByCancel  TerminationKind = "cancelled"
)

// Termination says how a process ended. Besides kind, it has only the member that goes with that kind.
type Termination struct {
	Kind     TerminationKind `json:"kind"`
	ExitCode *int            `json:"exitCode,omitzero"`
	Timeout  Millis          `json:"timeoutMs,omitzero"`
	Signal   string          `json:"signal,omitzero"`
}

// GetProcessRequest is the data of process.get.
type GetProcessRequest struct {
	EnvironmentID string `json:"environmentId" is:"required,id"`
	PID           int    `json:"pid" is:"required,min=1"`
	// Wait delays the reply by up to this long, while the process runs.
	Wait Millis `json:"waitMs,omitzero" is:"min=0"`
}

// ListProcessesReply answers process.list, in the order of spawning.
type ListProcessesReply struct {
	Processes []Process `json:"processes"`
}

// KillRequest is the data of process.kill, which ends a process and all that it started. It is harmless after the exit.
type KillRequest struct {
	EnvironmentID string `json:"environmentId" is:"required,id"`
	PID           int    `json:"pid,omitzero" is:"min=1"`
	// OperationID names the process by its spawn instead. A spawn that is yet to arrive is then refused.
	OperationID string `json:"operationId,omitzero" is:"id"`
}

// Check requires exactly one of the pid and the operation id.
func (r KillRequest) Check() error {
	if (r.PID == 0) == (r.OperationID == "") {
		return violate("pid", "or operationId is required, but not both")
	}
	return nil
}

// Stream is one of a process's two outputs.
type Stream string

// The values of Stream.
const (
	Stdout Stream = "stdout"
	Stderr Stream = "stderr"
)

// OutputRequest is the data of process.output. Any reader can begin at 0, also after the exit.
type OutputRequest struct {
	EnvironmentID string `json:"environmentId" is:"required,id"`
	PID           int    `json:"pid" is:"required,min=1"`
	Stream        Stream `json:"stream" is:"required,oneof=stdout|stderr"`
	// Offset is where to read from: 0, or the offset in the previous reply.
	Offset int64 `json:"offset,omitzero" is:"min=0"`
	// Wait delays the reply by up to this long, while there is no new output.
	Wait Millis `json:"waitMs,omitzero" is:"min=0"`
}

// OutputReply answers process.output.
type OutputReply struct {
	// Data is whole characters. A byte that is not UTF-8 becomes U+FFFD.
	Data   string `json:"data"`
	Offset int64  `json:"offset"`
	// Done says that the process has ended, and that this is the last of the stream.
	Done bool `json:"done,omitzero"`
}
