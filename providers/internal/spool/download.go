package spool

import (
	"archive/tar"
	"context"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/sandbox/archive"
	"github.com/agentmesh/agentmesh/internal/util/shellword"
	"github.com/agentmesh/agentmesh/providers/internal/rest"
	"github.com/agentmesh/agentmesh/providers/internal/shellcall"
)

// packScript writes the folder $folder to a staged archive, and replies with that archive's size.
// Status 1 from tar says that a file changed meanwhile. That is a failure only if tar has padded the file with zeros.
const packScript = `set -e; export LC_ALL=C
cd "${AGENTMESH_PROCESS%/*}"; mkdir -m 700 "$staging"; cd "$staging"
tar -cf folder.tar --sparse --format=posix -C "$folder" . 2>complaints ||
	{ [ $? = 1 ] && ! grep -q 'File shrank' complaints; } || { cat complaints >&2; exit 1; }
echo "@out $(stat -c %s folder.tar | base64)"`

// DownloadFile implements [providers.Transferrer].
func (s Spool) DownloadFile(ctx context.Context, sandboxID, path string) (contract.FileInfo, io.ReadCloser, error) {
	from, err := s.examine(ctx, sandboxID, path)
	switch {
	case err != nil:
		return contract.FileInfo{}, nil, err
	case from.kind == "none":
		return contract.FileInfo{}, nil, rest.NoSuchFile()
	case from.kind == "file":
		info := contract.FileInfo{Mode: from.mode, Bytes: from.size, ModTime: from.modified}
		return info, archive.Pipe(func(w io.Writer) error { return s.copyOut(ctx, w, sandboxID, from) }), nil
	}
	staged := s.newStaging(sandboxID)
	packed, err := staged.pack(ctx, from.path)
	if err != nil {
		staged.discard(ctx)
		return contract.FileInfo{}, nil, err
	}
	info := contract.FileInfo{Folder: true, Mode: from.mode, Bytes: -1, ModTime: from.modified}
	return info, archive.Pipe(func(w io.Writer) error {
		defer staged.discard(ctx)
		tarball := archive.Pipe(func(w io.Writer) error { return s.copyOut(ctx, w, sandboxID, packed) })
		defer tarball.Close()
		return repack(w, tar.NewReader(tarball))
	}), nil
}

// pack returns the staged archive of a folder.
func (s staging) pack(ctx context.Context, folder string) (target, error) {
	got, err := s.run(ctx, "staging="+s.name+" folder="+shellword.Quote(folder)+"\n"+packScript)
	if err != nil {
		return target{}, err
	}
	size, err := strconv.ParseInt(strings.TrimSpace(string(got.stdout)), 10, 64)
	if err != nil {
		return target{}, fmt.Errorf("the sandbox's reply is damaged: %.64q", got.stdout)
	}
	return target{path: s.name + "/folder.tar", size: size}, nil
}

// repack writes an archive as every provider gives it: with holes as zeros, and without pipes, devices or the folder itself.
func repack(w io.Writer, in *tar.Reader) error {
	out := tar.NewWriter(w)
	for header, err := range archive.Entries(in) {
		if err != nil {
			return err
		}
		if archive.IsSpecial(header) || header.Name == "." {
			continue
		}
		kept := tar.Header{
			Typeflag: header.Typeflag, Name: header.Name, Linkname: header.Linkname, Size: header.Size,
			Mode: header.Mode & 0o777, ModTime: header.ModTime, Format: tar.FormatPAX,
		}
		if kept.Typeflag == tar.TypeDir {
			kept.Name += "/"
		}
		if err := out.WriteHeader(&kept); err != nil {
			return err
		}
		if _, err := io.Copy(out, in); err != nil {
			return err
		}
	}
	return out.Close()
}

// copyOut copies as much of a file as it had when it was examined. It refuses one that shrinks or is replaced meanwhile.
func (s Spool) copyOut(ctx context.Context, w io.Writer, sandboxID string, file target) error {
	for copied := int64(0); copied < file.size; {
		count := min(pieceBytes, file.size-copied)
		got, err := s.callThroughThrottle(ctx, sandboxID, nil, shellcall.Step("piece", file.path, copied, count, file.identity))
		if err != nil {
			return err
		}
		if int64(len(got.stdout)) != count {
			return shellcall.Refusal("changed")
		}
		if _, err := w.Write(got.stdout); err != nil {
			return err
		}
		copied += count
	}
	return nil
}
