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
	"io"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/sandbox/toolchain"
	"github.com/agentmesh/agentmesh/internal/util/shellword"
	"github.com/agentmesh/agentmesh/providers"
	"github.com/agentmesh/agentmesh/providers/internal/rest"
	"github.com/agentmesh/agentmesh/providers/internal/shellcall"
	"github.com/agentmesh/agentmesh/providers/shellvolume"
)

//go:embed spool.sh
var spoolScript string

var library = shellcall.Library(spoolScript)

// Shell is what a vendor supplies. Its errors are those of package providers.
type Shell interface {
	// Run runs a short command line, with more variables, and returns what it printed, whatever its exit code.
	Run(ctx context.Context, sandboxID, command string, env map[string]string) ([]byte, error)
	// Upload writes a file at an absolute path.
	Upload(ctx context.Context, sandboxID, path string, content []byte) error
	// Download reads a file at an absolute path.
	Download(ctx context.Context, sandboxID, path string) (io.ReadCloser, error)
}

// Spool is a [providers.Executor], [providers.FileSystem], [providers.Transferrer],
// [providers.ProcessRunner], [providers.ProcessInput], [providers.Volume] and [providers.PortLister].
// The workspace is the directory "workspace" in the sandbox's home.
type Spool struct {
	*shellvolume.Volume
	shell Shell
}

// New returns a spool that works through the shell. vendorsOwn names what the vendor's daemon keeps in the home.
func New(shell Shell, vendorsOwn ...string) Spool {
	return Spool{shell: shell, Volume: shellvolume.New(unspooled{shell}, shellvolume.Config{
		Workspace: "$HOME/workspace", Hidden: vendorsOwn, Upload: shell.Upload, Download: shell.Download,
		// Unlike a sandbox's id, this also marks the processes that a fork has inherited with its source's memory.
		Marker: `AGENTMESH_PROCESS=$(realpath -m "$HOME/` + shellcall.StateDir + `")/`,
	})}
}

// unspooled runs a command in one call of the vendor's, and gives all that it printed as standard output.
type unspooled struct{ shell Shell }

func (u unspooled) Exec(ctx context.Context, sandboxID string, command providers.Command) (contract.ExecReply, error) {
	output, err := u.shell.Run(ctx, sandboxID, shellword.Join("/bin/sh", "-c", command.Script), command.Env)
	return contract.ExecReply{Stdout: string(output)}, err
}

// Describe returns what a provider can do once it has a spool.
func Describe(name string) providers.Descriptor {
	capabilities := providers.MeshCapabilities()
	capabilities.Workspace = contract.WorkspaceCapabilities{Read: true, Write: true, Exec: true, Upload: true, Download: true}
	capabilities.Lifecycle = &contract.LifecycleCapabilities{Snapshots: true}
	capabilities.Ports = &contract.PortCapabilities{Services: true}
	return providers.Descriptor{
		Name: name, Capabilities: capabilities, Honours: providers.Members{"env", "secrets"}, Processes: true, Input: true,
	}
}

// Probe makes the workspace and gives git an identity. It refuses a sandbox that lacks a program that the spool needs.
func (s Spool) Probe(ctx context.Context, sandboxID string) error {
	_, err := s.call(ctx, sandboxID, nil, shellcall.Step("prepare"), "{"+toolchain.GitIdentityScript+"}")
	return err
}

var variableName = regexp.MustCompile(`^[A-Za-z_]\w*$`)

// Variables returns the variables and secrets of a new sandbox. It refuses a name that a shell would drop.
func Variables(spec providers.Spec) (map[string]string, error) {
	variables := spec.Input.Variables()
	if secrets := spec.Input.Secrets.Values; spec.Lasting && len(secrets) > 0 {
		variables[secretNames] = strings.Join(slices.Sorted(maps.Keys(secrets)), " ")
	}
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

// callTimeout is well above the time for which the script waits for output.
const callTimeout = time.Minute

// call runs steps in the sandbox. Every step can be repeated.
func (s Spool) call(ctx context.Context, sandboxID string, payload []byte, steps ...string) (reply, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return shellcall.Resend(ctx, func() (reply, error) { return s.send(ctx, sandboxID, payload, steps) })
}

// send runs steps once. Their payload may hold secrets, so it travels in a variable or a file.
func (s Spool) send(ctx context.Context, sandboxID string, payload []byte, steps []string) (reply, error) {
	const maxInlineBytes = 48 << 10 // Linux allows 128 KiB in one variable.
	env := map[string]string{"AGENTMESH_SPOOL": library}
	if len(payload) > maxInlineBytes {
		env["AGENTMESH_UPLOAD"] = "/tmp/agentmesh-" + rand.Text()
		if err := s.shell.Upload(ctx, sandboxID, env["AGENTMESH_UPLOAD"], payload); err != nil {
			return reply{}, shellcall.OfUpload(err)
		}
	} else if len(payload) > 0 {
		env["AGENTMESH_PAYLOAD"] = base64.StdEncoding.EncodeToString(payload)
	}
	script := shellcall.Script(`eval "$AGENTMESH_SPOOL"`, steps...)
	output, err := s.shell.Run(ctx, sandboxID, shellword.Join("/bin/sh", "-c", script), env)
	if err != nil {
		return reply{}, err
	}
	return parseReply(string(output))
}

// ReadFile implements [providers.FileSystem].
func (s Spool) ReadFile(ctx context.Context, sandboxID, path string) ([]byte, error) {
	file, err := s.call(ctx, sandboxID, nil, shellcall.Step("read_file", path, contract.MaxBulkBytes+1))
	if len(file.stdout) > contract.MaxBulkBytes {
		return nil, rest.FileTooLarge()
	}
	return file.stdout, err
}

// WriteFile implements [providers.FileSystem].
func (s Spool) WriteFile(ctx context.Context, sandboxID, path string, content []byte) error {
	_, err := s.call(ctx, sandboxID, content, shellcall.Step("write_file", path, len(content)))
	return err
}
