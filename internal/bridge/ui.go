package bridge

import (
	"bytes"
	"net/http"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/bridge/uistream"
	"github.com/agentmesh/agentmesh/internal/model/token"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

// startCursor is the cursor after a UI message stream's first chunk, which stands for no event.
const startCursor = "start"

func (b *bridge) serveUIStream(w http.ResponseWriter, r *http.Request) error {
	grant, err := b.streamGrant(r)
	if err != nil {
		return err
	}
	about := uistream.Metadata{RunID: r.PathValue("runId")}
	if err := b.authorizeRun(r.Context(), grant, about.RunID); err != nil {
		return err
	}
	if about.Undone, err = isUndone(r.Context(), b.db, grant.Tenant, about.RunID); err != nil {
		return err
	}
	return b.streamUI(w, r, grant, about)
}

// streamUI sends a turn as a UI message stream. The last chunk of each event carries that event's id.
// After a cursor the log is still read from its start, since the chunks depend on what came before.
func (b *bridge) streamUI(w http.ResponseWriter, r *http.Request, grant token.Grant, about uistream.Metadata) error {
	ctx, cursor, runID := r.Context(), cursorOf(r), about.RunID
	skipping := cursor != "" && cursor != startCursor
	if skipping {
		resumed, err := b.readTurn(ctx, grant, runID, cursor)
		if err != nil {
			return err
		}
		done := resumed.Done()
		resumed.Close()
		if done {
			writeStatus(w, http.StatusNoContent)
			return nil
		}
	}
	reader, err := b.readTurn(ctx, grant, runID, "")
	if err != nil {
		return err
	}
	defer reader.Close()

	translator, start := uistream.New(about)
	opening := bytes.NewBufferString(heartbeatComment)
	if cursor == "" {
		writeChunks(opening, startCursor, []uistream.Chunk{start})
	}
	w.Header().Set("X-Vercel-Ai-Ui-Message-Stream", "v1")
	stream := openStream(w)
	err = b.streamLog(ctx, grant, reader, stream, opening.Bytes(), func(to []byte, page contract.EventPage) []byte {
		text := bytes.NewBuffer(to)
		for _, stored := range page.Events {
			var event contract.Event
			_ = jsonx.Unmarshal(stored, &event)   // The log holds nothing else.
			chunks := translator.Translate(event) // Skipped events are translated too, since later chunks depend on them.
			if !skipping {
				writeChunks(text, event.ID, chunks)
			}
			skipping = skipping && event.ID != cursor
		}
		if page.Done {
			text.WriteString("data: [DONE]\n\n")
		}
		return text.Bytes()
	})
	// Even a temporary failure is sent, since the AI SDK takes the end of a stream for the end of its message.
	if err != nil {
		refusal := public(ctx, err)
		stream.fail(jsonx.MustMarshal(struct {
			Type      string          `json:"type"`
			ErrorText string          `json:"errorText"`
			Error     *contract.Error `json:"error"`
		}{"error", refusal.Message, refusal}))
	}
	return nil
}

func writeChunks(text *bytes.Buffer, id string, chunks []uistream.Chunk) {
	for i, chunk := range chunks {
		if i == len(chunks)-1 {
			text.WriteString("id: " + id + "\n")
		}
		text.WriteString("data: ")
		text.Write(jsonx.MustMarshal(chunk))
		text.WriteString("\n\n")
	}
}
