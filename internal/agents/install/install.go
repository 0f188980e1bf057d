// Package install puts presets into an agents directory, with npm.
//
// Each version of a package has a directory of its own under packages, which
// never changes once it is there, and bin holds relative links into those. So
// the agents directory may be mounted anywhere, and used during an install.
package install

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"github.com/agentmesh/agentmesh/internal/agents/preset"
	"github.com/agentmesh/agentmesh/internal/util/flock"
	"github.com/agentmesh/agentmesh/internal/util/wait"
)

// Timeout bounds one install, with its wait for any other.
const Timeout = 15 * time.Minute

// State says how an agents directory holds a preset.
type State string

// The states of a preset.
const (
	Absent State = "absent"
	// Outdated is another version than the pinned one, or a part of it.
	Outdated  State = "outdated"
	Installed State = "installed"
)

// StateOf returns the state of a preset in an agents directory.
func StateOf(dir string, agent preset.Agent) State {
	linked, current := 0, 0
	for name := range agent.Package.Programs {
		link := filepath.Join(dir, "bin", name)
		target, _ := os.Readlink(link)
		if strings.HasPrefix(target, "../packages/"+agent.Name+"@") {
			linked++
		}
		if _, err := os.Stat(link); err == nil && target == linkTarget(agent, name, platform()) {
			current++
		}
	}
	switch {
	case current == len(agent.Package.Programs):
		return Installed
	case linked > 0:
		return Outdated
	}
	return Absent
}

// Install installs a preset's pinned version, and reports whether it had to change anything.
// It leaves other versions in place, since an agent may be running one.
func Install(ctx context.Context, dir string, agent preset.Agent) (changed bool, err error) {
	if StateOf(dir, agent) == Installed {
		return false, nil
	}
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	if err := makeLayout(dir); err != nil {
		return false, fmt.Errorf("prepare the agents directory: %w", err)
	}
	held, err := lock(ctx, filepath.Join(dir, ".lock"))
	if err != nil {
		return false, fmt.Errorf("wait for other installs: %w", err)
	}
	defer held.Close()

	home := filepath.Join(dir, "packages", release(agent))
	if checkPrograms(home, agent) != nil {
		if err := fetch(ctx, home, agent); err != nil {
			return false, err
		}
	}
	for name := range agent.Package.Programs {
		draft := filepath.Join(dir, "bin", ".draft")
		os.Remove(draft)
		if err := os.Symlink(linkTarget(agent, name, platform()), draft); err != nil {
			return false, err
		}
		if err := os.Rename(draft, filepath.Join(dir, "bin", name)); err != nil {
			return false, err
		}
	}
	return true, nil
}

// makeLayout creates the agents directory. Any parent that it creates is private, since that is usually the data directory.
func makeLayout(dir string) error {
	if err := os.MkdirAll(filepath.Dir(filepath.Clean(dir)), 0o700); err != nil {
		return err
	}
	for _, path := range []string{dir, filepath.Join(dir, "bin"), filepath.Join(dir, "packages")} {
		err := os.Mkdir(path, 0o755)
		if err == nil {
			err = os.Chmod(path, 0o755)
		}
		if err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	return nil
}

func lock(ctx context.Context, path string) (*os.File, error) {
	for {
		held, err := flock.Acquire(path)
		if !errors.Is(err, flock.ErrLocked) {
			return held, err
		}
		if err := wait.Sleep(ctx, 100*time.Millisecond); err != nil {
			return nil, err
		}
	}
}

// fetch installs a package into a draft, and renames that to home once it is complete. The caller holds the lock.
func fetch(ctx context.Context, home string, agent preset.Agent) error {
	packages, err := filepath.Abs(filepath.Dir(home))
	if err != nil {
		return err
	}
	// The npm of an install that was killed may still be writing, so each draft has a new name.
	drafts := filepath.Join(packages, ".drafts")
	os.RemoveAll(drafts)
	defer os.RemoveAll(drafts)
	if err := os.MkdirAll(drafts, 0o700); err != nil {
		return err
	}
	draft, err := os.MkdirTemp(drafts, "")
	if err != nil {
		return err
	}
	if err := runNPM(ctx, draft, agent); err != nil {
		return err
	}
	if err := checkPrograms(draft, agent); err != nil {
		return err
	}
	if err := makeReadable(draft); err != nil {
		return err
	}
	if err := os.RemoveAll(home); err != nil { // It is there only if it was damaged.
		return err
	}
	return os.Rename(draft, home)
}

func runNPM(ctx context.Context, prefix string, agent preset.Agent) error {
	npm := exec.CommandContext(ctx, "npm", append(npmArguments(agent), "--prefix", prefix)...)
	npm.Dir, npm.WaitDelay = prefix, 5*time.Second
	output, err := npm.CombinedOutput()
	switch {
	case errors.Is(err, exec.ErrNotFound):
		return errors.New("npm is not on PATH; install Node.js, which includes it")
	case ctx.Err() != nil:
		return fmt.Errorf("npm did not finish; check the network and try again: %w", ctx.Err())
	case err != nil:
		return fmt.Errorf("npm could not install %s (%w); fix what it reports and try again:\n%s",
			agent.Package.Name, err, strings.TrimSpace(string(output)))
	}
	return nil
}

// npmArguments returns an install that runs none of the packages' code. Native programs come as optional packages.
func npmArguments(agent preset.Agent) []string {
	arguments := []string{"install", "--ignore-scripts", "--include=optional", "--no-audit", "--no-fund", "--loglevel=error"}
	return append(arguments, specs(agent)...)
}

func specs(agent preset.Agent) []string {
	return append([]string{agent.Package.Name + "@" + agent.Package.Version}, agent.Package.With...)
}

// release returns the name of a package's directory, which changes with the version of anything in it.
func release(agent preset.Agent) string {
	return fmt.Sprintf("%s@%s-%.4x", agent.Name, agent.Package.Version, sha256.Sum256([]byte(strings.Join(specs(agent), " "))))
}

// platform is Node's name for this machine.
func platform() string {
	return runtime.GOOS + "-" + strings.Replace(runtime.GOARCH, "amd64", "x64", 1)
}

func programPath(agent preset.Agent, name, platform string) string {
	return "node_modules/" + strings.ReplaceAll(agent.Package.Programs[name], "{platform}", platform)
}

func linkTarget(agent preset.Agent, name, platform string) string {
	return "../packages/" + release(agent) + "/" + programPath(agent, name, platform)
}

func checkPrograms(home string, agent preset.Agent) error {
	for name := range agent.Package.Programs {
		if _, err := os.Stat(filepath.Join(home, programPath(agent, name, platform()))); err != nil {
			return fmt.Errorf("npm installed no %s for %s; try again, since npm skips a native package that it fails to download",
				name, platform())
		}
	}
	return nil
}

// makeReadable lets every user read a tree, since sandboxes may run under another uid.
func makeReadable(root string) error {
	return filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.Type() == fs.ModeSymlink {
			return err
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		if entry.IsDir() || info.Mode()&0o100 != 0 {
			return os.Chmod(path, 0o755)
		}
		return os.Chmod(path, 0o644)
	})
}
