package client

import (
	"context"
	"iter"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
)

// sessions holds Client's methods for sessions.
type sessions struct{ caller *caller }

// Sessions yields an environment's sessions, oldest first. filter.Limit sets the page size.
func (c *sessions) Sessions(ctx context.Context, filter contract.ListSessionsRequest) iter.Seq2[contract.Session, error] {
	return paged(filter.Cursor, func(cursor string) ([]contract.Session, string, error) {
		request := filter
		request.Cursor = cursor
		reply, err := call[contract.ListSessionsReply](ctx, c.caller, events.SessionList, request)
		return reply.Sessions, reply.NextCursor, err
	})
}
