package toolchain

import (
	"bytes"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
)

// privateFiles are the files beside installed programs in which people keep registries' tokens and other passwords.
var privateFiles = []string{
	"etc/npmrc", "etc/gitconfig", "etc/gemrc", "etc/pip.conf", "pip.conf", ".condarc", "conf/management/jmxremote.password",
}

// PrivateFiles returns the files in a toolchain's directory that a sandbox must not read.
func PrivateFiles(dir string) []string { return existing(dir, privateFiles...) }

// PrivateDirs is PrivateFiles for directories. pyenv and conda keep the user's environments, with their settings, below a version.
func PrivateDirs(dir string) []string { return existing(dir, "envs") }

func existing(dir string, names ...string) (paths []string) {
	for _, name := range names {
		if _, err := os.Lstat(filepath.Join(dir, name)); err == nil {
			paths = append(paths, filepath.Join(dir, name))
		}
	}
	return paths
}

// hidePrivateFiles empties the private files of the system and of the toolchains.
func (s Settings) hidePrivateFiles(sandbox Sandbox) {
	s.add("empty", "")
	s.Overlays["/etc/java*/management/jmxremote.password"] = "empty"
	s.overlayInJDKs(sandbox, "conf/management/jmxremote.password", "empty")
	for _, prefix := range append([]string{"/usr", "/usr/local"}, sandbox.Installed...) {
		for _, file := range privateFiles {
			s.Overlays[filepath.Join(prefix, file)] = "empty"
		}
	}
}

var phpExtension = regexp.MustCompile(`^\s*(zend_)?extension\s*=`)

// neededLines is for the host's files that mix settings which a language needs with whatever people add, such as
// licence keys. It maps a pattern of such files to the lines that a sandbox may see.
var neededLines = map[string]*regexp.Regexp{
	"/etc/php/*/mods-available/*": phpExtension,
	"/etc/php/*/cli/conf.d/*":     phpExtension,
	"/etc/R/Renviron":             regexp.MustCompile(`^(R_\w+|EDITOR|PAGER|LN_S|MAKE|SED|TAR)=`),
}

// keepNeededLines replaces each of those files by the lines that match.
func (s Settings) keepNeededLines() {
	for _, pattern := range slices.Sorted(maps.Keys(neededLines)) { // In order, so that each file keeps its name at a wake.
		paths, _ := filepath.Glob(pattern) // The patterns are valid.
		for _, path := range paths {
			content, err := os.ReadFile(path)
			if err != nil {
				continue // It is a folder, or the sandbox cannot read it either.
			}
			var kept []byte
			for line := range bytes.Lines(content) {
				if neededLines[pattern].Match(line) {
					kept = append(kept, line...)
				}
			}
			name := fmt.Sprint("filtered-", len(s.Files))
			s.Files[name], s.Overlays[path] = kept, name
		}
	}
}
