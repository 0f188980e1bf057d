//go:build !linux

package supervisor

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	"github.com/agentmesh/agentmesh/internal/sandbox/listeners"
)

func harden() error { return nil }

func executable() (string, error) { return os.Executable() }

// awaitExit returns once a child has ended, and reaps it. The child's log says why it ended.
func awaitExit(cmd *exec.Cmd) { _ = cmd.Wait() }

// killTree reaches only the process group, since there is no /proc in which to find the rest.
func killTree(leader int, _ marker) { _ = syscall.Kill(-leader, syscall.SIGKILL) }

func killDescendants() {}

func killStrays(uint64) bool { return false }

func stopDescendants(map[int]bool) {}

func continueDescendants(map[int]bool) {}

func killMarked(marker) {}

func listeningSockets() (listeners.Sockets, error) { return nil, errors.ErrUnsupported }

func socketHolders(listeners.Sockets) map[uint64]string { return nil }

func passOn(marker) error { return nil }

func anonymousFile(dir string) (*os.File, error) { return unlinkedFile(dir) }

func memoryFile(dir string) (*os.File, error) { return unlinkedFile(dir) }

// withShortPath calls use with a short path to dir.
func withShortPath(dir string, use func(short string) error) error {
	links, err := os.MkdirTemp("/tmp", "agentmesh")
	if err != nil {
		return err
	}
	defer os.RemoveAll(links)
	if err := os.Symlink(dir, filepath.Join(links, "d")); err != nil {
		return err
	}
	return use(filepath.Join(links, "d"))
}
