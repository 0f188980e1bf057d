package supervisor

import (
	"bufio"
	"errors"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/sandbox/archive"
	"github.com/agentmesh/agentmesh/internal/util/atomicfile"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

const (
	// refusalTrailer carries the refusal of a streamed reply, which may fail after it has begun.
	refusalTrailer = "Agentmesh-Refusal"
	// infoHeader carries a download's contract.FileInfo.
	infoHeader = "Agentmesh-File"
)

// stream sends a reply whose body comes from write. A refusal from write goes into the trailer.
func stream(w http.ResponseWriter, write func(io.Writer) error) error {
	w.Header().Set("Trailer", refusalTrailer)
	w.WriteHeader(http.StatusOK)
	buffered := bufio.NewWriterSize(w, 64<<10)
	err := write(buffered)
	if err == nil {
		err = buffered.Flush()
	}
	if refusal, ok := errors.AsType[*contract.Error](err); ok {
		w.Header().Set(refusalTrailer, string(jsonx.MustMarshal(refusal)))
		return nil
	}
	return err
}

// openFolder returns a folder of the workspace.
func (ws workspace) openFolder(given string, create bool) (*os.Root, error) {
	path, err := ws.resolve("path", given)
	if err != nil {
		return nil, err
	}
	root, err := os.OpenRoot(ws.dir)
	if err != nil {
		return nil, fileError(err)
	}
	defer root.Close()
	if create {
		if err := atomicfile.MkdirAll(root, path, 0o777); err != nil {
			return nil, fileError(err)
		}
	}
	folder, err := root.OpenRoot(path + "/.") // The dot keeps a named pipe from being opened.
	if err != nil {
		return nil, fileError(err)
	}
	return folder, nil
}

func (ws workspace) download(w http.ResponseWriter, r *http.Request) error {
	if folder, err := ws.openFolder(r.URL.Query().Get("path"), false); err == nil {
		defer folder.Close()
		info, err := folder.Stat(".")
		if err != nil {
			return fileError(err)
		}
		setFileInfo(w, info)
		return stream(w, func(w io.Writer) error { return archive.Pack(w, folder) })
	}
	file, err := ws.open(r.URL.Query().Get("path"), os.O_RDONLY)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return fileError(err)
	}
	setFileInfo(w, info)
	return stream(w, func(w io.Writer) error {
		if _, err := io.CopyN(w, file, info.Size()); !errors.Is(err, io.EOF) {
			return err
		}
		return contract.Errorf(contract.FailedPrecondition,
			"the file shrank while it was read; stop what writes to it, and try again")
	})
}

func setFileInfo(w http.ResponseWriter, info fs.FileInfo) {
	mode := int(info.Sys().(*syscall.Stat_t).Mode & 0o7777)
	described := contract.FileInfo{Folder: info.IsDir(), Mode: mode, ModTime: contract.FileTime(info.ModTime()), Bytes: info.Size()}
	if info.IsDir() {
		described.Bytes = -1
	}
	w.Header().Set(infoHeader, string(jsonx.MustMarshal(described)))
}

func (ws workspace) upload(_ http.ResponseWriter, r *http.Request) error {
	var upload contract.Upload
	if err := jsonx.Unmarshal([]byte(r.URL.Query().Get("upload")), &upload); err != nil {
		return err
	}
	content := ws.guard.limitUpload(r.Context(), r.Body)
	if !upload.Unpack {
		return ws.replaceFile(upload, content)
	}
	path, err := ws.resolve("path", upload.Path)
	if err != nil {
		return err
	}
	folder, err := ws.openFolder(path, true)
	if err != nil {
		return err
	}
	defer folder.Close()
	// The workspace itself keeps its mode, whatever the archive's folder had.
	return archive.Unpack(content, folder, archive.Options{MaxBytes: contract.MaxTransferBytes, Top: path != ".", Disk: sandboxDisk})
}

// replaceFile gives a file its name only once it is whole and on the disk.
func (ws workspace) replaceFile(upload contract.Upload, content io.Reader) error {
	path, err := ws.resolve("path", upload.Path)
	if err != nil {
		return err
	}
	if strings.HasSuffix(upload.Path, "/") {
		return errNotRegular()
	}
	folder, err := ws.openFolder(filepath.Dir(path), true)
	if err != nil {
		return err
	}
	defer folder.Close()
	name, attributes := filepath.Base(path), atomicfile.Attributes{Mode: 0o644, ModTime: upload.ModTime}
	if existing, err := folder.Lstat(name); err == nil {
		if !existing.Mode().IsRegular() {
			return errNotRegular()
		}
		attributes.Mode = int(existing.Mode().Perm())
	}
	if upload.Mode != nil {
		attributes.Mode = *upload.Mode
	}
	err = atomicfile.Write(folder, name, content, attributes)
	if archive.OfFileSystem(err) {
		return fileError(err)
	}
	return err
}
