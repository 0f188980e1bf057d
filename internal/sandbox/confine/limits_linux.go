package confine

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/agentmesh/agentmesh/internal/sandbox/cgroup"
)

// mountForLimits mounts /dev/shm at its size, and what the supervisor needs in order to measure the sandbox.
func mountForLimits(plan layout) error {
	var errs []error
	if plan.DiskMB == 0 {
		errs = append(errs, mountNew("tmpfs", "/dev/shm", fmt.Sprintf("mode=1777,size=%dm", cmp.Or(plan.SharedMemoryMB, 256))))
	}
	if plan.DiskMB == 0 && plan.Image != nil {
		errs = append(errs, bind(filepath.Join(layersDir, "upper"), ImageChanges, readOnly))
	}
	if plan.Cgroup { // Runtimes such as Java's and Go's size themselves by it, too.
		const flags = unix.MS_RDONLY | unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC
		target := inRoot(cgroup.Mountpoint)
		errs = append(errs, os.MkdirAll(target, 0o755), mount("cgroup2", target, "cgroup2", flags, ""))
	}
	return errors.Join(errs...)
}
