package gateway

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/providers"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// rig is a gateway with one route to one server. It is its own meter.
type rig struct {
	url string
	// requests counts those that have reached the server.
	requests atomic.Int32
	refusal  error
	ended    chan providers.Call
}

func (r *rig) Begin(context.Context, providers.Call) error { return r.refusal }
func (r *rig) End(call providers.Call)                     { r.ended <- call }

// newRig takes a route whose URL is only a path.
func newRig(t *testing.T, given providers.Route, refusal error, handler http.HandlerFunc) *rig {
	r := &rig{refusal: refusal, ended: make(chan providers.Call, 10)}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		r.requests.Add(1)
		handler(w, request)
	}))
	t.Cleanup(server.Close)
	given.URL = server.URL + given.URL
	route, err := NewRoute(given)
	testkit.Must(t, err)
	g := New(server.Client().Transport, 2*MaxRequestBytes)
	front := httptest.NewUnstartedServer(HangUpOnPanic(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		g.Serve(w, request, route, "http://"+request.Host, request.URL.EscapedPath(), r)
	})))
	front.Config.ErrorLog = DiscardLog
	front.Start()
	t.Cleanup(func() {
		front.Close()
		testkit.Equal(t, "all memory is free", g.memory.TryAcquire(2*MaxRequestBytes), true)
	})
	r.url = front.URL
	return r
}

func modelRig(t *testing.T, handler http.HandlerFunc) *rig {
	return newRig(t, providers.Route{}, nil, handler)
}

func (r *rig) open(t *testing.T, method, path, body string, header ...string) *http.Response {
	t.Helper()
	request, err := http.NewRequestWithContext(testkit.Context(t), method, r.url+path, strings.NewReader(body))
	testkit.Must(t, err)
	for i := 0; i < len(header); i += 2 {
		request.Header.Set(header[i], header[i+1])
	}
	response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
	testkit.Must(t, err)
	t.Cleanup(func() { response.Body.Close() })
	return response
}

// send returns the reply's status and its body.
func (r *rig) send(t *testing.T, method, path, body string, header ...string) string {
	t.Helper()
	response := r.open(t, method, path, body, header...) //nolint:bodyclose // It is closed with the test.
	text, err := io.ReadAll(response.Body)
	testkit.Must(t, err)
	return fmt.Sprint(response.StatusCode, " ", string(text))
}

// stream sends a call, and returns its reply for reading.
func (r *rig) stream(t *testing.T, body string) (_ *bufio.Reader, hangUp func() error) {
	response := r.open(t, http.MethodPost, "/messages", body) //nolint:bodyclose // It is closed with the test.
	return bufio.NewReader(response.Body), response.Body.Close
}

func (r *rig) end(t *testing.T) providers.Call {
	t.Helper()
	select {
	case call := <-r.ended:
		return call
	case <-time.After(testkit.Timeout):
		t.Fatal("the call has not ended")
		return providers.Call{}
	}
}

func flush(w http.ResponseWriter, text string) {
	fmt.Fprint(w, text)
	w.(http.Flusher).Flush()
}

func readUntil(t *testing.T, stream *bufio.Reader, text string) {
	t.Helper()
	for line := ""; !strings.Contains(line, text); {
		var err error
		line, err = stream.ReadString('\n')
		testkit.Must(t, err)
	}
}

func TestAStreamIsPassedOnAtOnceAndIsInTheBooksBeforeItsLastEvent(t *testing.T) {
	next := make(chan string)
	r := modelRig(t, func(w http.ResponseWriter, _ *http.Request) {
		flush(w, events(anthropicStart))
		for text := range next {
			flush(w, text)
		}
	})
	defer close(next)
	stream, _ := r.stream(t, `{"model":"m"}`)
	readUntil(t, stream, "message_start")
	next <- "data: half a li"
	half := make([]byte, len("\ndata: half a li"))
	_, err := io.ReadFull(stream, half)
	testkit.Must(t, err)
	testkit.Equal(t, "calls that have ended", len(r.ended), 0)

	next <- "ne\n\n" + events(`{"type":"message_stop"}`)
	readUntil(t, stream, "message_stop")
	testkit.Equal(t, "calls that have ended, although the server has not hung up", len(r.ended), 1)
	call := r.end(t)
	testkit.Equal(t, "the call", []any{call.Model, *call.End},
		[]any{"m", providers.CallEnd{Sent: true, Status: 200, Usage: tokens(10, 200, 30, 1, 0)}})
}

func TestACutStreamKeepsWhatItHasReported(t *testing.T) {
	for _, serverBreaks := range []bool{true, false} {
		broken := make(chan struct{})
		r := modelRig(t, func(w http.ResponseWriter, request *http.Request) {
			_, _ = io.Copy(io.Discard, request.Body)
			flush(w, events(anthropicStart, "{}", "{}", `{"last":1}`))
			select {
			case <-broken:
			case <-request.Context().Done():
			}
			panic(http.ErrAbortHandler)
		})
		stream, hangUp := r.stream(t, "{}")
		readUntil(t, stream, "last")
		if serverBreaks {
			close(broken)
			_, err := io.ReadAll(stream)
			testkit.Equal(t, "the sandbox learns of the break", errors.Is(err, io.ErrUnexpectedEOF), true)
		}
		_ = hangUp()
		want := providers.CallEnd{Sent: true, Status: 200, Usage: tokens(10, 200, 30, 1, 0), Cut: true, Estimate: tokens(0, 0, 0, 3, 0)}
		testkit.Equal(t, "the end", *r.end(t).End, want)
	}
}

func TestAReplyWithoutUsageIsEstimated(t *testing.T) {
	r := modelRig(t, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, strings.Repeat("text", 10)) })
	r.send(t, http.MethodPost, "/images", strings.Repeat("text", 100))
	call := r.end(t)
	testkit.Equal(t, "the end", *call.End, providers.CallEnd{Sent: true, Status: 200, Unread: true, Estimate: tokens(100, 0, 0, 10, 0)})
	testkit.Equal(t, "unfamiliar", call.Unfamiliar, true)
}

func TestErrorsAreReportedWithTheirPause(t *testing.T) {
	r := modelRig(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Retry-After", "3600")
		http.Error(w, "slow down", http.StatusTooManyRequests)
	})
	testkit.Equal(t, "the reply", r.send(t, http.MethodPost, "/messages", "{}"), "429 slow down\n")
	testkit.Equal(t, "the end", *r.end(t).End, providers.CallEnd{Sent: true, Status: 429, RetryAfter: contract.ToMillis(time.Hour)})

	now := time.Date(2027, 1, 2, 3, 4, 5, 0, time.UTC)
	for given, want := range map[[2]string]time.Duration{
		{"Retry-After", "1.5"}: 1500 * time.Millisecond, {"Retry-After-Ms", "250"}: 250 * time.Millisecond,
		{"Retry-After", "Sat, 02 Jan 2027 03:05:05 GMT"}: time.Minute, {"Retry-After", "Fri, 01 Jan 2027 03:05:05 GMT"}: 0,
		{"Retry-After", "-1"}: 0, {"Retry-After", "NaN"}: 0, {"Retry-After", "soon"}: 0, {"Retry-After", "1e300"}: 365 * 24 * time.Hour,
	} {
		testkit.Equal(t, given[1], retryAfter(http.Header{given[0]: {given[1]}}, now), want)
	}
}

func TestACallThatIsNotLetOutNeverReachesTheModel(t *testing.T) {
	for refusal, want := range map[error]string{Refusal("the budget is spent"): "402", errors.New("no store"): "503"} {
		r := newRig(t, providers.Route{}, refusal, func(http.ResponseWriter, *http.Request) {})
		reply := r.send(t, http.MethodPost, "/v1/responses", "{}")
		testkit.Equal(t, "status, and whether it says why", []any{reply[:3], strings.Contains(reply, refusal.Error())},
			[]any{want, want == "402"})
		testkit.Equal(t, "the end", *r.end(t).End, providers.CallEnd{})
		testkit.Contains(t, "a WebSocket",
			r.send(t, http.MethodGet, "/v1/responses", "", "Upgrade", "WebSocket", "Connection", "Upgrade"), "426")
		testkit.Equal(t, "requests", r.requests.Load(), 0)

		r.send(t, http.MethodGet, "/v1/models", "")
		r.send(t, http.MethodPost, "/v1/messages/count_tokens", "{}")
		testkit.Equal(t, "requests that spend nothing, and their calls", []int{int(r.requests.Load()), len(r.ended)}, []int{2, 0})
	}
}

func TestARequestPastTheLimitIsRefusedUnread(t *testing.T) {
	request := httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/messages", nil)
	request.ContentLength = MaxRequestBytes + 1
	route, err := NewRoute(providers.Route{URL: "http://localhost"})
	testkit.Must(t, err)
	reply := httptest.NewRecorder()
	New(nil, 2*MaxRequestBytes).Serve(reply, request, route, "", "/messages", nil)
	testkit.Contains(t, "the reply", fmt.Sprint(reply.Code, reply.Body), "413", "at most 64 MiB")
}

func TestAStalledRequestHoldsOnlyWhatItHasSent(t *testing.T) {
	r := modelRig(t, func(http.ResponseWriter, *http.Request) {})
	for range 4 {
		conn, err := net.Dial("tcp", strings.TrimPrefix(r.url, "http://"))
		testkit.Must(t, err)
		defer conn.Close()
		fmt.Fprintf(conn, "POST /messages HTTP/1.1\r\nHost: a\r\nExpect: 100-continue\r\nContent-Length: %d\r\n\r\n", MaxRequestBytes)
		readUntil(t, bufio.NewReader(conn), "100 Continue")
	}
	testkit.Equal(t, "another call", r.send(t, http.MethodPost, "/messages", strings.Repeat(" ", 3*callOverhead)), "200 ")
}

func TestAChatStreamIsAskedForItsUsageUnknownToTheSandbox(t *testing.T) {
	content, usage := events(`{"choices":[{"finish_reason":"stop"}],"usage":null}`), events(`{"choices":[],`+chatUsage+`}`)
	r := modelRig(t, func(w http.ResponseWriter, request *http.Request) {
		body, _ := io.ReadAll(request.Body)
		fmt.Fprintf(w, ": %s\n%s", body, content)
		if strings.Contains(string(body), `"include_usage":true`) {
			fmt.Fprint(w, usage)
		}
		fmt.Fprint(w, events("[DONE]"))
	})
	const asking = `{ "stream":true, "stream_options":{"include_usage":true}}`
	for body, want := range map[string]string{
		asking: asking + "\n" + content + usage,
		`{"stream":true,"seed":12345678901234567890,"text":"\ud83d"}`: `{"seed":12345678901234567890,"stream":true,` +
			`"stream_options":{"include_usage":true},"text":"\ud83d"}` + "\n" + content + "\n",
	} {
		testkit.Equal(t, "the reply", r.send(t, http.MethodPost, "/chat/completions", body), "200 : "+want+events("[DONE]"))
		testkit.Equal(t, "usage", r.end(t).End.Usage, tokens(10, 200, 0, 9, 4))
	}
}

func TestARequestNamesItsModel(t *testing.T) {
	for given, want := range map[[2]string]string{
		{"/v1/messages", `{"messages":[{"model":"inner"}],"model":"m"}`}:      "m",
		{"/v1beta/models/m:streamGenerateContent", `{"model":"cheap"}`}:       "m",
		{"/v1/messages", `{"model":"cheap","model":"dear"}`}:                  "",
		{"/v1/messages", `not JSON`}:                                          "",
		{"/v1/messages", `{"model":"` + strings.Repeat("é", 1000) + `"}`}:     strings.Repeat("é", maxModelName/2),
		{"/accounts/models/v1/chat/completions", `{"model":"llama3:latest"}`}: "llama3:latest",
	} {
		testkit.Equal(t, given[1], parseRequest(given[0], []byte(given[1])).model, want)
	}
}

func TestASandboxsOwnKeyIsPassedOnOnlyIfTheRouteSaysSo(t *testing.T) {
	for ownKey, want := range map[bool]string{true: "200 own", false: "200 "} {
		r := newRig(t, providers.Route{OwnKey: ownKey}, nil, func(w http.ResponseWriter, request *http.Request) {
			fmt.Fprint(w, request.Header.Get("X-Api-Key"), request.Header.Get(TokenHeader))
		})
		testkit.Equal(t, "what the model got",
			r.send(t, http.MethodPost, "/messages", "{}", "X-Api-Key", "own", TokenHeader, "token"), want)
	}
}
