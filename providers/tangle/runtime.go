package tangle

import (
	"context"
	"encoding/json"
	"net/http"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
	"github.com/agentmesh/agentmesh/providers"
	"github.com/agentmesh/agentmesh/providers/internal/rest"
	"github.com/agentmesh/agentmesh/providers/internal/shellcall"
	"github.com/agentmesh/agentmesh/providers/shellvolume"
)

// The bounds of a blocking spawn.
const shortestExec, longestExec = 100 * time.Millisecond, 10 * time.Minute

func runtimePath(sandboxID, path string) string { return pathOf(sandboxID) + "/runtime" + path }

// callRuntime calls the API inside a sandbox: by POST if there is a body, and otherwise by GET.
func (p *Provider) callRuntime(ctx context.Context, sandboxID, path string, body, reply any) error {
	request := rest.Request{Method: http.MethodPost, Path: runtimePath(sandboxID, path), JSON: body}
	if body == nil {
		request.Method = http.MethodGet
	}
	return rest.FromProxy(ctx, p.do(ctx, request, reply), p, sandboxID)
}

var neededCapabilities = []string{
	"dispatch.runControlRef", "dispatch.executionIdOnAdmission",
	"cancel.canonicalRunCancellation", "cancel.idempotent", "runs.eventReplay",
}

// checkRuntime refuses a sandbox on which a turn could run twice, or could not be resumed or cancelled.
func (p *Provider) checkRuntime(ctx context.Context, sandboxID string) error {
	var document json.RawMessage
	if err := p.callRuntime(ctx, sandboxID, "/capabilities", nil, &document); err != nil {
		return err
	}
	capabilities, _ := jsonx.Parse(document)
	for _, needed := range neededCapabilities {
		group, name, _ := strings.Cut(needed, ".")
		if string(capabilities.Get(group).Get(name).JSON()) != "true" {
			return contract.Errorf(contract.ProviderFailed,
				"the sandbox's runtime lacks the capability %s; choose a newer environment", needed)
		}
	}
	return nil
}

type spawnRequest struct {
	Executable string            `json:"executable"`
	Args       []string          `json:"args"`
	Env        map[string]string `json:"env,omitzero"`
	Timeout    contract.Millis   `json:"timeoutMs"`
	Blocking   bool              `json:"blocking"`
}

// Exec implements [providers.Executor].
func (p *Provider) Exec(ctx context.Context, sandboxID string, command providers.Command) (contract.ExecReply, error) {
	limit := max(command.Timeout.Duration(), shortestExec)
	if command.Timeout == 0 {
		limit = longestExec
	} else if limit > longestExec {
		return contract.ExecReply{}, rest.Unsupported("timeoutMs",
			"Tangle runs a command for 10 minutes at most; use a turn for longer work")
	}
	script, err := rest.InDirectory(command)
	if err != nil {
		return contract.ExecReply{}, err
	}
	command.Script = script
	command, superseded := fenced(sandboxID, shellvolume.Mark(sandboxID, command))
	var reply struct {
		Data struct {
			Stdout   string `json:"stdout"`
			Stderr   string `json:"stderr"`
			ExitCode *int   `json:"exitCode"`
		} `json:"data"`
	}
	spawn := spawnRequest{
		Executable: "sh", Args: []string{"-c", "--", command.Script}, Env: command.Env, Timeout: contract.ToMillis(limit), Blocking: true,
	}
	began := time.Now()
	err = p.callRuntime(ctx, sandboxID, "/process/spawn", spawn, &reply)
	if reply.Data.Stdout == superseded {
		return contract.ExecReply{}, shellcall.ErrSuperseded
	}
	result := contract.ExecReply{Stdout: reply.Data.Stdout, Stderr: reply.Data.Stderr, ExitCode: -1}
	if reply.Data.ExitCode != nil {
		result.ExitCode = *reply.Data.ExitCode
	}
	// How Tangle reports a timeout is not published, so any failure after the limit counts as one.
	answered := err == nil || rest.StatusOf(err) != 0
	if answered && result.ExitCode != 0 && time.Since(began) >= limit {
		result.TimedOut, result.ExitCode = true, 137
		return result, nil
	}
	return result, rest.OrRefused(err, p.config.Name, command.Env)
}

// KeepAlive implements [providers.Idler].
func (p *Provider) KeepAlive(ctx context.Context, sandboxID string) error {
	spawn := spawnRequest{Executable: "sh", Args: []string{"-c", ":"}, Timeout: contract.ToMillis(5 * time.Second), Blocking: true}
	return p.callRuntime(ctx, sandboxID, "/process/spawn", spawn, nil)
}

type fileRequest struct {
	Path     string  `json:"path"`
	Encoding string  `json:"encoding,omitzero"`
	Content  *string `json:"content,omitzero"`
}

// ReadFile implements [providers.FileSystem].
func (p *Provider) ReadFile(ctx context.Context, sandboxID, path string) ([]byte, error) {
	if err := rest.CheckPath("path", path); err != nil {
		return nil, err
	}
	var reply struct {
		Data struct {
			Content string `json:"content"`
		} `json:"data"`
	}
	err := p.callRuntime(ctx, sandboxID, "/files/read", fileRequest{Path: path, Encoding: "utf8"}, &reply)
	switch {
	case rest.StatusOf(err) == http.StatusNotFound:
		return nil, rest.NoSuchFile()
	case err != nil:
		return nil, rest.OrRefused(err, p.config.Name, nil)
	}
	return rest.TextFile(reply.Data.Content)
}

// WriteFile implements [providers.FileSystem].
func (p *Provider) WriteFile(ctx context.Context, sandboxID, path string, content []byte) error {
	if err := rest.CheckPath("path", path); err != nil {
		return err
	}
	if !utf8.Valid(content) {
		return rest.NotText("content")
	}
	err := p.callRuntime(ctx, sandboxID, "/files/write", fileRequest{Path: path, Content: new(string(content))}, nil)
	return rest.OrRefused(err, p.config.Name, nil)
}
