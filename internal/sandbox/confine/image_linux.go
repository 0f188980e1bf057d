package confine

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/agentmesh/agentmesh/internal/sandbox/cgroup"
)

// mountImage makes the root an overlay on the image, which stays as it is.
func mountImage(plan layout) error {
	if plan.DiskMB > 0 {
		const inodesPerMB = 256
		options := fmt.Sprintf("size=%dm,nr_inodes=%d", plan.DiskMB, plan.DiskMB*inodesPerMB)
		if err := mount("tmpfs", layersDir, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, options); err != nil {
			return err
		}
	}
	lower, upper, work := filepath.Join(layersDir, "image"), filepath.Join(layersDir, "upper"), filepath.Join(layersDir, "work")
	if err := errors.Join(os.MkdirAll(lower, 0o755), os.MkdirAll(upper, 0o755), os.MkdirAll(work, 0o755)); err != nil {
		return err
	}
	// Attach the inherited copy of the image's mount if there is one, and otherwise bind the image by its path.
	image := plan.Image
	if image.TreeFD != 0 && unix.MoveMount(image.TreeFD, "", unix.AT_FDCWD, lower, unix.MOVE_MOUNT_F_EMPTY_PATH) == nil {
		defer unix.Close(image.TreeFD)
	} else if err := mount(image.Source, lower, "", unix.MS_BIND, ""); err != nil {
		return err
	}
	options := fmt.Sprintf("lowerdir=%s,upperdir=%s,workdir=%s,userxattr", lower, upper, work)
	return mount("overlay", RootDir, "overlay", unix.MS_NOSUID|unix.MS_NODEV, options)
}

// prepareImage makes a real directory of every path that the set-up mounts on or writes to. Until
// the root is entered, a symbolic link that the image has in one of those paths would lead to the host.
func prepareImage(plan layout) error {
	root, err := os.OpenRoot(RootDir)
	if err != nil {
		return err
	}
	defer root.Close()
	targets := OwnPaths()
	if hasSettings() {
		targets = append(targets, Settings)
	}
	if plan.Cgroup {
		targets = append(targets, cgroup.Mountpoint)
	}
	for _, shown := range plan.Mounts {
		targets = append(targets, shown.Target)
	}
	for _, target := range targets {
		dir := ""
		for name := range strings.SplitSeq(strings.Trim(target, "/"), "/") {
			dir = filepath.Join(dir, name)
			if err := makeRealDir(root, dir); err != nil {
				return err
			}
		}
	}
	for path, ours := range identityFiles() {
		var theirs []byte
		if info, err := root.Stat(path[1:]); err == nil && info.Mode().IsRegular() {
			theirs, _ = root.ReadFile(path[1:])
		}
		if bytes.HasPrefix(theirs, []byte(ours)) {
			continue // An earlier instance has written it.
		}
		if err := root.RemoveAll(path[1:]); err != nil {
			return err
		}
		if err := root.WriteFile(path[1:], append([]byte(ours), theirs...), 0o644); err != nil {
			return err
		}
	}
	return mountNew("tmpfs", "/dev", "mode=0755,size=64k")
}

func makeRealDir(root *os.Root, dir string) error {
	if info, err := root.Lstat(dir); err == nil && info.IsDir() {
		return nil
	}
	if err := root.RemoveAll(dir); err != nil {
		return err
	}
	return root.Mkdir(dir, 0o755)
}

// deferEntry has a helper enter the root once the supervisor is loaded, since a
// program that is linked dynamically needs the host's libraries to start, and an image lacks them.
// It returns the descriptor whose closing tells the helper to go ahead.
func deferEntry() (signal int, _ error) {
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
		return 0, err
	}
	attr := &syscall.ProcAttr{Files: []uintptr{uintptr(ends[0]), 1, 2}}
	if _, err := syscall.ForkExec("/proc/self/exe", []string{entryName}, attr); err != nil {
		return 0, err
	}
	_, err := unix.FcntlInt(uintptr(ends[1]), unix.F_SETFD, 0) // Keep it open across the exec of the supervisor.
	return ends[1], err
}

// enterForSupervisor is the main function of the helper that deferEntry starts. It waits for its standard input to
// close, and enters the root. That moves the supervisor too, since pivot_root acts on every process of the namespace.
func enterForSupervisor() error {
	_, _ = io.Copy(io.Discard, os.Stdin)
	return enterRoot()
}

// AwaitEntry moves a supervisor that was started with an image into that image's root. The argument is the
// one that [Start] gave it: the number of a descriptor whose closing tells a helper process to change the root.
func AwaitEntry(signal string) error {
	fd, err := strconv.Atoi(signal)
	if err != nil {
		return err
	}
	syscall.Close(fd)
	var status syscall.WaitStatus
	for {
		_, err = syscall.Wait4(-1, &status, 0, nil)
		if !errors.Is(err, syscall.EINTR) {
			break
		}
	}
	if err != nil || status != 0 {
		return errors.Join(errors.New("could not enter the image"), err)
	}
	return os.Chdir("/")
}
