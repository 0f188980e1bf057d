package local

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/agentmesh/agentmesh/internal/sandbox/confine"
	"github.com/agentmesh/agentmesh/internal/sandbox/toolchain"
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
	// agents is the agents directory as a sandbox sees it.
	agents string
	// shared are the directories that the operator listed, and the toolchains of the worker's version managers.
	shared []string
	// mounts are for every sandbox, and toolchains for those without an image.
	mounts, toolchains []confine.Mount
	// sharedPath has the bin of each directory that the operator listed.
	sharedPath []string
	// workerPath has the entries of the worker's PATH that a sandbox can use, and the toolchains' in place of their launchers.
	workerPath []string
	// homes are the worker's variables that name a toolchain which a sandbox sees.
	homes map[string]string
}

// sources returns the directories' paths on the host.
func (p programs) sources() (dirs []string) {
	for _, mount := range slices.Concat(p.mounts, p.toolchains) {
		dirs = append(dirs, mount.Source)
	}
	return dirs
}

// private returns the files and directories in the toolchains that are the user's own, and must be hidden from sandboxes.
func (p programs) private() (files, dirs []string) {
	for _, mount := range p.toolchains {
		files = append(files, toolchain.PrivateFiles(mount.Source)...)
		dirs = append(dirs, toolchain.PrivateDirs(mount.Source)...)
	}
	return files, dirs
}

// shows reports whether a sandbox without an image finds at a path what the worker finds there.
func (p programs) shows(path string) bool {
	shown := func(path string) bool {
		return confine.InSystem(path) || slices.ContainsFunc(p.shared, func(dir string) bool { return confine.Within(path, dir) })
	}
	resolved, err := filepath.EvalSymlinks(path)
	return err == nil && shown(path) && shown(resolved)
}

// findPrograms finds what sandboxes are given, and creates the agents directory if need be. dataDir has no symbolic links.
func findPrograms(config Config, dataDir string) (programs, error) {
	found := programs{agents: AgentsDir(config)}
	source, err := makeAgentsDir(found.agents)
	if err == nil && confine.Within(dataDir, source) {
		err = errors.New("it must not hold the data directory")
	}
	if err != nil {
		return found, fmt.Errorf("prepare the agents directory %s: %w", found.agents, err)
	}
	if !config.Unconfined {
		found.agents = insideAgents
	}
	found.mounts = []confine.Mount{{Source: source, Target: found.agents}}

	for _, dir := range config.Share {
		shared, err := sharedMount(dir, dataDir)
		if err != nil {
			return found, fmt.Errorf("share %q with sandboxes: %w", dir, err)
		}
		found.mounts = append(found.mounts, shared)
		found.shared = append(found.shared, shared.Target)
		if info, err := os.Stat(filepath.Join(shared.Source, "bin")); err == nil && info.IsDir() {
			found.sharedPath = append(found.sharedPath, filepath.Join(shared.Target, "bin"))
		}
	}
	found.addWorkersToolchains(config, dataDir)
	return found, nil
}

// addWorkersToolchains gives sandboxes the programs on the worker's own PATH, as far as that shows them nothing private.
func (p *programs) addWorkersToolchains(config Config, dataDir string) {
	// Without any confinement, every entry can be used as it is.
	seesAll := config.Unconfined && CheckHostConfinement() != nil
	for _, entry := range filepath.SplitList(config.Getenv("PATH")) {
		if dir := toolchain.Installed(entry); dir != "" {
			shared, err := sharedMount(dir, dataDir)
			if err != nil {
				continue // It lies where a sandbox must not look.
			}
			if !p.shows(dir) {
				shared.Optional = true // Nobody asked for it, and it may be uninstalled while the worker runs.
				p.toolchains = append(p.toolchains, shared)
				p.shared = append(p.shared, dir)
			}
			entry = filepath.Join(dir, "bin")
		}
		if seesAll || p.shows(entry) {
			p.workerPath = append(p.workerPath, entry)
		}
	}
	p.homes = map[string]string{}
	for _, name := range toolchain.HomeVariables() {
		if dir := config.Getenv(name); p.shows(dir) {
			p.homes[name] = dir
		}
	}
}

// inMountOrder sorts mounts so that a directory comes before any below it.
func inMountOrder(mounts []confine.Mount) []confine.Mount {
	return slices.SortedFunc(slices.Values(mounts), func(a, b confine.Mount) int { return strings.Compare(a.Target, b.Target) })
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

// sharedMount returns the mount that shows a directory at its own path, or says why it cannot be shared.
func sharedMount(dir, dataDir string) (shared confine.Mount, err error) {
	if !filepath.IsAbs(dir) {
		return shared, errors.New("give an absolute path")
	}
	shared.Target = filepath.Clean(dir)
	shared.Source, err = resolveDir(dir)
	if err != nil {
		return shared, err
	}
	if confine.Within(shared.Source, dataDir) {
		return shared, errors.New("it is in the data directory, which stays hidden; move it out")
	}
	for _, own := range append(confine.OwnPaths(), insideAgents) {
		if confine.Within(own, shared.Target) {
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
