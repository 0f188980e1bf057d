// Package hostimage makes a small root file system from this machine's own
// programs, for checks that need an image and must not fetch one.
package hostimage

import (
	"archive/tar"
	"bytes"
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
)

var libraryPath = regexp.MustCompile(`(/\S+) \(0x`)

// Tarball returns an image that has the named programs in /bin, and the libraries that they need.
func Tarball(ctx context.Context, programs ...string) ([]byte, error) {
	var tarball bytes.Buffer
	w, added := tar.NewWriter(&tarball), map[string]bool{}
	add := func(name, path string) error {
		if added[name] {
			return nil
		}
		added[name] = true
		content, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		if err := w.WriteHeader(&tar.Header{Name: "." + name, Mode: 0o755, Size: int64(len(content))}); err != nil {
			return err
		}
		_, err = w.Write(content)
		return err
	}
	for _, program := range programs {
		path, err := exec.LookPath(program)
		if err != nil {
			return nil, err
		}
		if err := add("/bin/"+filepath.Base(program), path); err != nil {
			return nil, err
		}
		libraries, _ := exec.CommandContext(ctx, "ldd", path).Output() // It fails for a static program, which needs none.
		for _, match := range libraryPath.FindAllStringSubmatch(string(libraries), -1) {
			if err := add(match[1], match[1]); err != nil {
				return nil, err
			}
		}
	}
	err := w.Close()
	return tarball.Bytes(), err
}
