//go:build !linux

package supervisor

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
)

var errNotLinux = errors.New("namespaces exist on Linux only")

func confine(string) error { return errNotLinux }

func startConfined(*exec.Cmd, string, Confinement) error { return errNotLinux }

func harden() error { return nil }

func executable() (string, error) { return os.Executable() }

// killTree can only reach the process group here.
func killTree(leader int, _ string) { _ = syscall.Kill(-leader, syscall.SIGKILL) }

func killDescendants() {}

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
