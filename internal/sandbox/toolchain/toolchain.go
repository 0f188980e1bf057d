// Package toolchain knows what compilers, package managers and git need in order to work in a local sandbox with no set-up.
//
// Its settings have the lowest precedence that each tool offers, so that a user's own configuration overrides them.
package toolchain

import (
	"maps"
	"path/filepath"
)

// Sandbox describes a sandbox, with paths as its commands see them.
type Sandbox struct {
	Home string
	// SettingsDir is where the commands find Settings.Files.
	SettingsDir string
	// Image says that the sandbox has a writable system of its own instead of the host's.
	Image bool
	// Proxy is the host and port of the sandbox's only way out, and Hostname its own name. Both are empty without namespaces.
	Proxy, Hostname string
	// Shared lists the host's directories that the sandbox sees besides the system's.
	Shared []string
	// Installed lists those among them that [Installed] found. The operator did not choose to show their settings.
	Installed   []string
	Authorities Authorities
}

// Settings are what to give a sandbox.
type Settings struct {
	Env map[string]string
	// Path lists the directories below the home into which tools install programs.
	Path []string
	// Files maps names in Sandbox.SettingsDir to their content.
	Files map[string][]byte
	// HomeFiles maps paths below the home to their first content.
	HomeFiles map[string]string
	// Links maps the paths where tools look for settings, and which a confined sandbox lacks, to names in Files.
	Links map[string]string
	// Overlays maps patterns of the host's files to the names in Files that take their place.
	Overlays map[string]string

	dir string
}

// Configure returns the settings for a sandbox.
func Configure(sandbox Sandbox) Settings {
	s := Settings{
		Env: map[string]string{}, Files: map[string][]byte{}, Links: map[string]string{}, Overlays: map[string]string{},
		HomeFiles: map[string]string{}, dir: sandbox.SettingsDir,
	}
	s.configureGit(sandbox)
	s.configureTrust(sandbox)
	if !sandbox.Image {
		s.installBelowHome(sandbox)
		s.hidePrivateFiles(sandbox)
		s.keepNeededLines()
	}
	if sandbox.Proxy != "" {
		maps.Copy(s.Env, ProxyVariables("http://"+sandbox.Proxy, "http://"+sandbox.Proxy, ownAddresses(sandbox)))
		s.configureJava(sandbox)
	}
	for _, dir := range []string{".local/bin", ".local/share/gem/bin", "go/bin", ".cargo/bin"} {
		s.Path = append(s.Path, filepath.Join(sandbox.Home, dir))
	}
	return s
}

// add adds a file, and returns its path in the sandbox.
func (s Settings) add(name, content string) string {
	s.Files[name] = []byte(content)
	return filepath.Join(s.dir, name)
}

// installBelowHome points global installs away from the system, which is read-only.
func (s Settings) installBelowHome(sandbox Sandbox) {
	prefix := filepath.Join(sandbox.Home, ".local")
	s.Env["NPM_CONFIG_GLOBALCONFIG"] = s.add("npmrc", "prefix=${HOME}/.local\n")

	// pip falls back to the home by itself, once it is told that it cannot break the system.
	s.add("pip.conf", "[global]\nbreak-system-packages = true\n")
	s.Links["/etc/pip.conf"] = "pip.conf"

	s.Env["GEM_HOME"] = filepath.Join(prefix, "share/gem")
	s.Env["PERL5LIB"] = filepath.Join(prefix, "lib/perl5")
	s.Env["PERL_MM_OPT"] = `INSTALL_BASE="` + prefix + `"`
	s.Env["PERL_MB_OPT"] = `--install_base "` + prefix + `"`
}
