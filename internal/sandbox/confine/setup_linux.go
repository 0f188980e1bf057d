package confine

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/agentmesh/agentmesh/internal/sandbox/seccomp"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

// The names under which the executable is started again.
const (
	setupName = "agentmesh-sandbox-setup"
	entryName = "agentmesh-sandbox-entry"
)

func init() {
	TakeOver(setupName, func() error { return setUp(os.Args[len(os.Args)-1]) })
	TakeOver(entryName, enterForSupervisor)
}

// setUp runs in the new namespaces. It builds the sandbox's view of the
// world, gives up its capabilities and some system calls, and becomes the supervisor.
func setUp(argument string) error {
	var plan layout
	if err := jsonx.Unmarshal([]byte(argument), &plan); err != nil {
		return err
	}
	runtime.LockOSThread() // Capabilities and the filter belong to a thread, so the one that sets them must exec.
	unix.Umask(0o022)
	arguments := []string{plan.Name}
	enter := func() error { return enterSystem(plan) }
	if plan.Image != nil {
		enter = func() error {
			signal, err := deferEntry()
			arguments = append(arguments, strconv.Itoa(signal))
			return err
		}
	}
	steps := []struct {
		name string
		run  func() error
	}{
		{"build the root file system", func() error { return buildRoot(plan) }},
		{"enter the root file system", enter},
		{"set the host name", func() error { return unix.Sethostname([]byte(Hostname)) }},
		{"raise the loopback interface", RaiseLoopback},
		{"drop capabilities", dropCapabilities},
		{"filter system calls", seccomp.Install},
	}
	for _, step := range steps {
		if err := step.run(); err != nil {
			return fmt.Errorf("%s: %w", step.name, err)
		}
	}
	err := unix.Exec("/proc/self/exe", arguments, os.Environ())
	return fmt.Errorf("start the supervisor (is this program's file executable by all users?): %w", err)
}

func inRoot(path string) string { return filepath.Join(RootDir, path) }

func buildRoot(plan layout) error {
	if err := mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return err
	}
	if err := buildBase(plan); err != nil {
		return err
	}
	var errs []error
	own := map[string]string{WorkspaceDir: Workspace, HomeDir: Home, TempDir: Temp}
	if plan.DiskMB > 0 { // Everything that can be written to is on the one disk.
		shared := filepath.Join(layersDir, "shm")
		own = map[string]string{shared: "/dev/shm"}
		errs = append(errs, os.Mkdir(shared, 0o755))
	}
	errs = append(errs, mountForLimits(plan))
	for source, target := range own {
		errs = append(errs, bind(source, target, unix.MOUNT_ATTR_NOSUID|unix.MOUNT_ATTR_NODEV))
	}
	for _, device := range []string{"/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"} {
		errs = append(errs, bind(device, device, unix.MOUNT_ATTR_NOSUID))
	}
	errs = append(errs, mountNew("proc", "/proc", ""), mountNew("devpts", "/dev/pts", "newinstance,ptmxmode=0666"))
	deviceLinks := map[string]string{
		"/dev/fd": "/proc/self/fd", "/dev/stdin": "fd/0", "/dev/stdout": "fd/1", "/dev/stderr": "fd/2", "/dev/ptmx": "pts/ptmx",
	}
	for link, target := range deviceLinks {
		errs = append(errs, os.Symlink(target, inRoot(link)))
	}
	if hasSettings() {
		errs = append(errs, bind(SettingsDir, Settings, readOnly))
	}

	for _, shown := range plan.Mounts { // Last, since one may lie below /tmp.
		errs = append(errs, shown.attach(plan.Hide))
	}
	return errors.Join(errs...)
}

// buildBase mounts what the sandbox has besides its own directories: an image, or the host's system.
func buildBase(plan layout) error {
	if plan.Image != nil {
		if err := mountImage(plan); err != nil {
			return fmt.Errorf("%w (an image needs overlayfs, and a data directory that is not itself on one)", err)
		}
		return prepareImage(plan)
	}
	return buildSystem(plan)
}

// hasSettings is false for an exact sandbox, to which nothing is added.
func hasSettings() bool {
	_, err := os.Stat(SettingsDir)
	return err == nil
}

// bind shows a file or directory of the host at a path of the sandbox, with the given mount attributes.
func bind(source, target string, attributes uint64) error {
	info, err := os.Stat(source)
	if err != nil {
		return err
	}
	target = inRoot(target)
	if err := makeMountPoint(target, info.IsDir()); err != nil {
		return err
	}
	if err := mount(source, target, "", unix.MS_BIND|unix.MS_REC, ""); err != nil {
		return err
	}
	err = unix.MountSetattr(unix.AT_FDCWD, target, unix.AT_RECURSIVE, &unix.MountAttr{Attr_set: attributes})
	return os.NewSyscallError("mount_setattr "+target, err)
}

func makeMountPoint(path string, isDir bool) error {
	if isDir {
		return os.MkdirAll(path, 0o755)
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return os.WriteFile(path, nil, 0o644)
}

// mountNew mounts a new file system at a path of the sandbox.
func mountNew(fileSystem, target, options string) error {
	if err := os.MkdirAll(inRoot(target), 0o755); err != nil {
		return err
	}
	return mount(fileSystem, inRoot(target), fileSystem, unix.MS_NOSUID, options)
}

func mount(source, target, fileSystem string, flags uintptr, options string) error {
	return os.NewSyscallError("mount "+target, unix.Mount(source, target, fileSystem, flags, options))
}

func enterRoot() error {
	if err := unix.Chdir(RootDir); err != nil {
		return err
	}
	// This stacks the old root on the new one, from where it is detached.
	if err := unix.PivotRoot(".", "."); err != nil {
		return err
	}
	if err := unix.Unmount(".", unix.MNT_DETACH); err != nil {
		return err
	}
	return unix.Chdir("/")
}

// RaiseLoopback brings up the loopback interface of a new network namespace.
func RaiseLoopback() error {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(socket)
	request, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_UP)
	return unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, request)
}

func dropCapabilities() error {
	for capability := uintptr(0); ; capability++ {
		err := unix.Prctl(unix.PR_CAPBSET_DROP, capability, 0, 0, 0)
		if errors.Is(err, unix.EINVAL) {
			break // Past the last that this kernel has.
		}
		if err != nil {
			return err
		}
	}
	var none [2]unix.CapUserData
	return errors.Join(
		unix.Prctl(unix.PR_CAP_AMBIENT, unix.PR_CAP_AMBIENT_CLEAR_ALL, 0, 0, 0),
		unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &none[0]),
		unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
}
