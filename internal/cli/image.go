package cli

import (
	"context"
	"io"
	"os"
	"path/filepath"
	"runtime"

	"github.com/spf13/cobra"

	"github.com/agentmesh/agentmesh/client"
	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/archive"
	"github.com/agentmesh/agentmesh/internal/oci"
)

func (a *app) imageCommand() *cobra.Command {
	var name, architecture string
	add := &cobra.Command{
		Use:   "import SOURCE",
		Short: "Store a root file system, and print its digest",
		Long: `Store a root file system, and print its digest.

SOURCE is a tarball (plain, gzip or zstd), a folder, or an OCI layout as either. With - a tarball is read from standard input.`,
		Example: "  docker save alpine -o alpine.tar && agentmesh image import alpine.tar --name alpine",
		Args:    cobra.ExactArgs(1),
		RunE: a.withClient(func(ctx context.Context, mesh *client.Client, args []string) error {
			return a.readImage(args[0], architecture, func(tarball io.Reader) error {
				image, err := mesh.ImportImage(ctx, name, tarball)
				if err != nil {
					return err
				}
				return a.print(image, image.Digest+"\n")
			})
		}),
	}
	add.Flags().StringVar(&name, "name", "", "a label to list it by")
	add.Flags().StringVar(&architecture, "arch", runtime.GOARCH, "the workers' architecture, for a layout that has several")
	list := a.listing("List the images", func(ctx context.Context, mesh *client.Client) error {
		images, err := mesh.Images(ctx)
		if err != nil {
			return err
		}
		rows := [][]string{{"DIGEST", "SIZE", "IMPORTED", "NAME"}}
		for _, image := range images {
			rows = append(rows, []string{image.Digest, size(image.Bytes), timestamp(image.ImportedAt), cell(image.Name)})
		}
		return a.print(contract.ListImagesReply{Images: images}, table(rows...))
	})
	return group("image", "Import root file systems for local environments", add, list, a.removal("DIGEST", "Delete an image", (*client.Client).DeleteImage))
}

// readImage passes a source on as a root file system's tarball.
func (a *app) readImage(source, architecture string, use func(io.Reader) error) error {
	const label = "importing the image"
	if source == "-" {
		return use(io.TeeReader(a.stdin, a.track(label, -1)))
	}
	file, info, err := open(source)
	if err != nil {
		return err
	}
	defer file.Close()
	var tarball io.ReadCloser
	switch _, err := os.Stat(filepath.Join(source, oci.Marker)); {
	case err == nil:
		meter := a.track(label, -1)
		tarball = archive.Pipe(func(w io.Writer) error { return oci.Flatten(io.MultiWriter(w, meter), os.DirFS(source), architecture) })
	case info.IsDir():
		tarball = a.trackFolder(label, source)
	case info.Mode().IsRegular() && oci.IsArchive(io.NewSectionReader(file, 0, info.Size())):
		return a.readLayoutArchive(file, architecture, use)
	default:
		return use(a.trackFile(label, file, info))
	}
	defer tarball.Close()
	return use(tarball)
}

func (a *app) readLayoutArchive(file io.Reader, architecture string, use func(io.Reader) error) error {
	a.progress.show("unpacking the layout")
	plain, err := archive.Decompress(file)
	if err != nil {
		return err
	}
	defer plain.Close()
	dir, err := os.MkdirTemp("", "agentmesh-layout-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	if err := unpackInto(dir, plain); err != nil {
		return err
	}
	return a.readImage(dir, architecture, use)
}
