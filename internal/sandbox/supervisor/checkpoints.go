package supervisor

import (
	"cmp"
	"io"
	"net/http"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/agentmesh/agentmesh/internal/sandbox/archive"
	"github.com/agentmesh/agentmesh/internal/sandbox/confine"
)

// checkpoints serves [providers.Restorer]. An archive is a tar whose entries are under "workspace/" and "home/".
type checkpoints struct {
	workspace, home string
	homeFiles       map[string]string

	// mu lets one restore run at a time.
	mu sync.Mutex
	// restored makes every restore after the first successful one do nothing,
	// so that a worker which resumes late cannot overwrite what the fork has done since.
	restored bool
}

// restoreIdleTimeout is how long a restore waits for its next byte. A frozen worker would otherwise block the next one's restore.
const restoreIdleTimeout = 20 * time.Second

func (c *checkpoints) restore(w http.ResponseWriter, r *http.Request) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.restored {
		return nil
	}
	body := &idleTimeoutReader{Reader: r.Body, controller: http.NewResponseController(w)}
	err := c.unpackCheckpoint(body)
	// An archive that breaks off between two entries looks whole, so check that the body itself ended properly.
	if _, bodyErr := io.Copy(io.Discard, body); bodyErr != nil {
		return bodyErr
	}
	c.restored = err == nil
	return err
}

func (c *checkpoints) unpackCheckpoint(content io.Reader) error {
	workspace, err := os.OpenRoot(c.workspace)
	if err != nil {
		return fileError(err)
	}
	defer workspace.Close()
	home, err := os.OpenRoot(c.home)
	if err != nil {
		return fileError(err)
	}
	defer home.Close()
	unseedHome(home, c.homeFiles)
	err = archive.UnpackEach(content, archive.Options{Disk: sandboxDisk}, func(name string) (*os.Root, string) {
		top, rest, _ := strings.Cut(name, "/")
		if top == confine.HomeDir {
			return home, cmp.Or(rest, ".")
		}
		return workspace, cmp.Or(rest, ".")
	})
	if err != nil {
		return err
	}
	_ = seedHome(c.home, c.homeFiles) // A home that its owner has made read-only does without the defaults.
	return nil
}

// idleTimeoutReader is a request's body that fails permanently after restoreIdleTimeout without a byte.
type idleTimeoutReader struct {
	io.Reader
	controller *http.ResponseController
	failed     error
}

func (i *idleTimeoutReader) Read(into []byte) (n int, _ error) {
	if i.failed == nil {
		_ = i.controller.SetReadDeadline(time.Now().Add(restoreIdleTimeout))
		n, i.failed = i.Reader.Read(into)
	}
	return n, i.failed
}
