package confine

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// layersDir is where the set-up keeps an image's mount, and the overlay's own two directories.
const layersDir = "layers"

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
	if image := plan.Image; image.TreeFD == 0 || unix.MoveMount(image.TreeFD, "", unix.AT_FDCWD, lower, unix.MOVE_MOUNT_F_EMPTY_PATH) != nil {
		if err := mount(image.Source, lower, "", unix.MS_BIND, ""); err != nil {
			return err
		}
	} else {
		defer unix.Close(image.TreeFD)
	}
	return mount("overlay", RootDir, "overlay", unix.MS_NOSUID|unix.MS_NODEV, fmt.Sprintf("lowerdir=%s,upperdir=%s,workdir=%s,userxattr", lower, upper, work))
}

// prepareImage makes real directories of all that is mounted on or written to. Until
// the root is entered, a link of the image's in one of those paths would lead to the host.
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
		theirs, _ := root.ReadFile(path[1:])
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
	if _, err := syscall.ForkExec("/proc/self/exe", []string{entryName}, &syscall.ProcAttr{Files: []uintptr{uintptr(ends[0]), 1, 2}}); err != nil {
		return 0, err
	}
	_, err := unix.FcntlInt(uintptr(ends[1]), unix.F_SETFD, 0)
	return ends[1], err
}

// enterForSupervisor is the whole of that helper. pivot_root moves every process of the namespace.
func enterForSupervisor() error {
	_, _ = io.Copy(io.Discard, os.Stdin)
	return enterRoot()
}

// AwaitEntry is the supervisor's side.
func AwaitEntry(signal string) error {
	fd, err := strconv.Atoi(signal)
	if err != nil {
		return err
	}
	syscall.Close(fd)
	var status syscall.WaitStatus
	for err = syscall.EINTR; errors.Is(err, syscall.EINTR); {
		_, err = syscall.Wait4(-1, &status, 0, nil)
	}
	if err != nil || status != 0 {
		return errors.Join(errors.New("could not enter the image"), err)
	}
	return os.Chdir("/")
}
