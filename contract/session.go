package contract

import "time"

// Session is a conversation: the turns of one environment that have the same session id.
type Session struct {
	ID string `json:"id"`
	// Title is the last that the agent has given it.
	Title string `json:"title,omitzero"`
	// Turns counts its turns, whether they are open or have ended.
	Turns int `json:"turns"`
	// LastUsedAt is when its latest turn last changed its status.
	LastUsedAt time.Time `json:"lastUsedAt"`
}

// ListSessionsRequest is the data of session.list.
type ListSessionsRequest struct {
	EnvironmentID string `json:"environmentId" is:"required,id"`
	Limit         int    `json:"limit,omitzero" is:"min=1"`
	Cursor        string `json:"cursor,omitzero"`
}

// ListSessionsReply is a page of sessions, in the order of their first turns. Only a missing NextCursor ends the list.
type ListSessionsReply struct {
	Sessions   []Session `json:"sessions"`
	NextCursor string    `json:"nextCursor,omitzero"`
}
