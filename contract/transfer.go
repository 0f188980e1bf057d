package contract

import (
	"regexp"
	"time"
)

// The limits on a streamed file, a folder's archive, an image and a compressed checkpoint.
const (
	MaxTransferBytes = 4 << 30
	MaxTransferTime  = time.Hour
)

// MaxImageBytes bounds an image once it is unpacked.
const MaxImageBytes int64 = 4 * MaxTransferBytes

// ArchiveType is the media type in which a folder travels.
const ArchiveType = "application/x-tar"

// ModeHeader has a downloaded file's permissions, in octal.
const ModeHeader = "Agentmesh-Mode"

// Upload says what to make of a stream of bytes.
type Upload struct {
	// Path is relative to the workspace, or absolute in an exact environment.
	Path string `json:"path" is:"required,min=1,max=4096"`
	// Unpack takes the bytes as a tar archive, and the path as the folder to unpack it in.
	Unpack bool `json:"unpack,omitzero"`
	// Mode is a file's permissions. By default a file keeps its own, and a new one gets 0644.
	Mode *int `json:"mode,omitzero" is:"min=0,max=4095"`
}

// Check refuses a path that no file can have.
func (u Upload) Check() error {
	if u.Unpack && u.Mode != nil {
		return violate("mode", "is for a file; an archive has its own")
	}
	return checkPath(u.Path)
}

// FileInfo describes a download.
type FileInfo struct {
	// Folder says that the bytes are a tar archive of a folder's contents.
	Folder bool `json:"folder,omitzero"`
	Mode   int  `json:"mode"`
	// Bytes is -1 while it is not known.
	Bytes int64 `json:"bytes"`
}

// Image is a root file system that a tenant has imported. It answers PUT /v1/images.
type Image struct {
	// Digest is the SHA-256 of its tarball, and its name in a create.
	Digest string `json:"digest"`
	// Name is a label for people.
	Name       string    `json:"name,omitzero"`
	Bytes      int64     `json:"bytes"`
	ImportedAt time.Time `json:"importedAt"`
}

var imagePattern = regexp.MustCompile(`^(?:[^\s@]+@)?(sha256:[0-9a-f]{64})$`)

// ImageDigest returns the digest in "sha256:<hex>" or "<name>@sha256:<hex>", or "" for a reference that could change.
func ImageDigest(reference string) string {
	if match := imagePattern.FindStringSubmatch(reference); match != nil {
		return match[1]
	}
	return ""
}

// ListImagesReply answers image.list.
type ListImagesReply struct {
	Images []Image `json:"images"`
}

// DeleteImageRequest is the data of image.delete, for which an image that is not stored is no error.
type DeleteImageRequest struct {
	Digest string `json:"digest" is:"required,digest"`
}
