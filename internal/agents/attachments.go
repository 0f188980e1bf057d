package agents

import (
	"context"
	"io"
)

// Attachments holds the files that were uploaded for one environment's turns.
type Attachments interface {
	// Open returns the content and the size of the attachment that a part's URL names. One that does not exist is refused.
	Open(ctx context.Context, url string) (content io.Reader, size int64, err error)
}
