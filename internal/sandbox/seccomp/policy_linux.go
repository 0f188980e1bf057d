package seccomp

import "golang.org/x/sys/unix"

// denial is a group of system calls that fail with one error. Each ABI has only some of the names.
type denial struct {
	errno unix.Errno
	calls []string
}

// denials has what Docker's default profile denies to a container, except for these:
//
//   - clone, clone3, unshare, setns, mount, umount2, pivot_root, sethostname, setdomainname, open_tree, open_tree_attr,
//     move_mount and mount_setattr. The sandboxes of agents and browsers are built with them, in a user namespace of their own.
//   - The lsm_* calls, which tell a process no more than /proc/self/attr does.
//
// ENOSYS is for calls that a kernel may be built without, so that programs take the path that they have for such a kernel.
// EPERM is what a process without privileges gets anyway.
var denials = []denial{
	// These open large parts of the kernel to any user, and have been the way in for many exploits.
	// An io_uring also makes calls that no filter sees.
	{unix.ENOSYS, []string{"io_uring_setup", "io_uring_enter", "io_uring_register", "userfaultfd"}},
	{unix.EPERM, []string{"bpf", "perf_event_open", "fanotify_init"}},
	// These configure a file system step by step. Programs fall back to mount.
	{unix.ENOSYS, []string{"fsopen", "fsconfig", "fsmount", "fspick"}},
	// Keys have no namespace of their own, and all sandboxes of a worker have one uid.
	{unix.ENOSYS, []string{"add_key", "request_key", "keyctl"}},
	// These choose among the host's memory nodes.
	{unix.ENOSYS, []string{"get_mempolicy", "set_mempolicy", "set_mempolicy_home_node", "mbind", "migrate_pages", "move_pages"}},
	// These reach into other processes, and debuggers do without them.
	{unix.EPERM, []string{"kcmp", "pidfd_getfd", "process_madvise"}},
	// This opens a file whether or not a mount shows it.
	{unix.EPERM, []string{"open_by_handle_at"}},
	// These administer the machine, or read its log.
	{unix.EPERM, []string{
		"init_module", "finit_module", "delete_module", "kexec_load", "kexec_file_load", "reboot", "swapon", "swapoff", "acct",
		"quotactl", "quotactl_fd", "syslog", "settimeofday", "stime", "clock_settime", "clock_settime64", "iopl", "ioperm", "vhangup",
	}},
	// These are obsolete.
	{unix.ENOSYS, []string{"uselib", "ustat", "sysfs", "_sysctl", "lookup_dcookie", "bdflush", "vm86", "vm86old"}},
}

// deniedFamilies are those of sockets that cannot be made. AF_VSOCK leads to the hypervisor, past the network namespace and the
// egress proxy. AF_ALG opens the kernel's cryptography.
var deniedFamilies = []uint32{unix.AF_VSOCK, unix.AF_ALG}

// The arguments of personality that are allowed. The others weaken a process's memory protection, or imitate other systems.
const (
	personalityQuery = 0xffffffff

	perLinux32      = 0x0000008
	uname26         = 0x0020000
	addrNoRandomize = 0x0040000 // Debuggers and sanitizers set it.

	personalityBits = perLinux32 | uname26 | addrNoRandomize
)
