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
	"github.com/agentmesh/agentmesh/internal/sandbox/archive"
	"github.com/agentmesh/agentmesh/internal/sandbox/oci"
)

// imageCommands is the group image.
type imageCommands struct{ *connector }

func (c imageCommands) group() *cobra.Command {
	var name, architecture string
	add := &cobra.Command{
		Use:   "import SOURCE",
		Short: "Store a root file system, and print its digest",
		Long: `Store a root file system, and print its digest.

SOURCE is a tarball (plain, gzip or zstd), a folder, or an OCI layout as either. With - a tarball is read from standard input.`,
		Example: "  docker save alpine -o alpine.tar && agentmesh image import alpine.tar --name alpine",
		Args:    cobra.ExactArgs(1),
		RunE: c.withClient(func(ctx context.Context, mesh *client.Client, args []string) error {
			c.ui.mayTakeEffect("image ls")
			image, err := imageImport{c.ui, mesh, name, architecture}.from(ctx, args[0])
			if err != nil {
				return err
			}
			return c.ui.print(image, image.Digest+"\n")
		}),
	}
	add.Flags().StringVar(&name, "name", "", "a label to list it by")
	add.Flags().StringVar(&architecture, "arch", runtime.GOARCH, "the workers' architecture, for a layout that has several")
	list := c.listing("List the images", func(ctx context.Context, mesh *client.Client) error {
		images, err := mesh.Images(ctx)
		if err != nil {
			return err
		}
		rows := [][]string{{"DIGEST", "SIZE", "IMPORTED", "NAME"}}
		for _, image := range images {
			rows = append(rows, []string{image.Digest, size(image.Bytes), timestamp(image.ImportedAt), cell(image.Name)})
		}
		return c.ui.print(contract.ListImagesReply{Images: images}, table(rows...))
	})
	remove := c.removal("DIGEST", "Delete an image", (*client.Client).DeleteImage)
	return group("image", "Import root file systems for local environments", add, list, remove)
}

// imageImport sends any kind of source as a root file system's tarball.
type imageImport struct {
	ui                 *stdio
	mesh               *client.Client
	name, architecture string
}

func (i imageImport) from(ctx context.Context, source string) (contract.Image, error) {
	const label = "importing the image"
	if source == "-" {
		return i.mesh.ImportImage(ctx, i.name, i.ui.trackStream(label, i.ui.stdin))
	}
	file, info, err := i.ui.open(source)
	if err != nil {
		return contract.Image{}, err
	}
	defer file.Close()
	_, markerErr := os.Stat(filepath.Join(source, oci.Marker))
	switch {
	case markerErr == nil:
		flatten := func(w io.Writer) error { return oci.Flatten(w, os.DirFS(source), i.architecture) }
		return i.mesh.ImportImageFrom(ctx, i.name, i.ui.trackPacking(label, -1, i.abandonOnInterrupt(flatten)))
	case info.IsDir():
		pack := func(w io.Writer) error { return packFolder(w, source) }
		return i.mesh.ImportImageFrom(ctx, i.name, i.ui.trackPacking(label, archiveSize(ctx, source), pack))
	case info.Mode().IsRegular() && oci.IsArchive(i.ui.interruptible(io.NewSectionReader(file, 0, info.Size()))):
		return i.fromLayoutArchive(ctx, file)
	}
	return i.mesh.ImportImage(ctx, i.name, i.ui.trackFile(label, file, info))
}

// abandonOnInterrupt makes write return at Ctrl-C. Flattening a layout can read for a long time before it writes its
// first byte, and would not notice an interrupt until then.
func (i imageImport) abandonOnInterrupt(write func(io.Writer) error) func(io.Writer) error {
	return func(w io.Writer) error {
		_, err := interruptibly(i.ui.interrupted, 0, func() (struct{}, error) { return struct{}{}, write(w) })
		return err
	}
}

func (i imageImport) fromLayoutArchive(ctx context.Context, file io.Reader) (contract.Image, error) {
	i.ui.progress.show("unpacking the layout")
	plain, err := archive.Decompress(i.ui.interruptible(file))
	if err != nil {
		return contract.Image{}, err
	}
	defer plain.Close()
	dir, err := os.MkdirTemp("", "agentmesh-layout-")
	if err != nil {
		return contract.Image{}, err
	}
	defer os.RemoveAll(dir)
	if err := unpackInto(dir, plain, false); err != nil {
		return contract.Image{}, err
	}
	return i.from(ctx, dir)
}
