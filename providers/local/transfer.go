package local

import (
	"context"
	"io"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/sandbox/supervisor"
	"github.com/agentmesh/agentmesh/providers"
)

// UploadFile implements [providers.Transferrer].
func (p *Provider) UploadFile(ctx context.Context, id string, upload contract.Upload, content io.Reader) error {
	return p.sandbox(id).UploadFile(ctx, upload, content)
}

// DownloadFile implements [providers.Transferrer].
func (p *Provider) DownloadFile(ctx context.Context, id, path string) (contract.FileInfo, io.ReadCloser, error) {
	return p.sandbox(id).DownloadFile(ctx, path)
}

// Archive implements [providers.Archiver], with the workspace and the home. They are
// packed and unpacked inside the sandbox, which can reach nothing that its commands cannot.
func (p *Provider) Archive(ctx context.Context, id string) (io.ReadCloser, error) {
	return p.sandbox(id).Archive(ctx)
}

// Restore implements [providers.Archiver].
func (p *Provider) Restore(ctx context.Context, id string, archive io.Reader) error {
	return p.sandbox(id).Restore(ctx, archive)
}

// Measure implements [providers.Meter].
func (p *Provider) Measure(ctx context.Context, id string) (providers.Measurement, error) {
	return supervisor.Measure.Call(ctx, p.sandbox(id), contract.Empty{})
}
