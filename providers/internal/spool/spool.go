// Package spool gives commands, files and lasting processes to a provider whose
// sandboxes can only run a command to its end.
//
// Vendors' own process APIs lose or alter output when a client reconnects, and
// start a second process when a start is repeated. Here a shell script in the
// sandbox claims each name once and keeps the output in files, so any worker can go on from a byte offset.
package spool

import (
	"context"
	"crypto/rand"
	_ "embed"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/sandbox/toolchain"
	"github.com/agentmesh/agentmesh/internal/util/shellword"
	"github.com/agentmesh/agentmesh/internal/util/wait"
	"github.com/agentmesh/agentmesh/providers"
	"github.com/agentmesh/agentmesh/providers/internal/rest"
)

//go:embed spool.sh
var library string

// Shell is what a vendor supplies. Its errors are those of package providers.
type Shell interface {
	// Run runs a short command line, with more variables, and returns what it printed, whatever its exit code.
	Run(ctx context.Context, sandboxID, command string, env map[string]string) ([]byte, error)
	// Upload writes a file at an absolute path.
	Upload(ctx context.Context, sandboxID, path string, content []byte) error
}

// Spool is a [providers.Executor], [providers.FileSystem], [providers.Transferrer],
// [providers.ProcessRunner] and [providers.ProcessInput].
// The workspace is the directory "workspace" in the sandbox's home.
type Spool struct{ shell Shell }

// New returns a spool that works through the shell.
func New(shell Shell) Spool { return Spool{shell} }

// Describe returns what a provider can do once it has a spool.
func Describe(name string) providers.Descriptor {
	capabilities := providers.MeshCapabilities()
	capabilities.Workspace = contract.WorkspaceCapabilities{Read: true, Write: true, Exec: true, Upload: true, Download: true}
	return providers.Descriptor{
		Name: name, Capabilities: capabilities, Honours: providers.Members{"env", "secrets"}, Processes: true, Input: true,
	}
}

// Probe makes the workspace and gives git an identity. It refuses a sandbox that lacks a program that the spool needs.
func (s Spool) Probe(ctx context.Context, sandboxID string) error {
	_, err := s.call(ctx, sandboxID, nil, step("prepare"), "{"+toolchain.GitIdentityScript+"}")
	return err
}

var variableName = regexp.MustCompile(`^[A-Za-z_]\w*$`)

// Variables returns the variables and secrets of a new sandbox. It refuses a name that a shell would drop.
func Variables(input contract.CreateInput) (map[string]string, error) {
	variables := input.Variables()
	return variables, checkNames(variables)
}

func checkNames(env map[string]string) error {
	for _, name := range slices.Sorted(maps.Keys(env)) {
		if !variableName.MatchString(name) {
			return contract.Errorf(contract.InvalidArgument,
				"this provider cannot pass on the variable %.64q; use letters, digits and _ in its name", name).WithField("env")
		}
	}
	return nil
}

// step returns the shell command that calls one of the library's functions.
func step(function string, arguments ...any) string {
	words := []string{function}
	for _, argument := range arguments {
		words = append(words, fmt.Sprint(argument))
	}
	return shellword.Join(words...)
}

const (
	// callTimeout is well above the time for which the script waits for output.
	callTimeout = time.Minute
	resendPause = 200 * time.Millisecond
)

// call runs steps in the sandbox. Every step can be repeated, so a call whose outcome is open is sent
// a second time. That hides a single fault of the vendor's proxy. A second failure is returned to the worker.
func (s Spool) call(ctx context.Context, sandboxID string, payload []byte, steps ...string) (reply, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	got, first := s.send(ctx, sandboxID, payload, steps)
	if !outcomeIsOpen(first) || wait.Sleep(ctx, resendPause) != nil {
		return got, first
	}
	got, err := s.send(ctx, sandboxID, payload, steps)
	if _, throttled := errors.AsType[*providers.Throttled](err); throttled {
		return reply{}, first // A throttle would say that the call had no effect.
	}
	return got, err
}

func outcomeIsOpen(err error) bool {
	_, throttled := errors.AsType[*providers.Throttled](err)
	absent := errors.Is(err, providers.ErrNotFound) || errors.Is(err, providers.ErrNoProcess)
	return err != nil && !throttled && !absent && contract.CodeOf(err) == ""
}

// send runs steps once. Their payload may hold secrets, so it travels in a variable or a file.
func (s Spool) send(ctx context.Context, sandboxID string, payload []byte, steps []string) (reply, error) {
	const maxInlineBytes = 48 << 10 // Linux allows 128 KiB in one variable.
	env := map[string]string{"AGENTMESH_SPOOL": library}
	if len(payload) > maxInlineBytes {
		env["AGENTMESH_UPLOAD"] = "/tmp/agentmesh-" + rand.Text()
		err := s.shell.Upload(ctx, sandboxID, env["AGENTMESH_UPLOAD"], payload)
		if failed, ok := errors.AsType[*rest.StatusError](err); ok {
			if failed.Status == http.StatusInsufficientStorage || saysDiskFull(string(failed.Body)) {
				return reply{}, refusal("full")
			}
		}
		if err != nil {
			return reply{}, err
		}
	} else if len(payload) > 0 {
		env["AGENTMESH_PAYLOAD"] = base64.StdEncoding.EncodeToString(payload)
	}
	script := `echo; eval "$AGENTMESH_SPOOL"; ` + strings.Join(steps, " && ") + " && echo @done"
	output, err := s.shell.Run(ctx, sandboxID, shellword.Join("/bin/sh", "-c", script), env)
	if err != nil {
		return reply{}, err
	}
	return parseReply(string(output))
}

// ReadFile implements [providers.FileSystem].
func (s Spool) ReadFile(ctx context.Context, sandboxID, path string) ([]byte, error) {
	file, err := s.call(ctx, sandboxID, nil, step("read_file", path, contract.MaxBulkBytes+1))
	if len(file.stdout) > contract.MaxBulkBytes {
		return nil, rest.FileTooLarge()
	}
	return file.stdout, err
}

// WriteFile implements [providers.FileSystem].
func (s Spool) WriteFile(ctx context.Context, sandboxID, path string, content []byte) error {
	_, err := s.call(ctx, sandboxID, content, step("write_file", path, len(content)))
	return err
}
