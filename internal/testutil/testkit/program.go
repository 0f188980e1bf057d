package testkit

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"
)

// WriteProgram writes an executable file, and makes its directories.
//
// No process is forked meanwhile. The child of a parallel test would inherit the open
// file for a moment, during which running the program fails with "text file busy".
func WriteProgram(t testing.TB, path string, content []byte) {
	t.Helper()
	Must(t, os.MkdirAll(filepath.Dir(path), 0o755))
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	Must(t, os.WriteFile(path, content, 0o755))
}
