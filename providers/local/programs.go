package local

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/agentmesh/agentmesh/internal/confine"
)

// AgentsVariable names, in every sandbox, the agents directory as the sandbox sees it.
const AgentsVariable = "AGENTMESH_AGENTS"

// insideAgents is where a confined sandbox sees the agents directory.
const insideAgents = "/opt/agents"

// AgentsDir returns the absolute path of the directory in which agent programs are installed.
func AgentsDir(config Config) string {
	dir := config.AgentsDir
	if dir == "" {
		dir = filepath.Join(config.Dir, "agents")
	}
	if absolute, err := filepath.Abs(dir); err == nil {
		return absolute
	}
	return dir
}

// programs are the host's directories that sandboxes are given besides the system's.
type programs struct {
	// agents and path are as a sandbox sees them.
	agents string
	path   []string
	mounts []confine.Mount
}

// findPrograms creates the agents directory if need be. dataDir has no symbolic links.
func findPrograms(config Config, dataDir string) (programs, error) {
	found := programs{agents: AgentsDir(config)}
	source, err := makeAgentsDir(found.agents)
	if err == nil && within(dataDir, source) {
		err = errors.New("it must not hold the data directory")
	}
	if err != nil {
		return found, fmt.Errorf("prepare the agents directory %s: %w", found.agents, err)
	}
	if !config.Unconfined {
		found.agents = insideAgents
	}
	found.path = []string{filepath.Join(found.agents, "bin")}
	found.mounts = []confine.Mount{{Source: source, Target: found.agents}}

	for _, dir := range config.Share {
		shared, err := sharedMount(dir, dataDir)
		if err != nil {
			return found, fmt.Errorf("share %q with sandboxes: %w", dir, err)
		}
		found.mounts = append(found.mounts, shared)
		if info, err := os.Stat(filepath.Join(shared.Source, "bin")); err == nil && info.IsDir() {
			found.path = append(found.path, filepath.Join(shared.Target, "bin"))
		}
	}
	// A directory must be mounted before any below it.
	slices.SortFunc(found.mounts, func(a, b confine.Mount) int { return strings.Compare(a.Target, b.Target) })
	return found, nil
}

func makeAgentsDir(dir string) (resolved string, _ error) {
	if _, err := os.Stat(dir); errors.Is(err, fs.ErrNotExist) {
		// The spare uid must read it, whatever the umask.
		if err := errors.Join(os.MkdirAll(dir, 0o755), os.Chmod(dir, 0o755)); err != nil {
			return "", err
		}
	}
	return resolveDir(dir)
}

func sharedMount(dir, dataDir string) (shared confine.Mount, err error) {
	if !filepath.IsAbs(dir) {
		return shared, errors.New("give an absolute path")
	}
	shared.Target = filepath.Clean(dir)
	if shared.Source, err = resolveDir(dir); err != nil {
		return shared, err
	}
	if within(shared.Source, dataDir) {
		return shared, errors.New("it is in the data directory, which stays hidden; move it out")
	}
	for _, own := range append(confine.OwnPaths(), insideAgents) {
		if within(own, shared.Target) {
			return shared, fmt.Errorf("it would cover the sandbox's own %s; share a directory further down", own)
		}
	}
	return shared, nil
}

func resolveDir(dir string) (string, error) {
	info, err := os.Stat(dir)
	if err != nil {
		return "", err
	}
	if !info.IsDir() {
		return "", errors.New("it is not a directory")
	}
	return filepath.EvalSymlinks(dir)
}

// within reports whether path is dir or lies below it.
func within(path, dir string) bool {
	rest, err := filepath.Rel(dir, path)
	return err == nil && filepath.IsLocal(rest)
}
