package supervisor

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/util/atomicfile"
)

// workspace serves the files of the sandbox's workspace, and keeps every path inside it.
type workspace struct {
	dir string
	// exact says that the sandbox is exact, so that dir is the root of its file system.
	exact bool
	guard *guard
}

// resolve returns a path relative to the workspace, with its symbolic links followed. That is
// only there to make absolute links work. What confines an access is the os.Root through which it is made.
func (ws workspace) resolve(field, path string) (string, error) {
	if !filepath.IsAbs(path) {
		path = filepath.Join(ws.dir, path)
	}
	existing, rest := filepath.Clean(path), ""
	for {
		resolved, err := filepath.EvalSymlinks(existing)
		if err == nil {
			path = filepath.Join(resolved, rest)
			break
		}
		existing, rest = filepath.Dir(existing), filepath.Join(filepath.Base(existing), rest)
	}
	relative, err := filepath.Rel(ws.dir, path)
	if err != nil || !filepath.IsLocal(relative) {
		return "", outsideWorkspace(field)
	}
	// An exact sandbox's workspace includes /proc, which would show the supervisor's own memory and descriptors.
	if ws.exact && strings.HasPrefix(relative+"/", "proc/") {
		return "", outsideWorkspace(field)
	}
	return relative, nil
}

func outsideWorkspace(field string) error {
	return contract.Errorf(contract.InvalidArgument,
		"%s leads outside the workspace; give a path relative to it", field).WithField(field)
}

// directory returns the absolute path of a command's working directory.
func (ws workspace) directory(cwd string) (string, error) {
	relative, err := ws.resolve("cwd", cwd)
	if err != nil {
		return "", err
	}
	dir := filepath.Join(ws.dir, relative)
	if info, err := os.Stat(dir); err != nil || !info.IsDir() {
		return "", contract.Errorf(contract.InvalidArgument, "cwd is not a directory in the workspace").WithField("cwd")
	}
	return dir, nil
}

// open opens a regular file in the workspace. It never blocks, as opening a named pipe would.
func (ws workspace) open(given string, flag int) (*os.File, error) {
	path, err := ws.resolve("path", given)
	if err != nil {
		return nil, err
	}
	if strings.HasSuffix(given, "/") {
		return nil, errNotRegular()
	}
	root, err := os.OpenRoot(ws.dir)
	if err != nil {
		return nil, fileError(err)
	}
	defer root.Close()
	file, err := root.OpenFile(path, flag|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, fileError(err)
	}
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		file.Close()
		return nil, errNotRegular()
	}
	return file, nil
}

func errNotRegular() error {
	return contract.Errorf(contract.InvalidArgument, "path is not a regular file").WithField("path")
}

// sandboxDisk is how errors name the disk that holds the sandbox's files.
const sandboxDisk = "the sandbox's disk"

func errDiskFull() error { return contract.DiskFull(sandboxDisk) }

// fileError turns a file system's error about a request's path into a refusal.
func fileError(err error) error {
	errno, ok := errors.AsType[syscall.Errno](err)
	code := contract.InvalidArgument
	switch {
	case !ok:
		return outsideWorkspace("path") // The one error that os.Root makes itself.
	case errors.Is(err, fs.ErrNotExist):
		code = contract.NotFound
	case errors.Is(err, fs.ErrPermission):
		code = contract.FailedPrecondition
	case atomicfile.IsDiskFull(err):
		return errDiskFull()
	}
	return contract.Errorf(code, "path: %v", errno).WithField("path")
}

func (ws workspace) readFile(w http.ResponseWriter, r *http.Request) error {
	file, err := ws.open(r.URL.Query().Get("path"), os.O_RDONLY)
	if err != nil {
		return err
	}
	defer file.Close()
	content, err := io.ReadAll(io.LimitReader(file, contract.MaxBulkBytes+1))
	if err != nil {
		return fileError(err)
	}
	if len(content) > contract.MaxBulkBytes {
		return contract.Errorf(contract.TooLarge,
			"the file is larger than the limit of %d bytes (%d KiB); copy it with agentmesh cp, or over HTTP",
			contract.MaxBulkBytes, contract.MaxBulkBytes>>10).WithField("path")
	}
	_, err = w.Write(content)
	return err
}

// writeFile replaces a file all at once, but otherwise acts as an ordinary write: it follows links, and obeys the file's mode.
func (ws workspace) writeFile(_ http.ResponseWriter, r *http.Request) error {
	content, err := io.ReadAll(r.Body) // Read all of it first, so that a broken request makes no folder.
	if err != nil {
		return err
	}
	path := r.URL.Query().Get("path")
	existing, err := ws.open(path, os.O_WRONLY)
	if err == nil {
		existing.Close()
	} else if contract.CodeOf(err) != contract.NotFound {
		return err
	}
	path, err = ws.followDangling(path)
	if err != nil {
		return err
	}
	return ws.replaceFile(contract.Upload{Path: path}, ws.guard.limitUpload(r.Context(), bytes.NewReader(content)))
}

// followDangling is resolve, but also follows a last link whose target does not exist yet.
func (ws workspace) followDangling(given string) (string, error) {
	const maxLinks = 40
	for range maxLinks {
		path, err := ws.resolve("path", given)
		if err != nil {
			return "", err
		}
		target, notLink := os.Readlink(filepath.Join(ws.dir, path))
		if notLink != nil {
			return path, nil //nolint:nilerr // It is not a link, so it is the file to write.
		}
		given = target
		if !filepath.IsAbs(target) {
			given = filepath.Join(filepath.Dir(path), target)
		}
	}
	return "", fileError(syscall.ELOOP)
}
