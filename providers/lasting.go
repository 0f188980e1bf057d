package providers

import (
	"context"
	"io"
	"io/fs"
	"iter"
	"time"
)

// An environment's work outlives its sandbox if its provider is a [Stopper], a [Volume] or both.
// With only a Volume, a stop is a snapshot and a delete. With only a Stopper, the work is lost if the sandbox is.

// Instance is one stretch in which a sandbox runs, from its create or a wake until it stops.
//
// A call about an instance may come late, from a worker that was frozen. If the provider can tell that the sandbox
// has since been woken for a later generation, the call has no effect and returns ErrNotFound.
// The generation 0 stands for whichever instance the sandbox has.
type Instance struct {
	SandboxID  string
	Generation int
}

// Stopper is a provider that claims lifecycle.stop. A call that needs a sandbox to run never wakes it.
type Stopper interface {
	Inspector

	// Stop returns nil once the sandbox runs nothing and keeps its files, also if it already did.
	// Its processes may end, or be paused. If this one sandbox would be deleted for being stopped, Stop leaves it
	// running, and refuses with contract.Unsupported. The mesh then saves its files and deletes it.
	Stop(ctx context.Context, instance Instance) error

	// Wake makes a sandbox run for spec.Generation, in whatever state it is, without waiting until it is ready.
	// It may be called again, and does not revive an instance of that generation that has stopped since, if it can tell.
	// The spec is that of the create, with a new generation, deadline and lifetime, and the present values of the secrets.
	// The error is ErrNotFound only if the sandbox is gone, or can never run again.
	Wake(ctx context.Context, sandboxID string, spec Spec) error
}

// The two folders of a [Volume]. The path of every [File] is one of them, or lies below one.
const (
	WorkspaceFolder = "workspace"
	HomeFolder      = "home"
)

// File is a regular file, a folder or a symbolic link. Sockets, pipes and devices hold no data, and are left out.
type File struct {
	// Path is clean and has slashes, as in "workspace/src/main.go". It need not be UTF-8.
	Path string
	// Mode has the type, the permissions and the sticky bit.
	Mode    fs.FileMode
	Size    int64
	ModTime time.Time
	// Target is where a symbolic link points.
	Target string

	// ChangeTime and Inode tell whether a file may have changed. They mean nothing in another sandbox.
	ChangeTime time.Time
	Inode      uint64
	// Links is the number of names that the file has. Its other names have the same Inode.
	Links int
}

// FileChange is one step of [Volume.ChangeFiles]. It makes the entry at File.Path be as File says, unless it is a removal.
type FileChange struct {
	File
	// Remove deletes whatever is at the path, with all that is in it.
	Remove bool
	// Content has the Size bytes of a regular file, and is valid until the next change. Long runs of zeros become holes.
	// It is nil for a regular file that stays, and only gets another mode or time.
	Content io.Reader
	// LinkTo, if set, makes the entry another name of a regular file that stays, or that an earlier change has written.
	LinkTo string
}

// Volume is a provider that claims lifecycle.snapshots. The mesh builds snapshots on it.
//
// No method follows a link out of the sandbox. None is hindered by an entry's mode, or leaves that mode changed.
// What the provider itself keeps in the two folders is neither shown nor changed.
type Volume interface {
	// ScanFiles yields every entry of both folders, and the two folders themselves, in any order.
	// It leaves out what vanishes meanwhile. An error is its last item.
	ScanFiles(ctx context.Context, instance Instance) iter.Seq2[File, error]

	// ListFiles returns the entries of one folder of the workspace. The path is as a [FileSystem] takes it, or "".
	ListFiles(ctx context.Context, instance Instance, path string) ([]File, error)

	// ReadFiles calls each, one at a time, for the paths that are regular files. It skips the others, and those that are gone.
	// The File is as it was before any of its content was read. The content ends early if the file has shrunk since.
	// With atOnce, all the files are as they were at one moment, which a database and its journal need.
	ReadFiles(ctx context.Context, instance Instance, paths []string, atOnce bool, each func(File, io.Reader) error) error

	// ChangeFiles stages all the changes, and only then applies them, in order. If changes yields an error,
	// it returns that error and has changed nothing. After a crash, any part of the changes may have been applied.
	//
	// Removals come first, and a folder comes before what is in it. A folder gets its mode and time after its entries
	// have changed. An entry that is to be of another type is removed first.
	ChangeFiles(ctx context.Context, instance Instance, changes iter.Seq2[FileChange, error]) error

	// EndProcesses returns once nothing that was started in the sandbox runs any longer. The other methods go on working.
	// A [Stopper] with [Descriptor.FilesAtRest] may stop the sandbox to do so.
	EndProcesses(ctx context.Context, instance Instance) error
}

// HomeNamer is a [Volume] in which a file below the home need not have a path below [HomeFolder], because the two folders overlap.
type HomeNamer interface {
	// NameInHome returns the path that a [File] has, given where it is relative to the home.
	NameInHome(ctx context.Context, instance Instance, inHome string) (string, error)
}
