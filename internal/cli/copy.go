package cli

import (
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

	"github.com/spf13/cobra"

	"github.com/agentmesh/agentmesh/client"
	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/archive"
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

func (a *app) upload(ctx context.Context, mesh *client.Client, id, source, target string) error {
	upload, label := contract.Upload{Path: nameOfCopy(source, target)}, "copying "+cell(source)
	if source == "-" {
		if upload.Path != target {
			return errors.New("standard input needs a file's name, as in ENV:data.csv")
		}
		return mesh.Upload(ctx, id, upload, io.TeeReader(a.stdin, a.track(label, -1)))
	}
	file, info, err := open(source)
	if err != nil {
		return err
	}
	defer file.Close()
	if upload.Unpack = info.IsDir(); upload.Unpack {
		packed := a.trackFolder(label, source)
		defer packed.Close()
		return mesh.Upload(ctx, id, upload, packed)
	}
	upload.Mode = new(int(info.Mode().Perm()))
	return mesh.Upload(ctx, id, upload, a.trackFile(label, file, info))
}

func open(name string) (*os.File, fs.FileInfo, error) {
	info, err := os.Stat(name)
	if err != nil {
		return nil, nil, err
	}
	file, err := os.Open(name)
	return file, info, err
}

func (a *app) download(ctx context.Context, mesh *client.Client, id, source, target string) error {
	a.progress.show("fetching " + cell(source))
	info, body, err := mesh.Download(ctx, id, source)
	if err != nil {
		return err
	}
	defer body.Close()
	if target == "-" {
		a.progress.stop()
		_, err := io.Copy(a.stdout, body)
		return err
	}
	content := io.TeeReader(body, a.track("copying "+cell(source), info.Bytes))
	target = nameOfCopy(source, target)
	existing, err := os.Stat(target)
	switch {
	case info.Folder:
		return unpackInto(target, content)
	case err == nil && existing.IsDir():
		target = filepath.Join(target, path.Base(source))
	case err == nil && !existing.Mode().IsRegular():
		return fmt.Errorf("%s is a device or a pipe; give - as the target, and redirect", target)
	}
	return replaceFile(target, content, fs.FileMode(info.Mode).Perm())
}

func unpackInto(dir string, tarball io.Reader) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	folder, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer folder.Close()
	return archive.Unpack(tarball, folder, archive.Options{MaxBytes: contract.MaxImageBytes})
}

// replaceFile leaves the old file as it is unless all of the new one arrives.
func replaceFile(name string, content io.Reader, mode fs.FileMode) error {
	if err := os.MkdirAll(filepath.Dir(name), 0o755); err != nil {
		return err
	}
	partial, err := os.CreateTemp(filepath.Dir(name), ".agentmesh-*")
	if err != nil {
		return err
	}
	defer os.Remove(partial.Name())
	_, err = io.Copy(partial, content)
	if err := cmp.Or(err, partial.Chmod(mode), partial.Close()); err != nil {
		return fmt.Errorf("the copy broke off, and %s is as it was: %w", name, err)
	}
	return os.Rename(partial.Name(), name)
}
