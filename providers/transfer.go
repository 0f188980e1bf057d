package providers

import (
	"context"
	"io"

	"github.com/agentmesh/agentmesh/contract"
)

// Transferrer is a provider that claims workspace.upload and workspace.download.
// It holds only a small part of a file in memory, and confines paths as a [FileSystem] does.
type Transferrer interface {
	// UploadFile creates missing directories. It keeps modes, times and holes, and no entry of an archive
	// leads outside its folder. If it fails, each file is whole: as it was before, or as it was sent.
	UploadFile(ctx context.Context, sandboxID string, upload contract.Upload, content io.Reader) error
	// DownloadFile returns a file, or a tar archive of what is in a folder.
	DownloadFile(ctx context.Context, sandboxID, path string) (contract.FileInfo, io.ReadCloser, error)
}

// ImageLoader is a provider whose workspace.image is a tenant's imported image.
type ImageLoader interface {
	// LoadImage is called before each create that names the image. It reads the tarball only if it has to.
	LoadImage(ctx context.Context, digest string, tarball io.Reader) error
}

// Meter is a provider that can measure a sandbox.
type Meter interface {
	// Measure leaves out what it could not measure.
	Measure(ctx context.Context, sandboxID string) (Measurement, error)
}

// Measurement is what a sandbox uses now, and the most that it has used.
type Measurement struct {
	Current contract.Amounts `json:"current"`
	Peak    contract.Amounts `json:"peak"`
	// Limits are those that the sandbox is held to now. They are known only if Enforcement is set.
	Limits      contract.Amounts     `json:"limits,omitzero"`
	Enforcement contract.Enforcement `json:"enforcement,omitzero"`
}
