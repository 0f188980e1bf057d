package local

import (
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/rs/zerolog"

	"github.com/agentmesh/agentmesh/internal/util/atomicfile"
	"github.com/agentmesh/agentmesh/internal/util/wait"
	"github.com/agentmesh/agentmesh/providers"
)

const (
	sandboxesDir = "sandboxes"
	hostIDFile   = "host-id"
	hostIDLength = 16
	// hostIDTimeout bounds the wait for another worker that is making the id.
	hostIDTimeout = 30 * time.Second
)

// openDataDir returns the directory's path without symbolic links, and its lasting id.
// It writes nothing to a directory that has a whole id, so it works on a full disk.
func openDataDir(ctx context.Context, dir string) (resolved, id string, err error) {
	dir, err = filepath.Abs(dir)
	if err != nil {
		return "", "", err
	}
	if err := os.MkdirAll(filepath.Join(dir, sandboxesDir), 0o700); err != nil {
		return "", "", err
	}
	dir, err = filepath.EvalSymlinks(dir)
	if err != nil {
		return "", "", err
	}
	id, err = readHostID(dir)
	if id == "" && err == nil {
		id, err = makeHostID(ctx, dir)
	}
	return dir, id, err
}

// readHostID returns "" if the id is missing or was cut short.
func readHostID(dir string) (string, error) {
	content, err := os.ReadFile(filepath.Join(dir, hostIDFile))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", err
	}
	id, ended := strings.CutSuffix(string(content), "\n")
	if !providers.ValidName(id) || (!ended && len(id) < hostIDLength) {
		return "", nil
	}
	return id, nil
}

// makeHostID gives the directory an id, unless another worker does so first.
func makeHostID(ctx context.Context, dir string) (string, error) {
	lock, err := lockDir(ctx, filepath.Join(dir, sandboxesDir))
	if err != nil {
		return "", err
	}
	defer lock.Close()
	if id, err := readHostID(dir); id != "" || err != nil {
		return id, err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return "", err
	}
	defer root.Close()
	if _, err := root.Stat(hostIDFile); err == nil {
		zerolog.Ctx(ctx).Warn().Str("dir", dir).
			Msg("host-id is damaged and is being replaced; environments that were bound to the old id " +
				"are treated as those of a lost host")
	}
	id := strings.ToLower(rand.Text()[:hostIDLength])
	if err := atomicfile.Write(root, hostIDFile, strings.NewReader(id+"\n"), atomicfile.Attributes{Mode: 0o600}); err != nil {
		return "", err
	}
	// The data directory may be new too, so sync its parent. If this user cannot read the parent, somebody else made it.
	if err := atomicfile.SyncPath(filepath.Dir(dir)); err != nil && !errors.Is(err, fs.ErrPermission) {
		return "", err
	}
	return id, nil
}

// lockDir waits for an exclusive lock on a directory. Closing the file releases it.
func lockDir(ctx context.Context, dir string) (*os.File, error) {
	ctx, cancel := context.WithTimeout(ctx, hostIDTimeout)
	defer cancel()
	lock, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	for {
		err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
		if err == nil {
			return lock, nil
		}
		if !errors.Is(err, syscall.EWOULDBLOCK) || wait.Sleep(ctx, 10*time.Millisecond) != nil {
			lock.Close()
			return nil, &fs.PathError{Op: "lock", Path: dir, Err: err}
		}
	}
}

// diskName is how errors name the disk of the data directory.
func diskName(dataDir string) string { return "the disk of the worker's data directory " + dataDir }

// diskFull reports whether a full disk explains a failure in dir. It also asks the
// file system, since a sandbox's set-up cannot write its reason for failing to a full disk.
func diskFull(dir string, failure error) bool {
	if atomicfile.IsDiskFull(failure) {
		return true
	}
	var disk syscall.Statfs_t
	return syscall.Statfs(dir, &disk) == nil && ((disk.Blocks > 0 && disk.Bavail == 0) || (disk.Files > 0 && disk.Ffree == 0))
}
