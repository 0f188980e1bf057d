package contract

import (
	"encoding/base64"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

// ExecRequest is the data of env.exec.
type ExecRequest struct {
	EnvironmentID string `json:"environmentId" is:"required,id"`
	// Command is one shell string.
	Command string `json:"command" is:"required,min=1,bulk"`
	// Cwd is relative to the workspace. It defaults to the environment's.
	Cwd     string            `json:"cwd,omitzero" is:"max=4096"`
	Env     map[string]string `json:"env,omitzero"`
	Timeout Millis            `json:"timeoutMs,omitzero" is:"min=1"`
	// OperationID makes a retry return the first result instead of running
	// again. It is scoped to the environment.
	OperationID string `json:"operationId,omitzero" is:"id"`
}

// Check refuses what no process can be started with.
func (r ExecRequest) Check() error {
	switch {
	case strings.Contains(r.Command, "\x00"):
		return violate("command", "must not hold NUL")
	case strings.Contains(r.Cwd, "\x00"):
		return violate("cwd", "must not hold NUL")
	case r.Timeout.Duration() > MaxExecTimeout:
		return violate("timeoutMs", "must be at most %d; run longer work as a turn", ToMillis(MaxExecTimeout))
	}
	if err := checkVariables("env", r.Env); err != nil {
		return err
	}
	return checkShellNames("env", r.Env)
}

// TimeLimit returns the timeout, or the default if none was given.
func (r ExecRequest) TimeLimit() time.Duration {
	if r.Timeout == 0 {
		return DefaultExecTimeout
	}
	return r.Timeout.Duration()
}

// Identity decides whether a retry under one OperationID is the same exec.
func (r ExecRequest) Identity() Identity {
	r.EnvironmentID, r.OperationID = "", ""
	request, _ := jsonx.Parse(jsonx.MustMarshal(r))
	return identityOf(request)
}

// ExecReply answers env.exec.
type ExecReply struct {
	// ExitCode is 128 plus the signal's number for a command that was killed.
	ExitCode int    `json:"exitCode"`
	Stdout   string `json:"stdout"`
	Stderr   string `json:"stderr"`
	TimedOut bool   `json:"timedOut,omitzero"`
	// Truncated says that the end of Stdout or Stderr was cut off.
	Truncated bool `json:"truncated,omitzero"`
}

// Fit cuts the output so that the reply fits in a message. Each stream gets at least half the room, and may use what
// the other leaves.
func (r ExecReply) Fit() ExecReply {
	_, reserved := Clip(r.Stderr, MaxPayloadBytes/2)
	stdout, used := Clip(r.Stdout, MaxPayloadBytes-reserved)
	stderr, _ := Clip(r.Stderr, MaxPayloadBytes-used)
	r.Truncated = r.Truncated || len(stdout) < len(r.Stdout) || len(stderr) < len(r.Stderr)
	r.Stdout, r.Stderr = stdout, stderr
	return r
}

// Encoding says how a file's bytes travel as a string. The default is UTF8.
type Encoding string

// The encodings of file content.
const (
	UTF8   Encoding = "utf8"
	Base64 Encoding = "base64"
)

// ReadRequest is the data of env.read.
type ReadRequest struct {
	EnvironmentID string `json:"environmentId" is:"required,id"`
	// Path is relative to the workspace.
	Path     string   `json:"path" is:"required,min=1,max=4096"`
	Encoding Encoding `json:"encoding,omitzero" is:"oneof=utf8|base64"`
}

// Check refuses a path that no file can have.
func (r ReadRequest) Check() error { return checkPath(r.Path) }

// Reply encodes a file's content as the request asked. It refuses content that this encoding would alter or cut.
func (r ReadRequest) Reply(content []byte) (ReadReply, error) {
	if r.Encoding == Base64 {
		return ReadReply{Content: base64.StdEncoding.EncodeToString(content)}, nil
	}
	if !utf8.Valid(content) {
		const message = `the file is not UTF-8 text; read it with the encoding "base64"`
		return ReadReply{}, Errorf(InvalidArgument, message).WithField("encoding")
	}
	text, _ := Clip(string(content), MaxPayloadBytes)
	if len(text) < len(content) {
		const message = `as JSON text the file exceeds the reply limit of %d KiB; read it with the encoding "base64"`
		return ReadReply{}, Errorf(TooLarge, message, MaxMessageBytes>>10).WithField("encoding")
	}
	return ReadReply{Content: text}, nil
}

// ReadReply answers env.read.
type ReadReply struct {
	Content string `json:"content"`
}

// WriteRequest is the data of env.write, which creates missing directories.
type WriteRequest struct {
	EnvironmentID string `json:"environmentId" is:"required,id"`
	// Path is relative to the workspace.
	Path     string   `json:"path" is:"required,min=1,max=4096"`
	Content  string   `json:"content" is:"required,sized"`
	Encoding Encoding `json:"encoding,omitzero" is:"oneof=utf8|base64"`
}

// Check refuses a path that no file can have, and content that is malformed or too large.
func (r WriteRequest) Check() error {
	if err := checkPath(r.Path); err != nil {
		return err
	}
	_, err := r.Bytes()
	return err
}

// Bytes decodes the content.
func (r WriteRequest) Bytes() (content []byte, err error) {
	if r.Encoding != Base64 {
		content = []byte(r.Content)
	} else if content, err = base64.StdEncoding.DecodeString(r.Content); err != nil {
		return nil, violate("content", "must be standard base64, with padding")
	}
	if len(content) > MaxBulkBytes {
		return nil, jsonx.Oversize("content", MaxBulkBytes)
	}
	return content, nil
}

func checkPath(path string) error {
	if strings.Contains(path, "\x00") {
		return violate("path", "must not hold NUL")
	}
	return nil
}

// Empty is the data of a request or reply that has no members.
type Empty struct{}
