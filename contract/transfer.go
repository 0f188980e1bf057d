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

// The headers that describe a downloaded file or folder.
const (
	// ModeHeader has its permissions, in octal.
	ModeHeader = "Agentmesh-Mode"
	// ModTimeHeader has the time of its last change, in RFC 3339 with fractions of a second.
	ModTimeHeader = "Agentmesh-Mod-Time"
)

// Upload says what to make of a stream of bytes.
type Upload struct {
	// Path is relative to the workspace, or absolute in an exact environment.
	Path string `json:"path" is:"required,min=1,max=4096"`
	// Unpack takes the bytes as a tar archive, and the path as the folder to unpack it in.
	Unpack bool `json:"unpack,omitzero"`
	// Mode is a file's permissions. By default a file keeps its own, and a new one gets 0644.
	Mode *int `json:"mode,omitzero" is:"min=0,max=4095"`
	// ModTime is the time of a file's last change. By default it is the time of the upload.
	ModTime time.Time `json:"modTime,omitzero"`
}

// Check refuses a path that no file can have.
func (u Upload) Check() error {
	if u.Unpack && u.Mode != nil {
		return violate("mode", "is for a file; an archive has its own")
	}
	if u.Unpack && !u.ModTime.IsZero() {
		return violate("modTime", "is for a file; an archive has its own")
	}
	if !u.ModTime.IsZero() && FileTime(u.ModTime).IsZero() {
		return violate("modTime", "must be in the years 1678 to 2261")
	}
	return checkPath(u.Path)
}

// FileTime returns a file's time as a transfer carries it: in UTC, or zero if it is too far from today to be set on a file.
func FileTime(t time.Time) time.Time {
	t = t.UTC()
	if t.Year() < 1678 || t.Year() > 2261 {
		return time.Time{}
	}
	return t
}

// FileInfo describes a download.
type FileInfo struct {
	// Folder says that the bytes are a tar archive of a folder's contents.
	Folder bool `json:"folder,omitzero"`
	// Mode and ModTime are the file's, or the folder's own. ModTime, and a folder's Mode, are zero if they are not known.
	Mode    int       `json:"mode"`
	ModTime time.Time `json:"modTime,omitzero"`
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
