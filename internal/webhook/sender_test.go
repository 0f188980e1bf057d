package webhook

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/internal/util/publicnet"
	"github.com/agentmesh/agentmesh/internal/util/wait"
)

func attemptAt(t *testing.T, url string, rules publicnet.Rules, timeout time.Duration) model.Attempt {
	t.Helper()
	s := newSender(model.Webhook{About: contract.Webhook{URL: url}, Secret: newSecret()}, rules, timeout)
	defer s.close()
	attempt, err := s.send(testkit.Context(t), model.Delivery{About: contract.Delivery{ID: "msg_1"}, Body: []byte("{}")})
	testkit.Must(t, err)
	return attempt
}

func TestEveryDialIsChecked(t *testing.T) {
	t.Parallel()
	r := newReceiver(t, http.StatusOK)
	otherPort := publicnet.Rules{{Prefix: loopback[0].Prefix, Port: 1}}
	for _, url := range []string{r.URL, strings.Replace(r.URL, "127.0.0.1", "localhost", 1)} {
		testkit.Contains(t, url, attemptAt(t, url, nil, testkit.Timeout).Problem, "--webhook-allow-private")
		testkit.Contains(t, url, attemptAt(t, url, otherPort, testkit.Timeout).Problem, "--webhook-allow-private")
	}
	testkit.Equal(t, "requests", len(r.requests()), 0)
	testkit.Equal(t, "with an exception", attemptAt(t, r.URL, loopback, testkit.Timeout).Problem, "")
}

func TestAMisbehavingReceiverCostsBoundedTime(t *testing.T) {
	t.Parallel()
	elsewhere := newReceiver(t, http.StatusOK)
	endless := func(chunk int, pause time.Duration) http.HandlerFunc {
		return func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.ReadAll(r.Body)
			for wait.Sleep(r.Context(), pause) == nil {
				_, _ = w.Write(make([]byte, chunk))
				w.(http.Flusher).Flush()
			}
		}
	}
	unknownAuthority := httptest.NewUnstartedServer(http.NotFoundHandler())
	unknownAuthority.Config.ErrorLog = log.New(io.Discard, "", 0)
	unknownAuthority.StartTLS()
	t.Cleanup(unknownAuthority.Close)
	const short, never = time.Second, time.Hour // With the second, the test fails unless something else ends the attempt.
	for name, c := range map[string]struct {
		url     string
		timeout time.Duration
		problem string
	}{
		"hangs":     {newReceiver(t, 0).URL, short, "did not answer within 1s"},
		"drips":     {serve(t, endless(1, 10*time.Millisecond)), 3 * short, ""},
		"floods":    {serve(t, endless(4096, time.Millisecond)), never, ""},
		"redirects": {serve(t, http.RedirectHandler(elsewhere.URL, http.StatusTemporaryRedirect).ServeHTTP), never, "not followed"},
		"has a huge header": {serve(t, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Large", strings.Repeat("x", 4*maxResponseBytes))
		}), never, "too large a header"},
		"switches protocols": {serve(t, func(w http.ResponseWriter, _ *http.Request) {
			conn, _, _ := w.(http.Hijacker).Hijack()
			defer conn.Close()
			_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
			_, _ = io.Copy(io.Discard, conn)
		}), never, "status 101"},
		"is down":                  {fmt.Sprint("http://127.0.0.1:", testkit.ReservePort(t)), never, "refused the connection"},
		"has an unknown authority": {unknownAuthority.URL, never, "certificate"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			problem := attemptAt(t, c.url, loopback, c.timeout).Problem
			if !strings.Contains(problem, c.problem) || (problem == "") != (c.problem == "") {
				t.Errorf("the problem is %q, not %q", problem, c.problem)
			}
			testkit.Equal(t, "requests that were redirected", len(elsewhere.requests()), 0)
		})
	}
}
