package bridge

import (
	"context"
	"io"
	"net/http"

	"github.com/agentmesh/agentmesh/contract"
)

// watchedBody is a request's body that knows whether more of it may come.
type watchedBody struct {
	io.ReadCloser
	unread bool
}

// watchBody returns a copy of a request with such a body. The server must still find its own in the original.
func watchBody(r *http.Request) (*http.Request, *watchedBody) {
	watched, body := r.WithContext(r.Context()), &watchedBody{r.Body, r.ContentLength != 0}
	watched.Body = body
	return watched, body
}

func (b *watchedBody) Read(into []byte) (int, error) {
	n, err := b.ReadCloser.Read(into)
	if err != nil {
		b.unread = false
	}
	return n, err
}

// refuseUnread sends a refusal at once, and then discards the rest of the request's body. Closing a connection that has unread
// bytes resets it, and a client that reads only after it has sent everything would lose the reply.
//
// This costs at most what an accepted upload may. A caller without a valid token gets only the server's ReadTimeout.
func (b *bridge) refuseUnread(w http.ResponseWriter, r *http.Request, refusal *contract.Error) {
	controller := http.NewResponseController(w)
	_ = controller.EnableFullDuplex()
	w.Header().Set("Connection", "close") // What is left of the body must not pass for another request.
	writeError(w, refusal)
	if controller.Flush() != nil {
		return
	}
	ctx, cancel := context.WithTimeout(r.Context(), contract.MaxTransferTime)
	defer cancel()
	var rest io.Reader = r.Body
	if _, err := b.authenticate(ctx, bearer(r)); err == nil {
		rest = steadyBody{w, r}
	}
	_, _ = io.CopyN(io.Discard, timedBody{ctx, rest}, contract.MaxTransferBytes)
}
