// Package shellvolume gives snapshots to a provider whose sandboxes can run a shell command.
// Its [Volume] is a [providers.Volume], on which the mesh builds stopping, diff, restore, move, checkpoints and templates.
// It is also a [providers.PortLister], since it knows which processes are the sandbox's own.
//
// A provider opts in by embedding a Volume, passing its commands through [Mark], and claiming lifecycle.snapshots.
// A restore deletes and replaces files in the sandbox's $HOME, so that must be the sandbox's own, and never the host's.
//
// The sandbox needs Linux with /proc, a POSIX shell, GNU coreutils, find and tar, and also grep, gzip, flock and setsid.
// Nothing is installed in it. The volume keeps its own files in ~/.local/state/agentmesh.
package shellvolume

import (
	"cmp"
	"context"
	_ "embed"
	"io"
	"maps"

	"github.com/agentmesh/agentmesh/providers"
	"github.com/agentmesh/agentmesh/providers/internal/rest"
	"github.com/agentmesh/agentmesh/providers/internal/shellcall"
)

var (
	//go:embed read.sh
	readScript string
	//go:embed change.sh
	changeScript string
	//go:embed processes.sh
	processesScript string

	library = shellcall.Library(readScript, changeScript, processesScript)
)

// Config says where a provider's files are, and what faster ways it has to move them. Every member is optional.
type Config struct {
	// Workspace is the workspace's path, which the sandbox's shell expands as if it stood in double quotes.
	// It defaults to the directory in which commands start.
	Workspace string
	// Hidden lists what the provider keeps in the home, by paths relative to it. That is neither saved nor changed.
	Hidden []string
	// Marker is text that only the sandbox's own processes have in their environment, such as NAME=value. It is expanded
	// like Workspace, and defaults to what [Mark] adds. Only those processes and their descendants are ever ended or paused.
	Marker string
	// RunsAgents says that the vendor runs agents of its own, whose processes lack the marker. A port then also counts
	// as the sandbox's own if its process has the same $HOME as commands have, and is not one that commands run under.
	RunsAgents bool

	// Upload writes a file of up to 12 MiB in UploadDir. Without it, files enter in commands, 24 KiB at a time.
	Upload func(ctx context.Context, sandboxID, path string, content []byte) error
	// UploadDir defaults to /tmp. A relative one is in the directory in which commands start, and is hidden.
	UploadDir string
	// UploadsText says that Upload can carry only text. It then gets at most 2 MiB at a time.
	UploadsText bool
	// Download reads a file at an absolute path. Without it, files leave in the output of commands, 320 KiB at a time.
	Download func(ctx context.Context, sandboxID, path string) (io.ReadCloser, error)
}

// Volume implements [providers.Volume] with commands in the sandbox.
type Volume struct {
	executor providers.Executor
	config   Config
	layouts  rest.Cache[*layout]
}

// New returns a volume that runs its commands through an executor, which must pass on Command.Env.
func New(executor providers.Executor, config Config) *Volume {
	config.Workspace = cmp.Or(config.Workspace, ".")
	config.UploadDir = cmp.Or(config.UploadDir, "/tmp")
	return &Volume{executor: executor, config: config}
}

const markerVariable = "AGENTMESH_SANDBOX"

// Mark returns a command with a variable added, by which a [Volume] knows the command and all that it starts as the sandbox's.
// The command's first process must be started with that variable. A process that sets it for itself cannot be recognised.
func Mark(sandboxID string, command providers.Command) providers.Command {
	env := map[string]string{}
	maps.Copy(env, command.Env)
	env[markerVariable] = shellcall.FileName(sandboxID)
	command.Env = env
	return command
}

// marker returns the shell word that expands to a sandbox's marker.
func (v *Volume) marker(sandboxID string) string {
	return `"` + cmp.Or(v.config.Marker, markerVariable+"="+shellcall.FileName(sandboxID)) + `"`
}

// EndProcesses implements [providers.Volume]. It ends the processes that have the marker, and their descendants.
// One that has left its parent and cleared its environment escapes, and so does one that runs as another user.
func (v *Volume) EndProcesses(ctx context.Context, instance providers.Instance) error {
	box, err := v.open(ctx, instance)
	if err != nil {
		return err
	}
	_, err = box.call(ctx, nil, "end_processes "+v.marker(instance.SandboxID))
	return err
}
