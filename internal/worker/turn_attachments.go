package worker

import (
	"context"
	"io"

	"github.com/agentmesh/agentmesh/internal/store"
)

// turnAttachments is an [agents.Attachments] that reaches only those of one turn's environment.
type turnAttachments struct {
	files         store.Attachments
	environmentID string
}

func (a turnAttachments) Open(ctx context.Context, url string) (io.Reader, int64, error) {
	return a.files.Open(ctx, a.environmentID, url)
}
