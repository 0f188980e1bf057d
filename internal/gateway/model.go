package gateway

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"net/http"
	"net/http/httptrace"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
	"github.com/agentmesh/agentmesh/internal/util/wait"
	"github.com/agentmesh/agentmesh/providers"
)

// linger is how long a reply is still read once nobody wants it. Its usage comes last, and may be just behind.
const linger = 200 * time.Millisecond

// keyHeaders are where clients of models put a key.
var keyHeaders = []string{"Authorization", "Api-Key", "X-Api-Key", "X-Goog-Api-Key"}

// Tokens returns all that a request gives in the place of a credential.
func Tokens(header http.Header) []string {
	tokens := []string{header.Get(TokenHeader)}
	for _, name := range keyHeaders {
		tokens = append(tokens, strings.TrimPrefix(header.Get(name), "Bearer "))
	}
	return tokens
}

func (g *Gateway) serveModel(w http.ResponseWriter, r *http.Request, route *Route, path string, meter Meter) {
	x := exchange{route: route, target: below(*route.target, path, r.URL.RawQuery), header: func(header http.Header) {
		header.Del("Cookie")
		header.Del(TokenHeader)
		if route.OwnKey {
			return
		}
		for _, name := range keyHeaders {
			header.Del(name)
		}
	}}
	if !isCall(r.Method, x.target.Path) {
		g.forward(w, r, x)
		return
	}

	held := &loan{memory: g.memory}
	defer held.repay()
	body, err := readRequest(r, held)
	if err != nil {
		refuseCall(w, err)
		return
	}
	request := parseRequest(x.target.Path, body)
	c := &call{meter: meter, request: request, reply: reply{loan: held}}
	c.entry = providers.Call{ID: rand.Text()[:16], Model: request.model, Unfamiliar: request.unfamiliar, InputGuess: request.inputGuess()}
	defer c.end()
	if err := meter.Begin(r.Context(), c.entry); err != nil {
		c.end()
		refuseCall(w, err)
		return
	}

	ctx, cancel := wait.Outlive(r.Context(), linger)
	defer cancel()
	c.wanted, c.hangUp = r.Context(), cancel
	out := r.WithContext(httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{WroteHeaders: func() { c.sent.Store(true) }}))
	out.Body, out.ContentLength, out.TransferEncoding = io.NopCloser(bytes.NewReader(request.body)), int64(len(request.body)), nil
	x.replied, x.failed = c.replied, c.failed
	g.forward(w, out, x)
}

// refuseCall answers in the shape of an error that the clients of all the vendors understand.
func refuseCall(w http.ResponseWriter, reason error) {
	status, message := http.StatusServiceUnavailable, "the gateway cannot take the call just now, and has not sent it; try again"
	if refusal, refused := errors.AsType[Refusal](reason); refused {
		status, message = http.StatusPaymentRequired, refusal.Error()
	} else if errors.Is(reason, errTooLarge) {
		status, message = http.StatusRequestEntityTooLarge, reason.Error()
	}
	detail := map[string]any{"type": "agentmesh_error", "code": status, "message": "agentmesh: " + message}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_, _ = w.Write(jsonx.MustMarshal(map[string]any{"type": "error", "error": detail})) // Nobody is left to tell if this fails.
}

// call is one request to a model, and the body of its reply. Only the handler's goroutine uses it, except for sent.
type call struct {
	meter   Meter
	entry   providers.Call
	request request
	// wanted ends when the sandbox hangs up or the route is closed, and hangUp then ends the request to the model.
	wanted context.Context
	hangUp func()
	sent   atomic.Bool

	status     int
	retryAfter time.Duration
	// body is nil unless the model has accepted the call. unread is what remains of it, if its length is known.
	body   io.ReadCloser
	unread int64
	reply  reply
}

func (c *call) failed(err error) {
	if _, denied := errors.AsType[Denial](err); !denied && c.wanted.Err() == nil {
		c.status = http.StatusBadGateway
	}
	c.end()
}

func (c *call) replied(response *http.Response) error {
	c.sent.Store(true)
	c.status = response.StatusCode
	if c.status >= http.StatusMultipleChoices {
		c.retryAfter = retryAfter(response.Header, time.Now())
		c.end()
		return nil
	}
	c.body, c.unread = response.Body, response.ContentLength
	response.Body = c
	if c.request.addedUsage {
		response.Body, response.ContentLength = withoutUsageChunk(c), -1
		response.Header.Del("Content-Length")
	}
	return nil
}

// Read passes the reply on as it comes. It ends the call before it returns the reply's last bytes.
func (c *call) Read(p []byte) (int, error) {
	n, err := c.body.Read(p)
	if c.entry.End != nil {
		return n, err
	}
	c.unread -= int64(n)
	c.reply.write(p[:n])
	if errors.Is(err, io.EOF) || c.unread == 0 {
		c.reply.close()
	}
	if c.reply.over || err != nil {
		c.end()
	}
	return n, err
}

// Close looks a little further for the usage of a reply that the sandbox has stopped reading.
func (c *call) Close() error {
	if c.entry.End == nil {
		defer time.AfterFunc(linger, c.hangUp).Stop()
		_, _ = io.Copy(io.Discard, c) // Read ends the call, also after an error.
	}
	return c.body.Close()
}

// end tells the meter how the call went, unless it has been told.
func (c *call) end() {
	if c.entry.End != nil {
		return
	}
	end := &providers.CallEnd{Sent: c.sent.Load(), Status: c.status, RetryAfter: contract.ToMillis(c.retryAfter)}
	if end.Sent && c.status < http.StatusMultipleChoices {
		end.Usage, end.Cut = c.reply.counts.usage(), !c.reply.whole
		end.Unread = c.reply.whole && !c.reply.reported
	}
	if end.Cut || end.Unread {
		end.Estimate = estimate(end.Usage, c.entry.InputGuess, c.reply.outputGuess())
	}
	c.entry.End = end
	c.meter.End(c.entry)
}

// estimate guesses the tokens that a reply has not reported, so that a budget also stops calls whose replies never do.
func estimate(reported contract.Usage, input, output int64) contract.Usage {
	guess := contract.Usage{OutputTokens: max(0, output-reported.OutputTokens)}
	if reported.TotalTokens == reported.OutputTokens {
		guess.InputTokens = input
	}
	guess.TotalTokens = guess.InputTokens + guess.OutputTokens
	return guess
}

// retryAfter returns the pause that a reply asks for, or 0.
func retryAfter(header http.Header, now time.Time) time.Duration {
	const longest = 365 * 24 * time.Hour
	pause, err := time.ParseDuration(header.Get("Retry-After-Ms") + "ms")
	if err == nil {
		return min(max(0, pause), longest)
	}
	if seconds, err := strconv.ParseFloat(header.Get("Retry-After"), 64); err == nil && seconds > 0 {
		return time.Duration(min(seconds, longest.Seconds()) * float64(time.Second))
	}
	if at, err := http.ParseTime(header.Get("Retry-After")); err == nil {
		return min(max(0, at.Sub(now)), longest)
	}
	return 0
}
