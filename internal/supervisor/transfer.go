package supervisor

import (
	"bufio"
	"cmp"
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/archive"
	"github.com/agentmesh/agentmesh/internal/confine"
	"github.com/agentmesh/agentmesh/internal/jsonx"
)

// A streamed reply may fail after it has begun, so its refusal comes in a trailer.
const (
	refusalTrailer = "Agentmesh-Refusal"
	infoHeader     = "Agentmesh-File"
)

func stream(w http.ResponseWriter, write func(io.Writer) error) error {
	w.Header().Set("Trailer", refusalTrailer)
	w.WriteHeader(http.StatusOK)
	buffered := bufio.NewWriterSize(w, 64<<10)
	err := cmp.Or(write(buffered), buffered.Flush())
	if refusal, ok := errors.AsType[*contract.Error](err); ok {
		w.Header().Set(refusalTrailer, string(jsonx.MustMarshal(refusal)))
		return nil
	}
	return err
}

// openFolder returns a folder of the workspace.
func (s *server) openFolder(given string, create bool) (*os.Root, error) {
	path, err := s.inWorkspace("path", given)
	if err != nil {
		return nil, err
	}
	root, err := os.OpenRoot(s.Workspace)
	if err != nil {
		return nil, fileError(err)
	}
	defer root.Close()
	if create {
		if err := root.MkdirAll(path, 0o777); err != nil {
			return nil, fileError(err)
		}
	}
	folder, err := root.OpenRoot(path + "/.") // The dot keeps a named pipe from being opened.
	if err != nil {
		return nil, fileError(err)
	}
	return folder, nil
}

func (s *server) download(w http.ResponseWriter, r *http.Request) error {
	if folder, err := s.openFolder(r.URL.Query().Get("path"), false); err == nil {
		defer folder.Close()
		w.Header().Set(infoHeader, string(jsonx.MustMarshal(contract.FileInfo{Folder: true, Bytes: -1})))
		return stream(w, func(w io.Writer) error { return archive.Pack(w, folder) })
	}
	file, err := s.open(r, os.O_RDONLY)
	if err != nil {
		return err
	}
	defer file.Close()
	var stat syscall.Stat_t
	if err := syscall.Fstat(int(file.Fd()), &stat); err != nil {
		return fileError(err)
	}
	w.Header().Set(infoHeader, string(jsonx.MustMarshal(contract.FileInfo{Mode: int(stat.Mode & 0o7777), Bytes: stat.Size})))
	return stream(w, func(w io.Writer) error {
		if _, err := io.CopyN(w, file, stat.Size); !errors.Is(err, io.EOF) {
			return err
		}
		return contract.Errorf(contract.FailedPrecondition, "the file shrank while it was read; stop what writes to it, and try again")
	})
}

// draining reads the rest of a request that is refused, or its sender would see a broken pipe instead of the refusal.
func draining(handler func(http.ResponseWriter, *http.Request) error) func(http.ResponseWriter, *http.Request) error {
	return func(w http.ResponseWriter, r *http.Request) error {
		err := handler(w, r)
		_, _ = io.Copy(io.Discard, r.Body)
		return err
	}
}

func (s *server) upload(_ http.ResponseWriter, r *http.Request) error {
	var upload contract.Upload
	if err := jsonx.Unmarshal([]byte(r.URL.Query().Get("upload")), &upload); err != nil {
		return err
	}
	if upload.Unpack {
		folder, err := s.openFolder(upload.Path, true)
		if err != nil {
			return err
		}
		defer folder.Close()
		return archive.Unpack(r.Body, folder, archive.Options{MaxBytes: contract.MaxTransferBytes})
	}
	path, err := s.inWorkspace("path", upload.Path)
	if err != nil {
		return err
	}
	if strings.HasSuffix(upload.Path, "/") {
		return errNotRegular()
	}
	folder, err := s.openFolder(filepath.Dir(path), true)
	if err != nil {
		return err
	}
	defer folder.Close()
	return replaceFile(folder, filepath.Base(path), upload.Mode, r.Body)
}

// replaceFile gives a file its name only once it is whole.
func replaceFile(folder *os.Root, name string, mode *int, content io.Reader) error {
	if existing, err := folder.Lstat(name); err == nil && !existing.Mode().IsRegular() {
		return errNotRegular()
	} else if err == nil && mode == nil {
		mode = new(int(existing.Mode().Perm()))
	}
	draft := ".agentmesh-" + rand.Text()
	file, err := folder.OpenFile(draft, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return fileError(err)
	}
	defer folder.Remove(draft) //nolint:errcheck // It is gone once it has been renamed.
	defer file.Close()
	if _, err := io.Copy(struct{ io.Writer }{file}, content); err != nil {
		if _, onDisk := errors.AsType[*fs.PathError](err); !onDisk {
			return err
		}
		return fileError(err)
	}
	if err := syscall.Fchmod(int(file.Fd()), uint32(*cmp.Or(mode, new(0o644)))); err != nil {
		return fileError(err)
	}
	if err := folder.Rename(draft, name); err != nil {
		return fileError(err)
	}
	return nil
}

// withFolders opens the two folders that a checkpoint holds.
func (s *server) withFolders(use func(workspace, home *os.Root) error) error {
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
	return use(workspace, home)
}

// archive writes a checkpoint: a tar archive whose entries are under "workspace/" and "home/".
func (s *server) archive(w http.ResponseWriter, _ *http.Request) error {
	return stream(w, func(w io.Writer) error {
		return s.withFolders(func(workspace, home *os.Root) error {
			packer := archive.NewPacker(w)
			if err := packer.Add(workspace, confine.WorkspaceDir); err != nil {
				return err
			}
			return cmp.Or(packer.Add(home, confine.HomeDir), packer.Close())
		})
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
	err := s.withFolders(func(workspace, home *os.Root) error {
		return archive.UnpackEach(body, archive.Options{}, func(name string) (*os.Root, string) {
			top, rest, _ := strings.Cut(name, "/")
			if top == confine.HomeDir {
				return home, cmp.Or(rest, ".")
			}
			return workspace, cmp.Or(rest, ".")
		})
	})
	// An archive that breaks off between two entries looks whole.
	if _, rest := io.Copy(io.Discard, body); rest != nil {
		return rest
	}
	s.restoring.done = err == nil
	return err
}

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
