package confine

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

// insideID is the uid and gid of User.
const insideID = 1000

// Start starts cmd, which is this program under another name, in new namespaces around the sandbox's
// directory. It has just the capabilities that its set-up needs, and none after that. If there is an
// image, the program gets one argument, with which it must call [AwaitEntry].
func Start(cmd *exec.Cmd, dir string, confinement Config) error {
	if confinement.Image != "" {
		if err := os.MkdirAll(filepath.Join(dir, layersDir), 0o700); err != nil {
			return err
		}
	}
	uid, gid := os.Geteuid(), os.Getegid()
	attr := cmd.SysProcAttr
	if uid == 0 {
		// Root stays root to the kernel even without capabilities, so it is never mapped.
		uid, gid = confinement.SpareID, confinement.SpareID
		attr.Credential, attr.GidMappingsEnableSetgroups = &syscall.Credential{Uid: insideID, Gid: insideID}, true
		for _, name := range confinement.ownDirs() {
			if err := os.Chown(filepath.Join(dir, name), uid, gid); err != nil {
				return err
			}
		}
	}
	attr.Cloneflags = unix.CLONE_NEWUSER | unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWNET |
		unix.CLONE_NEWIPC | unix.CLONE_NEWUTS | unix.CLONE_NEWCGROUP
	attr.UidMappings = []syscall.SysProcIDMap{{ContainerID: insideID, HostID: uid, Size: 1}}
	attr.GidMappings = []syscall.SysProcIDMap{{ContainerID: insideID, HostID: gid, Size: 1}}
	attr.AmbientCaps = []uintptr{unix.CAP_SYS_ADMIN, unix.CAP_NET_ADMIN, unix.CAP_SETPCAP}
	plan := layout{
		Name: cmd.Args[0], Hide: confinement.Hide, DiskMB: confinement.DiskMB, Links: confinement.Links, Overlays: confinement.Overlays,
	}
	mounts := confinement.Mounts
	if confinement.Image != "" {
		mounts = append(slices.Clip(mounts), Mount{Source: confinement.Image, Target: "/"})
		// An overlay works in a directory of mode 0, as whoever mounted it. This reaches only the sandbox's own files.
		attr.AmbientCaps = append(attr.AmbientCaps, unix.CAP_DAC_OVERRIDE)
	}
	for _, shown := range mounts {
		planned := layoutMount{Mount: shown}
		if tree, err := cloneTree(shown.Source); err == nil {
			defer tree.Close()
			planned.TreeFD = FirstExtraFD + len(cmd.ExtraFiles)
			cmd.ExtraFiles = append(cmd.ExtraFiles, tree)
		}
		if shown.Target == "/" {
			plan.Image = &planned
		} else {
			plan.Mounts = append(plan.Mounts, planned)
		}
	}
	cmd.Args = []string{setupName, string(jsonx.MustMarshal(plan))}

	// The spare uid may not be allowed to walk to dir, so the child inherits it
	// as its working directory, from a thread that has one of its own. The
	// thread stays locked, and so ends with its goroutine.
	started := make(chan error, 1)
	go func() {
		runtime.LockOSThread()
		err := unix.Unshare(unix.CLONE_FS)
		if err == nil {
			err = unix.Chdir(dir)
		}
		if err == nil {
			err = cmd.Start()
		}
		started <- err
	}()
	return <-started
}

func (c Config) ownDirs() []string {
	if c.Image != "" {
		return []string{WorkspaceDir, HomeDir, TempDir, layersDir}
	}
	return []string{WorkspaceDir, HomeDir, TempDir}
}
