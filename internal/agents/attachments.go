package agents

import (
	"context"
	"io"
)

// AttachmentsFolder holds the copies of a turn's attachments, relative to the agent's working directory.
// Every agent may read there without asking for permission, which is true of no folder outside it.
const AttachmentsFolder = ".agentmesh/attachments"

// Attachments holds the files that were uploaded for one environment's turns.
type Attachments interface {
	// Open returns the content and the size of the attachment that a part's URL names. One that does not exist is refused.
	Open(ctx context.Context, url string) (content io.Reader, size int64, err error)
}
