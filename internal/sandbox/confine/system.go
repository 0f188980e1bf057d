package confine

import (
	"path/filepath"
	"slices"
)

// systemDirs hold the host's programs, and the data that its packages installed for them.
var systemDirs = []string{
	"/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/nix/store",
	"/var/cache/fontconfig", "/var/lib/gems", "/var/lib/ghc", "/var/lib/texmf",
}

// InSystem reports whether a path lies in the directories of programs that every sandbox without an image can read.
func InSystem(path string) bool {
	return slices.ContainsFunc(systemDirs, func(dir string) bool { return Within(path, dir) })
}

// Within reports whether path is dir or lies below it.
func Within(path, dir string) bool {
	rest, err := filepath.Rel(dir, path)
	return err == nil && filepath.IsLocal(rest)
}

// Access lists the paths that a process under Landlock may use, besides the system's.
type Access struct {
	// Own are the directories that it may change.
	Own []string `json:"own"`
	// Shown are the directories that it may read.
	Shown []string `json:"shown"`
	// Hide are the directories that stay closed even if they lie in one that is shown.
	Hide []string `json:"hide"`
}
