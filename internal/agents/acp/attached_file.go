package acp

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"fmt"
	"net/http"
	"path"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/agents"
)

// attachedFile is a file of a turn's input. Its media type and its name are only its sender's claims, so what it is
// follows from its content.
type attachedFile struct {
	part contract.Part
	// field is the part's path in turn.start.
	field string
	// carried is the content, unless the part names an attachment.
	carried []byte

	size int64
	// extension is the usual one for the content, if that is of a type which agents pass on to their models.
	extension string
	// toShow says that the prompt has room for it as an image. text is its content, if the prompt has room for that.
	toShow bool
	text   string
}

const pdfExtension = ".pdf"

// modelExtensions are those by which an agent's tools decide to send the model a file as it is, each with its usual form.
var modelExtensions = map[string]string{
	".png": ".png", ".jpg": ".jpg", ".jpeg": ".jpg", ".gif": ".gif", ".webp": ".webp", pdfExtension: pdfExtension,
}

// extensionOf returns the one of [modelExtensions] that suits a file's beginning, or "".
func extensionOf(head []byte) string {
	return modelExtensions["."+path.Base(http.DetectContentType(head))]
}

func isText(content []byte) bool {
	return utf8.Valid(content) && bytes.IndexByte(content, 0) < 0 && extensionOf(content) == ""
}

func (f *attachedFile) isImage() bool { return f.extension != "" && f.extension != pdfExtension }

// path returns where the file is saved, relative to the working directory. Files of one name differ in their folder.
func (f *attachedFile) path() string {
	digest := strings.TrimPrefix(f.part.URL, contract.AttachmentScheme)
	if !f.part.IsAttachment() {
		digest = fmt.Sprintf("%x", sha256.Sum256(f.carried))
	}
	name := harmlessName(f.part.Filename)
	if modelExtensions[strings.ToLower(path.Ext(name))] != f.extension {
		name += cmp.Or(f.extension, ".bin")
	}
	return path.Join(agents.AttachmentsFolder, digest[:12], name)
}

// harmlessName returns a name that is one plain word to a shell and to an agent, and that is neither hidden nor an option.
func harmlessName(given string) string {
	const maxStemBytes, maxExtensionBytes = 100, 20
	name := strings.Map(func(r rune) rune {
		if unicode.In(r, unicode.Letter, unicode.Mark, unicode.Digit) || r == '.' || r == '-' {
			return r
		}
		return '_'
	}, given[strings.LastIndexAny(given, `/\`)+1:])
	name = cmp.Or(strings.TrimLeft(name, ".-"), "attachment")
	extension := path.Ext(name)
	return contract.Prefix(strings.TrimSuffix(name, extension), maxStemBytes) + contract.Prefix(extension, maxExtensionBytes)
}
