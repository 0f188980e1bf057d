package bridge

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/app/telemetry"
	"github.com/agentmesh/agentmesh/internal/model/token"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
	"github.com/agentmesh/agentmesh/streaming"
)

const heartbeatComment = ": heartbeat\n\n"

// streamGrant also takes the token from the URL, since an EventSource cannot set a header.
func (b *bridge) streamGrant(r *http.Request) (token.Grant, error) {
	return b.authenticate(r.Context(), cmp.Or(bearer(r), r.URL.Query().Get("token")))
}

// cursorOf returns the id after which to resume. The header wins over the query, because an EventSource that reconnects
// sends it along with its original URL.
func cursorOf(r *http.Request) string {
	return cmp.Or(r.Header.Get("Last-Event-ID"), r.URL.Query().Get("lastEventId"))
}

// serveEvents streams a turn's log as server-sent events.
func (b *bridge) serveEvents(w http.ResponseWriter, r *http.Request) error {
	grant, err := b.streamGrant(r)
	if err != nil {
		return err
	}
	reader, err := b.readTurn(r.Context(), grant, r.PathValue("runId"), cursorOf(r))
	if err != nil {
		return err
	}
	defer reader.Close()
	if reader.Done() {
		writeStatus(w, http.StatusNoContent) // The one answer after which an EventSource stops reconnecting.
		return nil
	}
	stream := openStream(w)
	err = b.streamLog(r.Context(), grant, reader, stream, []byte("retry: 1000\n\n"), func(to []byte, page contract.EventPage) []byte {
		return appendEvents(to, reader.IDs(page), page)
	})
	// A temporary failure just ends the stream, which makes the client resume.
	if err != nil {
		if refusal := public(r.Context(), err); !refusal.Retryable {
			stream.fail(jsonx.MustMarshal(contract.ErrorBody{Error: refusal}))
		}
	}
	return nil
}

// eventStream is a response of server-sent events.
type eventStream struct{ w http.ResponseWriter }

func openStream(w http.ResponseWriter) eventStream {
	w.Header().Set("Content-Type", "text/event-stream")
	w.Header().Set("Cache-Control", "no-cache, no-store, no-transform")
	w.Header().Set("X-Accel-Buffering", "no")
	return eventStream{w}
}

// send reports whether the client is still there.
func (s eventStream) send(text []byte) bool {
	controller := http.NewResponseController(s.w)
	_ = controller.SetWriteDeadline(time.Now().Add(ioTimeout))
	_, err := s.w.Write(text)
	return err == nil && controller.Flush() == nil
}

func (s eventStream) fail(data []byte) {
	s.send([]byte("event: error\ndata: " + string(data) + "\n\n"))
}

// pageEncoder appends a page of events to a buffer, as server-sent events.
type pageEncoder func(to []byte, page contract.EventPage) []byte

// streamLog sends an opening and then a log, until the log is done, the client leaves or the grant ends.
func (b *bridge) streamLog(
	ctx context.Context, grant token.Grant, reader *streaming.Reader, stream eventStream, opening []byte, encode pageEncoder,
) error {
	defer telemetry.Hold(telemetry.Viewers, "sse")()
	ctx, cancel := whileValid(ctx, grant)
	defer cancel()
	open := stream.send(opening)
	lastSent := time.Now()
	for open {
		page, err := reader.Next(ctx, pageSize, b.config.Heartbeat-time.Since(lastSent))
		if err := b.checkGrant(grant); err != nil {
			return err
		}
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if err != nil {
			return err
		}
		buffer := buffers.Get().(*[]byte)
		text := encode((*buffer)[:0], page)
		if len(text) == 0 && time.Since(lastSent) >= b.config.Heartbeat {
			text = append(text, heartbeatComment...)
		}
		if len(text) > 0 {
			open = stream.send(text)
			lastSent = time.Now()
		}
		*buffer = text
		buffers.Put(buffer)
		open = open && !page.Done
	}
	return nil
}

// appendEvents appends a page as server-sent events. Each event fits on one data line, because stored JSON has no line
// breaks.
func appendEvents(to []byte, ids []string, page contract.EventPage) []byte {
	size := 0
	for i, event := range page.Events {
		size += len("id: \ndata: \n\n") + len(ids[i]) + len(event)
	}
	to = slices.Grow(to, size)
	for i, event := range page.Events {
		to = append(append(to, "id: "...), ids[i]...)
		to = append(append(to, "\ndata: "...), event...)
		to = append(to, "\n\n"...)
	}
	return to
}
