package local

import (
	"context"
	"io"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/sandbox/confine"
	"github.com/agentmesh/agentmesh/internal/sandbox/supervisor"
	"github.com/agentmesh/agentmesh/internal/sandbox/volume"
	"github.com/agentmesh/agentmesh/providers"
)

// volumes is the part of a [Provider] that snapshots are built on. It works from the host's side, and needs no supervisor.
type volumes struct {
	sandboxes layout
	confined  bool
	// disk is how errors name the disk that holds the sandboxes.
	disk string
	// mountPoints are the folders of a workspace or home at which the host's directories are shown.
	mountPoints []string
}

var _ providers.Syncer = (*Provider)(nil)

// opened is the volume of one instance.
type opened struct {
	volume.Volume
	sandbox    supervisor.Sandbox
	generation int
	atRest     bool
}

func (v volumes) open(instance providers.Instance) (opened, error) {
	sandbox := v.sandboxes.sandbox(instance.SandboxID)
	status, err := sandbox.StatusOf(instance.Generation)
	if err != nil {
		return opened{}, err
	}
	if isExact(sandbox) {
		return opened{}, contract.Errorf(contract.Unsupported, "an exact environment has no workspace; download its files by their paths")
	}
	files := volume.Volume{
		Dir: string(sandbox), Workspace: sandbox.Paths(v.confined).Workspace, Disk: v.disk, MountPoints: v.mountPoints,
		Pause: sandbox.Client().Pause,
		Admit: func(ctx context.Context) (io.Closer, error) { return sandbox.Hold(ctx, instance.Generation) },
	}
	if v.confined && os.Geteuid() == 0 { // The sandbox may have been started with another spare id than this worker's.
		var workspace syscall.Stat_t
		if syscall.Lstat(filepath.Join(files.Dir, confine.WorkspaceDir), &workspace) == nil {
			files.Owner = int(workspace.Uid)
		}
	}
	return opened{files, sandbox, instance.Generation, status.AtRest()}, nil
}

// confirm returns the outcome of a reading, unless the sandbox has been destroyed or woken meanwhile.
// The files that a destroy took away would otherwise look as if the sandbox had deleted them.
func (o opened) confirm(outcome error) error {
	if _, err := o.sandbox.StatusOf(o.generation); err != nil {
		return err
	}
	return outcome
}

// ScanFiles implements [providers.Volume].
func (v volumes) ScanFiles(ctx context.Context, instance providers.Instance) iter.Seq2[providers.File, error] {
	return func(yield func(providers.File, error) bool) {
		files, err := v.open(instance)
		if err != nil {
			yield(providers.File{}, err)
			return
		}
		var file providers.File
		for file, err = range files.Scan(ctx) {
			if err == nil && !yield(file, nil) {
				return
			}
		}
		if err := files.confirm(err); err != nil {
			yield(providers.File{}, err)
		}
	}
}

// ListFiles implements [providers.Volume].
func (v volumes) ListFiles(_ context.Context, instance providers.Instance, path string) ([]providers.File, error) {
	files, err := v.open(instance)
	if err != nil {
		return nil, err
	}
	entries, err := files.List(path)
	return entries, files.confirm(err)
}

// ReadFiles implements [providers.Volume]. With atOnce it may pause the sandbox's processes while it copies the files.
func (v volumes) ReadFiles(
	ctx context.Context, instance providers.Instance, paths []string, atOnce bool, each func(providers.File, io.Reader) error,
) error {
	files, err := v.open(instance)
	if err != nil {
		return err
	}
	if atOnce && !files.atRest {
		return files.confirm(files.ReadAtOnce(ctx, paths, each))
	}
	return files.confirm(files.Read(ctx, paths, each))
}

// SyncFiles implements [providers.Syncer].
func (v volumes) SyncFiles(ctx context.Context, instance providers.Instance, paths []string) error {
	files, err := v.open(instance)
	if err != nil {
		return err
	}
	return files.confirm(files.Sync(ctx, paths))
}

// ChangeFiles implements [providers.Volume]. It returns once the changes are on the disk.
func (v volumes) ChangeFiles(ctx context.Context, instance providers.Instance, changes iter.Seq2[providers.FileChange, error]) error {
	files, err := v.open(instance)
	if err != nil {
		return err
	}
	if err := files.Change(ctx, changes); err != nil {
		return files.confirm(err)
	}
	return nil
}

// EndProcesses implements [providers.Volume]. It stops the instance that the sandbox has.
func (v volumes) EndProcesses(ctx context.Context, instance providers.Instance) error {
	return v.sandboxes.sandbox(instance.SandboxID).EndProcesses(ctx, instance.Generation)
}

// mountPoints returns, as paths of a volume, the targets of mounts that lie in a sandbox's workspace or home.
func (t *template) mountPoints() (paths []string) {
	if t.confinement == nil {
		return nil
	}
	for _, mount := range slices.Concat(t.programs.mounts, t.programs.toolchains) {
		if rest, inside := strings.CutPrefix(mount.Target, confine.Workspace+"/"); inside {
			paths = append(paths, providers.WorkspaceFolder+"/"+rest)
		}
		if rest, inside := strings.CutPrefix(mount.Target, confine.Home+"/"); inside {
			paths = append(paths, providers.HomeFolder+"/"+rest)
		}
	}
	return paths
}
