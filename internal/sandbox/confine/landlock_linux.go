package confine

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"unsafe"

	"github.com/landlock-lsm/go-landlock/landlock"
	llsyscall "github.com/landlock-lsm/go-landlock/landlock/syscall"
	"golang.org/x/sys/unix"
	"kernel.org/pub/linux/libs/security/libcap/psx"
)

// minLandlockABI is the first version that lets a file be renamed into another directory, which most build tools do.
const minLandlockABI = 2

// CheckLandlock returns nil if this kernel's Landlock can confine a process's files, and otherwise why it cannot.
func CheckLandlock() error {
	abi, err := llsyscall.LandlockGetABIVersion()
	if err != nil {
		return fmt.Errorf("the kernel does not offer Landlock: %w", err)
	}
	if abi < minLandlockABI {
		return fmt.Errorf("the kernel has Landlock %d, and version %d (Linux 5.19) is needed", abi, minLandlockABI)
	}
	return nil
}

// Restrict limits this process and its descendants, for good, to the system's files and those that access lists.
func Restrict(access Access) error {
	if err := CheckLandlock(); err != nil {
		return err // The library would do nothing, and report success.
	}
	rules := []landlock.Rule{
		landlock.RWDirs(slices.Concat(access.Own, scratchDirs(access))...).WithRefer().IgnoreIfMissing(),
		landlock.RWFiles("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty", "/dev/ptmx", "/dev/pts").
			WithIoctlDev().IgnoreIfMissing(),
		landlock.ROFiles("/etc/resolv.conf").IgnoreIfMissing(), // It is often a link into /run.
	}
	hidden := slices.Concat(access.Hide, privateSettings())
	for _, dir := range slices.Concat(systemDirs, []string{"/etc", "/proc", "/sys", "/run/systemd/resolve"}, access.Shown) {
		if resolved, err := filepath.EvalSymlinks(dir); err == nil {
			rules = append(rules, readableExcept(resolved, hidden)...)
		}
	}
	if err := landlock.V9.BestEffort().RestrictPaths(rules...); err != nil {
		return err
	}
	return dropAdminCapabilities()
}

// fileCapabilities are what root needs for ordinary work on its own files and processes.
const fileCapabilities = 1<<unix.CAP_CHOWN | 1<<unix.CAP_DAC_OVERRIDE | 1<<unix.CAP_FOWNER | 1<<unix.CAP_FSETID |
	1<<unix.CAP_KILL | 1<<unix.CAP_SETGID | 1<<unix.CAP_SETUID | 1<<unix.CAP_NET_BIND_SERVICE

// dropAdminCapabilities takes from every thread the capabilities that reach past Landlock, as by reading another
// process's variables or making a device for the disk. Landlock has set no_new_privs, so no exec brings them back.
func dropAdminCapabilities() error {
	header, sets := &unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, new([2]unix.CapUserData)
	var pinned runtime.Pinner // psx takes addresses as numbers.
	defer pinned.Unpin()
	pinned.Pin(header)
	pinned.Pin(sets)
	if err := unix.Capget(header, &sets[0]); err != nil {
		return os.NewSyscallError("capget", err)
	}
	kept := sets[0].Permitted & fileCapabilities
	*sets = [2]unix.CapUserData{{Effective: kept, Permitted: kept}}
	if _, _, errno := psx.Syscall3(unix.SYS_CAPSET, uintptr(unsafe.Pointer(header)), uintptr(unsafe.Pointer(sets)), 0); errno != 0 {
		return os.NewSyscallError("capset", errno)
	}
	return nil
}

// scratchDirs returns the host's temporary directories, whose names many programs have built in.
// One that holds something which must stay hidden or unchanged is left out, since a rule has no exceptions.
func scratchDirs(access Access) []string {
	guarded := slices.Concat(access.Hide, access.Shown)
	return slices.DeleteFunc([]string{"/tmp", "/dev/shm"}, func(dir string) bool {
		resolved, err := filepath.EvalSymlinks(dir)
		return err != nil || holdsAny(resolved, guarded)
	})
}

func holdsAny(dir string, paths []string) bool {
	return slices.ContainsFunc(paths, func(path string) bool { return Within(path, dir) })
}

// privateSettings returns the paths in /etc that this user can read although other users cannot.
func privateSettings() (private []string) {
	_ = filepath.WalkDir("/etc", func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return nil //nolint:nilerr // What cannot be listed is closed already.
		}
		if info, err := entry.Info(); err != nil || info.Mode()&0o004 != 0 {
			return nil //nolint:nilerr // It has just been removed, or every user can read it.
		}
		if unix.Access(path, unix.R_OK) == nil {
			private = append(private, path)
		}
		if entry.IsDir() {
			return fs.SkipDir
		}
		return nil
	})
	return private
}

// readableExcept returns rules for reading a directory. If it holds a hidden path, they name its other entries one by one.
func readableExcept(dir string, hidden []string) (rules []landlock.Rule) {
	if !holdsAny(dir, hidden) {
		return []landlock.Rule{landlock.RODirs(dir).IgnoreIfMissing()}
	}
	entries, _ := os.ReadDir(dir) // What cannot be listed stays closed.
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		switch {
		case slices.Contains(hidden, path):
		case entry.IsDir():
			rules = append(rules, readableExcept(path, hidden)...)
		case entry.Type().IsRegular(): // A rule for a link would open its target.
			rules = append(rules, landlock.ROFiles(path).IgnoreIfMissing())
		}
	}
	return rules
}
