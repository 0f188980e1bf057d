// Package confine starts this program again in Linux namespaces, with a view of the system that is its own.
// For a machine without namespaces, it can instead restrict the files of the running process by Landlock.
//
// It imports little on purpose. Go then initializes it early, so a set-up process
// does not wait for the rest of the program's packages.
package confine

// What a confined sandbox looks like from inside.
const (
	User      = "agent"
	Workspace = "/workspace"
	Home      = "/home/agent"
	Temp      = "/tmp"
	// Settings holds, read-only, the files that the worker wrote for the sandbox's tools.
	Settings = "/etc/agentmesh"
	// ImageChanges shows, read-only, what an ordinary sandbox has changed in its image.
	ImageChanges = "/dev/.image-changes"
	// Hostname is the sandbox's own name, which resolves to its loopback.
	Hostname = "sandbox"
)

// FirstExtraFD is the descriptor under which a child gets the first of exec.Cmd's ExtraFiles.
const FirstExtraFD = 3

// The directories of a sandbox, under its own on the host.
const (
	WorkspaceDir = "workspace"
	HomeDir      = "home"
	TempDir      = "tmp"
	SettingsDir  = "settings"
	// RootDir is only a mount point.
	RootDir = "root"
	// layersDir is where the set-up keeps an image's mount, and the overlay's own two directories.
	layersDir = "layers"
)

// Config puts a sandbox in namespaces of its own.
type Config struct {
	// SpareID is the host's uid and gid for the sandbox, when the caller is root.
	SpareID int
	// Hide lists host paths to cover up, in case they lie in a system directory.
	Hide []string
	// Mounts are made in order.
	Mounts []Mount
	// Image, if set, is a directory that takes the place of the host's system. The sandbox's changes to it are its own.
	Image string
	// DiskMB, if set, keeps all the files of a sandbox with an image in that much memory.
	DiskMB int64
	// SharedMemoryMB is the size of /dev/shm, unless DiskMB is set. 0 means 256.
	SharedMemoryMB int64
	// Cgroup says that the process starts in a cgroup of its own, which the sandbox then sees read-only.
	Cgroup bool
	// Links maps paths that the sandbox lacks to names in Settings. They are not made in an image.
	Links map[string]string
	// Overlays maps patterns to names in Settings. Each of the host's files that matches is covered by that file.
	// They are not made in an image.
	Overlays map[string]string
}

// OwnDirs returns the directories under the sandbox's own that belong to its user.
func (c Config) OwnDirs() []string {
	if c.Image != "" {
		return []string{WorkspaceDir, HomeDir, TempDir, layersDir}
	}
	return []string{WorkspaceDir, HomeDir, TempDir}
}

// Mount shows a directory of the host in a sandbox, read-only.
type Mount struct {
	// Source is absolute and has no symbolic links.
	Source string `json:"source"`
	Target string `json:"target"`
	// Optional leaves the mount out if the source is gone or out of reach.
	Optional bool `json:"optional,omitzero"`
}

// OwnPaths returns the directories of a confined sandbox that no Mount may cover.
func OwnPaths() []string {
	return []string{Workspace, Home, Temp, "/dev", "/etc", "/proc"}
}
