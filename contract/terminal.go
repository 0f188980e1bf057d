package contract

import (
	"errors"
	"strings"
	"time"

	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

// The limits on terminals.
const (
	// MaxTerminals bounds the terminals of one environment. One that has ended makes way for a new one.
	MaxTerminals = 32
	// TerminalHistory is how many bytes of output a terminal keeps for replay.
	TerminalHistory = 1 << 20
)

// AttachRequest is the data of terminal.attach, which opens a terminal or, given its id, joins one.
type AttachRequest struct {
	EnvironmentID string `json:"environmentId" is:"required,id"`
	// ParentExecutionID says what the terminal is for, and defaults to the environment's id. A reattach cannot change it.
	ParentExecutionID string `json:"parentExecutionId,omitzero" is:"id"`
	// Mode "logical", the default, replays the retained output. "attach" begins with what comes next.
	Mode              string `json:"mode,omitzero" is:"oneof=attach|logical"`
	TerminalSessionID string `json:"terminalSessionId,omitzero" is:"id"`
	// ConnectionID names this attachment, and makes a retry safe.
	ConnectionID string `json:"connectionId,omitzero" is:"id"`
	Cols         int    `json:"cols,omitzero" is:"min=1,max=10000"`
	Rows         int    `json:"rows,omitzero" is:"min=1,max=10000"`
	// Command is one shell string, and defaults to an interactive shell.
	Command string `json:"command,omitzero" is:"min=1"`
	// Cwd is relative to the workspace.
	Cwd string `json:"cwd,omitzero" is:"max=4096"`
}

// Check refuses what no process can be started with.
func (r AttachRequest) Check() error {
	if strings.Contains(r.Command+r.Cwd, "\x00") {
		return violate("command", "and cwd must not hold NUL")
	}
	return nil
}

// Terminal identifies and describes a terminal.
type Terminal struct {
	TerminalSessionID string `json:"terminalSessionId"`
	ParentExecutionID string `json:"parentExecutionId"`
	Name              string `json:"name"`
	Shell             string `json:"shell"`
	Command           string `json:"command,omitzero"`
	Cwd               string `json:"cwd"`
	Cols              int    `json:"cols"`
	Rows              int    `json:"rows"`
	// ConnectionID names the attachment, in the reply to an attach.
	ConnectionID   string    `json:"connectionId,omitzero"`
	CreatedAt      time.Time `json:"createdAt"`
	LastActivityAt time.Time `json:"lastActivityAt"`
	// ExpiresAt is when the environment expires.
	ExpiresAt  time.Time `json:"expiresAt"`
	IsRunning  bool      `json:"isRunning"`
	ExitCode   *int      `json:"exitCode,omitzero"`
	ExitSignal string    `json:"exitSignal,omitzero"`
	// AttachCount is how often it has been attached.
	AttachCount int `json:"attachCount"`
}

// TerminalStatus is the outcome of an attach, a detach or a close.
type TerminalStatus string

// The values of TerminalStatus.
const (
	TerminalAttached   TerminalStatus = "attached"
	TerminalReattached TerminalStatus = "reattached"
	// TerminalUnavailable means that there is no such terminal, or that it has ended.
	TerminalUnavailable TerminalStatus = "unavailable"
	TerminalDetached    TerminalStatus = "detached"
	TerminalClosed      TerminalStatus = "closed"
	// TerminalUnknown means that the sandbox did not answer. Send the request again.
	TerminalUnknown TerminalStatus = "unknown"
)

// TerminalReply answers terminal.attach, terminal.detach and terminal.close.
type TerminalReply struct {
	Status      TerminalStatus `json:"status"`
	Mode        string         `json:"mode,omitzero"`
	Ref         *Terminal      `json:"ref,omitzero"`
	AttachCount int            `json:"attachCount,omitzero"`
	Reason      string         `json:"reason,omitzero"`
	Message     string         `json:"message,omitzero"`
	Retryable   *bool          `json:"retryable,omitzero"`
}

// TerminalRequest is the data of terminal.detach, which leaves the terminal running, and of terminal.close, which ends it.
type TerminalRequest struct {
	EnvironmentID     string `json:"environmentId" is:"required,id"`
	TerminalSessionID string `json:"terminalSessionId" is:"required,id"`
	ConnectionID      string `json:"connectionId,omitzero" is:"id"`
}

// TerminalInputRequest is the data of terminal.input.
type TerminalInputRequest struct {
	EnvironmentID     string `json:"environmentId" is:"required,id"`
	TerminalSessionID string `json:"terminalSessionId" is:"required,id"`
	ConnectionID      string `json:"connectionId" is:"required,id"`
	// Seq makes a retry safe. It rises with each input of a connection, and input whose number is not above the last is
	// dropped.
	Seq      int64    `json:"seq,omitzero" is:"min=1"`
	Data     string   `json:"data" is:"required,sized"`
	Encoding Encoding `json:"encoding,omitzero" is:"oneof=utf8|base64"`
}

// Check refuses data that is malformed or too large.
func (r TerminalInputRequest) Check() error {
	_, err := r.Bytes()
	if violation, ok := errors.AsType[*jsonx.Violation](err); ok {
		violation.Field = "data"
	}
	return err
}

// Bytes decodes the data.
func (r TerminalInputRequest) Bytes() ([]byte, error) {
	return WriteRequest{Content: r.Data, Encoding: r.Encoding}.Bytes()
}

// ResizeRequest is the data of terminal.resize.
type ResizeRequest struct {
	EnvironmentID     string `json:"environmentId" is:"required,id"`
	TerminalSessionID string `json:"terminalSessionId" is:"required,id"`
	// ConnectionID makes the size that connection's, so that the terminal goes back to an earlier one when it leaves.
	ConnectionID string `json:"connectionId,omitzero" is:"id"`
	Cols         int    `json:"cols" is:"required,min=1,max=10000"`
	Rows         int    `json:"rows" is:"required,min=1,max=10000"`
}

// TerminalEventsRequest is the data of terminal.events.
type TerminalEventsRequest struct {
	EnvironmentID     string `json:"environmentId" is:"required,id"`
	TerminalSessionID string `json:"terminalSessionId" is:"required,id"`
	// ConnectionID makes the terminal wait for this reader, instead of dropping output that it has yet to read.
	ConnectionID string `json:"connectionId,omitzero" is:"id"`
	// Since is the seq of the last frame that was read. Without it, reading begins where the connection's mode says.
	Since *int64 `json:"since,omitzero" is:"min=0"`
	// Wait delays the reply by up to this long, while there is no new frame.
	Wait Millis `json:"waitMs,omitzero" is:"min=0"`
}

// FrameType says what a terminal's frame is.
type FrameType string

// The values of FrameType.
const (
	FrameReady  FrameType = "ready"
	FrameOutput FrameType = "output"
	FrameResize FrameType = "resize"
	// FrameExit comes last.
	FrameExit FrameType = "exit"
	// FrameError stands for frames that are no longer retained.
	FrameError FrameType = "error"
)

// TerminalFrame is one thing that happened in a terminal.
type TerminalFrame struct {
	Type       FrameType `json:"type"`
	Seq        int64     `json:"seq"`
	Data       string    `json:"data,omitzero"`
	Cols       int       `json:"cols,omitzero"`
	Rows       int       `json:"rows,omitzero"`
	ExitCode   *int      `json:"exitCode,omitzero"`
	ExitSignal string    `json:"exitSignal,omitzero"`
	Message    string    `json:"message,omitzero"`
}

// TerminalCursors are the seq of the first and the last frame that a terminal retains.
type TerminalCursors struct {
	Earliest int64 `json:"earliest"`
	Latest   int64 `json:"latest"`
}

// TerminalEventsReply answers terminal.events.
type TerminalEventsReply struct {
	Frames  []TerminalFrame `json:"frames"`
	Cursors TerminalCursors `json:"cursors"`
	// Done says that the terminal has ended, and that no frame is left.
	Done bool `json:"done,omitzero"`
}

// ListTerminalsReply answers terminal.list, oldest first.
type ListTerminalsReply struct {
	Terminals []Terminal `json:"terminals"`
}
