package supervisor

import (
	"errors"
	"io/fs"
	"os"
	"path"
)

// seedHome writes the home's default files. It runs in the sandbox, so that they belong to its user.
// It replaces nothing and follows no link, since a restored home may keep its settings elsewhere.
func seedHome(config settings) error {
	if len(config.HomeFiles) == 0 {
		return nil
	}
	home, err := os.OpenRoot(config.Home)
	if err != nil {
		return err
	}
	defer home.Close()
	for name, content := range config.HomeFiles {
		if !vacant(home, name) {
			continue
		}
		if err := home.MkdirAll(path.Dir(name), 0o755); err != nil {
			return err
		}
		if err := home.WriteFile(name, []byte(content), 0o644); err != nil {
			return err
		}
	}
	return nil
}

// vacant reports whether a name is free, with only folders or nothing above it.
func vacant(home *os.Root, name string) bool {
	if _, err := home.Lstat(name); !errors.Is(err, fs.ErrNotExist) {
		return false
	}
	for dir := path.Dir(name); dir != "."; dir = path.Dir(dir) {
		if info, err := home.Lstat(dir); err == nil && !info.IsDir() {
			return false
		}
	}
	return true
}

// unseedHome makes way for a checkpoint's home, which may have a link where the default files have their folders.
func unseedHome(home *os.Root, config settings) {
	for name := range config.HomeFiles {
		for name != "." && home.Remove(name) == nil { // A folder that holds something else stays.
			name = path.Dir(name)
		}
	}
}
