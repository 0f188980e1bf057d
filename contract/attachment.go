package contract

import (
	"encoding/base64"
	"net/url"
	"regexp"
	"strings"
	"time"

	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

// The limits on attachments.
const (
	// MaxAttachmentBytes bounds one attachment.
	MaxAttachmentBytes = 20 << 20
	// MaxTurnAttachments and MaxTurnAttachmentBytes bound those that one turn names.
	MaxTurnAttachments     = 100
	MaxTurnAttachmentBytes = 100 << 20
	// MaxStoredAttachments and MaxStoredAttachmentBytes bound those that one environment keeps.
	MaxStoredAttachments     = 2000
	MaxStoredAttachmentBytes = 1 << 30
)

// AttachmentScheme begins the URL of an attachment. The SHA-256 of its content follows, in lowercase hex.
const AttachmentScheme = "attachment:"

var attachmentPattern = regexp.MustCompile(`^` + AttachmentScheme + `[0-9a-f]{64}$`)

// CheckAttachmentURL refuses a URL that no upload can have returned.
func CheckAttachmentURL(field, url string) error {
	if attachmentPattern.MatchString(url) {
		return nil
	}
	return Errorf(InvalidArgument, "%s must be the url that an attachment's upload returned", field).WithField(field)
}

// AttachmentTooLarge returns the refusal of an attachment that is past [MaxAttachmentBytes].
func AttachmentTooLarge() *Error {
	return Errorf(TooLarge, "the attachment is larger than the limit of %d MiB; upload it to the workspace, and give its path",
		MaxAttachmentBytes>>20).WithField("attachment")
}

// Attachment is a file that an environment keeps for its turns.
type Attachment struct {
	// URL is what a part gives to name it.
	URL string `json:"url"`
	// Filename is the name that its first upload gave.
	Filename   string    `json:"filename,omitzero"`
	Bytes      int64     `json:"bytes"`
	UploadedAt time.Time `json:"uploadedAt"`
}

// ListAttachmentsReply has an environment's attachments, oldest first.
type ListAttachmentsReply struct {
	Attachments []Attachment `json:"attachments"`
}

// IsAttachment reports whether the part names an uploaded file.
func (p Part) IsAttachment() bool { return strings.HasPrefix(p.URL, AttachmentScheme) }

// Data returns the content that a part carries itself, in a data: URL or as text, and the media type that it states.
// It reports false if the part has no such content, or its URL is malformed.
func (p Part) Data() (content []byte, mediaType string, ok bool) {
	if p.Content != "" {
		return []byte(p.Content), p.MediaType, true
	}
	rest, isData := strings.CutPrefix(p.URL, "data:")
	header, encoded, hasComma := strings.Cut(rest, ",")
	if !isData || !hasComma {
		return nil, "", false
	}
	mediaType, isBase64 := strings.CutSuffix(header, ";base64")
	if p.MediaType != "" {
		mediaType = p.MediaType
	}
	if isBase64 {
		content, err := base64.StdEncoding.DecodeString(encoded)
		return content, mediaType, err == nil
	}
	text, err := url.PathUnescape(encoded)
	return []byte(text), mediaType, err == nil
}

// PartsFit reports whether a turn's parts are small enough to travel in turn.start.
func (t TurnInput) PartsFit() bool {
	for _, part := range t.Parts {
		if max(len(part.URL), len(part.Content)) > MaxBulkBytes {
			return false
		}
	}
	echoed, err := jsonx.Marshal(Turn{Prompt: t.Prompt, Parts: t.Parts, Context: t.Context})
	return err != nil || len(echoed) <= maxEchoedBytes // A malformed turn is refused for that, and not for its size.
}
