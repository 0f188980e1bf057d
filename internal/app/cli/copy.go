package cli

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/agentmesh/agentmesh/client"
	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/sandbox/archive"
	"github.com/agentmesh/agentmesh/internal/util/atomicfile"
)

func (a *app) copyCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "cp SOURCE TARGET",
		Short: "Copy a file or a folder into or out of an environment",
		Long: `Copy a file or a folder into or out of an environment, replacing what has the same name.

One side is ENV:PATH. The other is a local path, or - for standard input or output; begin it with ./ if it has a colon.
TARGET is the copy's name. If it is empty, is . or ends with /, the copy goes into that folder under its own name.
"folder/." stands for what is in a folder.`,
		Example: "  agentmesh cp data.csv demo:\n  agentmesh cp ./app/. demo:\n  agentmesh cp demo:build ./out",
		Args:    cobra.ExactArgs(2),
		RunE: a.withClient(func(ctx context.Context, mesh *client.Client, args []string) error {
			fromEnv, from := splitRemote(args[0])
			toEnv, to := splitRemote(args[1])
			if (fromEnv == "") == (toEnv == "") {
				return errors.New("exactly one of SOURCE and TARGET must be ENV:PATH")
			}
			env, err := findEnvironment(ctx, mesh, fromEnv+toEnv)
			if err != nil {
				return err
			}
			if toEnv != "" {
				err = a.upload(ctx, mesh, env.ID, from, to)
			} else {
				err = a.download(ctx, mesh, env.ID, cmp.Or(from, "."), to)
			}
			if err != nil {
				return err
			}
			if toEnv == "" && to == "-" {
				return nil
			}
			return a.print(contract.Empty{}, "")
		}),
	}
}

// splitRemote returns "" as the environment of a local path.
func splitRemote(argument string) (env, path string) {
	env, path, remote := strings.Cut(argument, ":")
	if !remote || env == "" || strings.HasPrefix(env, "/") || strings.HasPrefix(env, ".") {
		return "", argument
	}
	return env, path
}

// nameOfCopy applies the rule of a target that names a folder.
func nameOfCopy(source, target string) string {
	if base := path.Base(source); target == "" || target == "." || strings.HasSuffix(target, "/") {
		if base == ".." {
			base = "."
		}
		return path.Join(cmp.Or(target, "."), base)
	}
	return target
}

// namesContents reports whether a source stands for what is in a folder, and not for the folder itself.
func namesContents(source string) bool { return path.Base(source) == "." }

func (a *app) upload(ctx context.Context, mesh *client.Client, id, source, target string) error {
	upload, label := contract.Upload{Path: nameOfCopy(source, target)}, "copying "+cell(source)
	a.ifInterrupted("Each file in the environment is whole, either old or new; repeat the command to finish the copy.")
	if source == "-" {
		if upload.Path != target {
			return errors.New("standard input needs a file's name, as in ENV:data.csv")
		}
		return mesh.Upload(ctx, id, upload, a.trackStream(label, a.stdin))
	}
	file, info, err := a.open(source)
	if err != nil {
		return err
	}
	defer file.Close()
	if upload.Unpack = info.IsDir(); upload.Unpack {
		return mesh.UploadFrom(ctx, id, upload, a.trackPacking(label, archiveSize(ctx, source), func(w io.Writer) error {
			if !namesContents(source) {
				if err := archive.Top(w, info.Mode(), info.ModTime()); err != nil {
					return err
				}
			}
			return packFolder(w, source)
		}))
	}
	upload.Mode = new(int(info.Mode().Perm()))
	if info.Mode().IsRegular() {
		upload.ModTime = contract.FileTime(info.ModTime())
	}
	return mesh.Upload(ctx, id, upload, a.trackFile(label, file, info))
}

func packFolder(w io.Writer, dir string) error {
	folder, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer folder.Close()
	return archive.Pack(w, folder)
}

func (a *app) download(ctx context.Context, mesh *client.Client, id, source, target string) error {
	a.progress.show("fetching " + cell(source))
	if target != "-" {
		a.ifInterrupted("Each file here is whole, either old or new; repeat the command to finish the copy.")
	}
	info, body, err := mesh.Download(ctx, id, source)
	if err != nil {
		return err
	}
	defer body.Close()
	if target == "-" {
		a.progress.stop()
		_, err := io.Copy(a.output(), body)
		return err
	}
	content := io.TeeReader(body, a.track("copying "+cell(source), info.Bytes))
	target = nameOfCopy(source, target)
	if info.Folder {
		return saveFolder(source, target, info, content)
	}
	if existing, err := os.Stat(target); err == nil && existing.IsDir() {
		target = filepath.Join(target, path.Base(source))
	} else if err == nil && !existing.Mode().IsRegular() {
		return fmt.Errorf("%s is a device or a pipe; give - as the target, and redirect", target)
	}
	return saveFile(target, info, content)
}

// saveFolder gives the target the source's mode and time only if it is new or has the source's name.
// Otherwise "cp ENV:build /tmp" would change the mode of /tmp.
func saveFolder(source, target string, info contract.FileInfo, content io.Reader) error {
	_, err := os.Stat(target)
	isCopy := errors.Is(err, fs.ErrNotExist) || filepath.Base(target) == path.Base(source)
	if namesContents(source) || !isCopy || info.Mode == 0 {
		return unpackInto(target, content, false)
	}
	mode := fs.FileMode(info.Mode).Perm()
	if info.Mode&syscall.S_ISVTX != 0 {
		mode |= fs.ModeSticky
	}
	var top bytes.Buffer
	if err := archive.Top(&top, mode, cmp.Or(info.ModTime, time.Now())); err != nil {
		return err
	}
	return unpackInto(target, io.MultiReader(&top, content), true)
}

// unpackInto applies the archive's entry "." to dir if top is set.
func unpackInto(dir string, tarball io.Reader, top bool) error {
	folder, err := atomicfile.OpenFolder(dir)
	if err != nil {
		return explainDisk(dir, err)
	}
	defer folder.Close()
	return archive.Unpack(tarball, folder, archive.Options{MaxBytes: contract.MaxImageBytes, Top: top, Disk: diskOf(dir)})
}

func saveFile(name string, info contract.FileInfo, content io.Reader) error {
	folder, err := atomicfile.OpenFolder(filepath.Dir(name))
	if err == nil {
		defer folder.Close()
		err = atomicfile.Write(folder, filepath.Base(name), content, atomicfile.Attributes{Mode: info.Mode & 0o777, ModTime: info.ModTime})
	}
	if err != nil {
		return fmt.Errorf("%s was not replaced: %w", name, explainDisk(name, err))
	}
	return nil
}

func diskOf(name string) string { return "this machine's disk at " + name }

func explainDisk(name string, err error) error {
	if archive.IsDiskFull(err) {
		return archive.DiskFull(diskOf(name))
	}
	return err
}
