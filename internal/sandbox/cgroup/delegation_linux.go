package cgroup

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/opencontainers/cgroups"
	"golang.org/x/sys/unix"
)

// workerGroup is the cgroup of the worker itself, below the delegated one.
const workerGroup = "worker"

var controllers = []string{"cpu", "memory", "pids"}

// groupOf returns the directory of a process's cgroup, or "" if that is not to be seen.
func groupOf(process string) string {
	paths, err := cgroups.ParseCgroupFile("/proc/" + process + "/cgroup")
	if err != nil || !strings.HasPrefix(paths[""], "/") || strings.HasPrefix(paths[""], "/..") {
		return ""
	}
	return filepath.Join(Mountpoint, paths[""])
}

// findDelegated returns the directory of the subtree that was handed to this process, or says why there is none. It changes nothing.
func findDelegated() (string, error) {
	if !cgroups.PathExists(filepath.Join(Mountpoint, "cgroup.controllers")) {
		return "", errors.New("this machine does not use cgroup v2")
	}
	parents := groupOf(strconv.Itoa(os.Getppid()))
	root, err := delegatedTo(groupOf("self"), parents)
	// A daemon that some other unit has left behind has the first process for its parent too. systemd names the one that it started.
	if err == nil && (parents == "" || os.Getppid() == 1) && os.Getenv("SYSTEMD_EXEC_PID") != strconv.Itoa(os.Getpid()) {
		return "", errors.New("systemd does not name this process as the one that it started in the delegated cgroup")
	}
	return root, err
}

// delegatedTo is findDelegated for a process in one cgroup, whose parent is in another.
//
// Permission to write proves nothing, since root has it everywhere. The cgroup must have systemd's mark of delegation.
// And if the parent is in it too, then it was handed to some other program, such as a CI runner, that has started this one.
func delegatedTo(own, parents string) (string, error) {
	root := own
	if filepath.Base(own) == workerGroup {
		root = filepath.Dir(own)
	}
	switch {
	case root == Mountpoint || !isMarked(root): // The top is a container's own, and its runtime goes on using it.
		return "", errors.New("systemd has not delegated a cgroup to this process")
	case parents == root || strings.HasPrefix(parents, root+"/"):
		return "", errors.New("the cgroup was delegated to the program that started this one")
	}
	available, err := os.ReadFile(filepath.Join(root, "cgroup.controllers"))
	if err != nil {
		return "", err
	}
	for _, controller := range controllers {
		if !slices.Contains(strings.Fields(string(available)), controller) {
			return "", fmt.Errorf("the delegated cgroup lacks the controller %s", controller)
		}
	}
	return root, nil
}

// isMarked looks for the attributes that systemd sets for Delegate=yes. Only root can read the first, and the second came with version 251.
func isMarked(dir string) bool {
	return attribute(dir, "trusted.delegate") == "1" || attribute(dir, "user.delegate") == "1"
}

// attribute returns "" for an extended attribute that cannot be read.
func attribute(dir, name string) string {
	value := make([]byte, 256)
	size, err := unix.Getxattr(dir, name, value)
	if err != nil {
		return ""
	}
	return string(value[:size])
}
