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

// archive writes a checkpoint: a tar archive whose entries are under "workspace/" and "home/".
func (s *server) archive(w http.ResponseWriter, _ *http.Request) error {
	return stream(w, func(w io.Writer) error {
		packer := archive.NewPacker(w)
		packer.Insist, packer.SkipShared = true, true
		if err := packer.AddPath(s.Workspace, confine.WorkspaceDir); err != nil {
			return err
		}
		if err := packer.AddPath(s.Home, confine.HomeDir); err != nil {
			return err
		}
		return packer.Close()
	})
}

// restoring lets one restore run at a time, and one succeed. So a worker that wakes late cannot undo a fork's work.
type restoring struct {
	sync.Mutex
	done bool
}

// restoreSilence is how long a restore waits for a worker that may be frozen, and so holds up its successor.
const restoreSilence = 20 * time.Second

func (s *server) restore(w http.ResponseWriter, r *http.Request) error {
	s.restoring.Lock()
	defer s.restoring.Unlock()
	if s.restoring.done {
		return nil
	}
	body := &impatient{Reader: r.Body, controller: http.NewResponseController(w)}
	err := s.unpackCheckpoint(body)
	// An archive that breaks off between two entries looks whole.
	if _, rest := io.Copy(io.Discard, body); rest != nil {
		return rest
	}
	s.restoring.done = err == nil
	return err
}

func (s *server) unpackCheckpoint(content io.Reader) error {
	workspace, err := os.OpenRoot(s.Workspace)
	if err != nil {
		return fileError(err)
	}
	defer workspace.Close()
	home, err := os.OpenRoot(s.Home)
	if err != nil {
		return fileError(err)
	}
	defer home.Close()
	unseedHome(home, s.settings)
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
	_ = seedHome(s.settings) // A home that its owner has made read-only does without the defaults.
	return nil
}

// impatient is a request's body that fails, for good, after restoreSilence without a byte.
type impatient struct {
	io.Reader
	controller *http.ResponseController
	failed     error
}

func (i *impatient) Read(into []byte) (n int, _ error) {
	if i.failed == nil {
		_ = i.controller.SetReadDeadline(time.Now().Add(restoreSilence))
		n, i.failed = i.Reader.Read(into)
	}
	return n, i.failed
}
