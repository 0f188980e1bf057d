package bridge

import (
	"bytes"
	"cmp"
	"net/http"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/jsonx"
)

// serveEvents streams a turn's log as server-sent events.
func (b *bridge) serveEvents(w http.ResponseWriter, r *http.Request) error {
	ctx, query := r.Context(), r.URL.Query()
	tenant, err := b.tokens.tenant(cmp.Or(bearer(r), query.Get("token")))
	if err != nil {
		return err
	}
	// The header wins: an EventSource that reconnects sends it along with its original URL.
	reader, err := b.store.ReadTurn(ctx, tenant, r.PathValue("runId"), cmp.Or(r.Header.Get("Last-Event-ID"), query.Get("lastEventId")))
	if err != nil {
		return err
	}
	defer reader.Close()
	if reader.Done() {
		w.WriteHeader(http.StatusNoContent) // The one answer after which an EventSource stops reconnecting.
		return nil
	}

	w.Header().Set("Content-Type", "text/event-stream")
	w.Header().Set("Cache-Control", "no-cache, no-store, no-transform")
	w.Header().Set("X-Accel-Buffering", "no")
	controller := http.NewResponseController(w)
	send := func(text []byte) bool {
		_ = controller.SetWriteDeadline(time.Now().Add(ioTimeout))
		_, err := w.Write(text)
		return err == nil && controller.Flush() == nil
	}
	for open := send([]byte("retry: 1000\n\n")); open; {
		page, err := reader.Next(ctx, pageSize, b.config.Heartbeat)
		if err != nil {
			// A temporary failure just ends the stream, which makes the client resume.
			if refusal := public(ctx, err); !refusal.Retryable {
				send([]byte("event: error\ndata: " + string(jsonx.MustMarshal(contract.ErrorBody{Error: refusal})) + "\n\n"))
			}
			break
		}
		open = send(encodeEvents(reader.IDs(page), page)) && !page.Done
	}
	return nil
}

// encodeEvents relies on compact JSON having no line breaks.
func encodeEvents(ids []string, page contract.EventPage) []byte {
	if len(page.Events) == 0 {
		return []byte(": heartbeat\n\n")
	}
	var text bytes.Buffer
	for i, event := range page.Events {
		text.WriteString("id: " + ids[i] + "\ndata: ")
		text.Write(event)
		text.WriteString("\n\n")
	}
	return text.Bytes()
}
