package local

import (
	"context"
	"io"

	"github.com/agentmesh/agentmesh/contract"
)

// files is the part of a [Provider] that reads, writes and transfers a sandbox's files.
type files struct{ sandboxes layout }

// ReadFile implements [providers.FileSystem].
func (f files) ReadFile(ctx context.Context, id, path string) ([]byte, error) {
	return f.sandboxes.client(id).ReadFile(ctx, path)
}

// WriteFile implements [providers.FileSystem].
func (f files) WriteFile(ctx context.Context, id, path string, content []byte) error {
	return f.sandboxes.client(id).WriteFile(ctx, path, content)
}

// UploadFile implements [providers.Transferrer].
func (f files) UploadFile(ctx context.Context, id string, upload contract.Upload, content io.Reader) error {
	return f.sandboxes.client(id).UploadFile(ctx, upload, content)
}

// DownloadFile implements [providers.Transferrer].
func (f files) DownloadFile(ctx context.Context, id, path string) (contract.FileInfo, io.ReadCloser, error) {
	return f.sandboxes.client(id).DownloadFile(ctx, path)
}

// Restore implements [providers.Restorer]. The archive is unpacked inside the sandbox,
// so it can reach nothing that the sandbox's commands cannot.
func (f files) Restore(ctx context.Context, id string, archive io.Reader) error {
	return f.sandboxes.client(id).Restore(ctx, archive)
}
