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
		attr.Credential = &syscall.Credential{Uid: insideID, Gid: insideID}
		attr.GidMappingsEnableSetgroups = true
		for _, name := range confinement.OwnDirs() {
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
		Name: cmd.Args[0], Hide: confinement.Hide, DiskMB: confinement.DiskMB, SharedMemoryMB: confinement.SharedMemoryMB,
		Cgroup: confinement.Cgroup, Links: confinement.Links, Overlays: confinement.Overlays,
	}
	mounts := confinement.Mounts
	if confinement.Image != "" {
		mounts = append(slices.Clip(mounts), Mount{Source: confinement.Image, Target: "/"})
		// Overlayfs needs this for its work directory, which has the mode 0. It applies only to the sandbox's own files.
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

	return startIn(dir, cmd)
}

// startIn starts cmd with dir as its working directory. Setting cmd.Dir would not do, since the spare uid may not be
// allowed to walk to dir. So the child inherits it from a thread that has a working directory of its own.
func startIn(dir string, cmd *exec.Cmd) error {
	started := make(chan error, 1)
	go func() {
		runtime.LockOSThread() // It is never unlocked, so the thread ends with this goroutine.
		if err := unix.Unshare(unix.CLONE_FS); err != nil {
			started <- err
			return
		}
		if err := unix.Chdir(dir); err != nil {
			started <- err
			return
		}
		started <- cmd.Start()
	}()
	return <-started
}
