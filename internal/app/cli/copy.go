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

// copyCommands is the command cp.
type copyCommands struct{ *connector }

func (c copyCommands) command() *cobra.Command {
	return &cobra.Command{
		Use:   "cp SOURCE TARGET",
		Short: "Copy a file or a folder into or out of an environment",
		Long: `Copy a file or a folder into or out of an environment, replacing what has the same name.

One side is ENV:PATH. The other is a local path, or - for standard input or output; begin it with ./ if it has a colon.
TARGET is the copy's name. If it is empty, is . or ends with /, the copy goes into that folder under its own name.
"folder/." stands for what is in a folder.`,
		Example: "  agentmesh cp data.csv demo:\n  agentmesh cp ./app/. demo:\n  agentmesh cp demo:build ./out",
		Args:    cobra.ExactArgs(2),
		RunE: c.withClient(func(ctx context.Context, mesh *client.Client, args []string) error {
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
				err = c.upload(ctx, mesh, env.ID, from, to)
			} else {
				err = c.download(ctx, mesh, env.ID, cmp.Or(from, "."), to)
			}
			if err != nil {
				return err
			}
			if toEnv == "" && to == "-" {
				return nil
			}
			return c.ui.print(contract.Empty{}, "")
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

// nameOfCopy returns the path that a copy gets. A target that names a folder receives it under the source's own name.
func nameOfCopy(source, target string) string {
	if target != "" && target != "." && !strings.HasSuffix(target, "/") {
		return target
	}
	base := path.Base(source)
	if base == ".." {
		base = "."
	}
	return path.Join(cmp.Or(target, "."), base)
}

// namesContents reports whether a source stands for what is in a folder, and not for the folder itself.
func namesContents(source string) bool { return path.Base(source) == "." }

func (c copyCommands) upload(ctx context.Context, mesh *client.Client, id, source, target string) error {
	upload, label := contract.Upload{Path: nameOfCopy(source, target)}, "copying "+cell(source)
	c.ui.ifInterrupted("Each file in the environment is whole, either old or new; repeat the command to finish the copy.")
	if source == "-" {
		if upload.Path != target {
			return errors.New("standard input needs a file's name, as in ENV:data.csv")
		}
		return mesh.Upload(ctx, id, upload, c.ui.trackStream(label, c.ui.stdin))
	}
	file, info, err := c.ui.open(source)
	if err != nil {
		return err
	}
	defer file.Close()
	if info.IsDir() {
		upload.Unpack = true
		return mesh.UploadFrom(ctx, id, upload, c.ui.trackPacking(label, archiveSize(ctx, source), func(w io.Writer) error {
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
	return mesh.Upload(ctx, id, upload, c.ui.trackFile(label, file, info))
}

func packFolder(w io.Writer, dir string) error {
	folder, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer folder.Close()
	return archive.Pack(w, folder)
}

func (c copyCommands) download(ctx context.Context, mesh *client.Client, id, source, target string) error {
	c.ui.progress.show("fetching " + cell(source))
	if target != "-" {
		c.ui.ifInterrupted("Each file here is whole, either old or new; repeat the command to finish the copy.")
	}
	info, body, err := mesh.Download(ctx, id, source)
	if err != nil {
		return err
	}
	defer body.Close()
	if target == "-" {
		c.ui.progress.stop()
		_, err := io.Copy(c.ui.output(), body)
		return err
	}
	content := io.TeeReader(body, c.ui.track("copying "+cell(source), info.Bytes))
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

// unpackInto extracts a tar archive into dir. If top is set, dir takes the mode and time of the archive's entry ".".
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
		attributes := atomicfile.Attributes{Mode: info.Mode & 0o777, ModTime: info.ModTime}
		err = atomicfile.Write(folder, filepath.Base(name), content, attributes)
	}
	if err != nil {
		return fmt.Errorf("%s was not replaced: %w", name, explainDisk(name, err))
	}
	return nil
}

func diskOf(name string) string { return "this machine's disk at " + name }

func explainDisk(name string, err error) error {
	if atomicfile.IsDiskFull(err) {
		return contract.DiskFull(diskOf(name))
	}
	return err
}
