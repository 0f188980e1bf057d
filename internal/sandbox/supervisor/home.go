package supervisor

import (
	"errors"
	"io/fs"
	"os"
	"path"
)

// seedHome writes the home's default files. It runs in the sandbox, so that they belong to its user.
// It replaces nothing and follows no link, since a restored home may keep its settings elsewhere.
func seedHome(dir string, files map[string]string) error {
	if len(files) == 0 {
		return nil
	}
	home, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer home.Close()
	for name, content := range files {
		if !nameIsFree(home, name) {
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

// nameIsFree reports whether nothing has the name, and each of its parents is a folder or does not exist.
func nameIsFree(home *os.Root, name string) bool {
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

// unseedHome removes the default files and their folders before a restore,
// since the checkpoint's home may have a link in the place of one of those folders.
func unseedHome(home *os.Root, files map[string]string) {
	for name := range files {
		for name != "." && home.Remove(name) == nil { // A folder that holds something else stays.
			name = path.Dir(name)
		}
	}
}
