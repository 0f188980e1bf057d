package client_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/agentmesh/agentmesh/client"
	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

// dropReply stands for a connection that breaks after the request has arrived.
const dropReply = "drop"

// scripted returns a client whose bridge gives these answers in turn, and then the last one again.
func scripted(t *testing.T, retryFor time.Duration, answers ...string) (_ *client.Client, requests func() []string) {
	var mu sync.Mutex
	var seen []string
	bridge := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		mu.Lock()
		answer := answers[min(len(seen), len(answers)-1)]
		seen = append(seen, r.URL.RawQuery+string(body))
		mu.Unlock()
		switch {
		case answer == dropReply:
			panic(http.ErrAbortHandler)
		case strings.HasPrefix(answer, `{"error"`), strings.HasPrefix(answer, "<html>"):
			w.WriteHeader(http.StatusBadGateway)
		}
		fmt.Fprint(w, answer)
	}))
	t.Cleanup(bridge.Close)
	c, err := client.New(client.Config{URL: bridge.URL, Patience: retryFor})
	testkit.Must(t, err)
	return c, func() []string {
		mu.Lock()
		defer mu.Unlock()
		return seen
	}
}

func refusal(code contract.Code) string {
	return `{"error":{"code":"` + string(code) + `","message":"m","retryable":true}}`
}

func TestRetriesKeepTheirKey(t *testing.T) {
	t.Parallel()
	failures := []string{dropReply, "<html>Bad Gateway</html>", refusal(contract.Unavailable)}
	for key, call := range map[string]func(*client.Client) (contract.Creation, error){
		"idempotencyKey": func(c *client.Client) (contract.Creation, error) {
			reply, err := c.Create(t.Context(), contract.CreateRequest{})
			return reply.Creation, err
		},
		"turnId": func(c *client.Client) (contract.Creation, error) {
			reply, err := c.StartTurn(t.Context(), "env", contract.TurnInput{Prompt: "true"})
			return reply.Creation, err
		},
	} {
		c, requests := scripted(t, 0, append(failures, `{"environment":{"status":"running"},"creation":"replayed"}`)...)
		creation, err := call(c)
		testkit.Must(t, err)
		testkit.Equal(t, "creation under a key of the client's own", creation, contract.Created)
		first := requests()[0]
		testkit.Equal(t, "requests", requests(), []string{first, first, first, first})
		testkit.Equal(t, "the request has a "+key, strings.Contains(first, `"`+key+`":"`), true)
	}
}

func TestWhatIsNotRetried(t *testing.T) {
	t.Parallel()
	c, requests := scripted(t, 0, dropReply)
	_, err := c.Exec(t.Context(), contract.ExecRequest{Command: "deploy"})
	testkit.Refused(t, err, contract.OutcomeUnknown)
	testkit.Equal(t, "execs", len(requests()), 1)

	c, requests = scripted(t, 0, refusal(contract.ProviderFailed))
	_, err = c.Create(t.Context(), contract.CreateRequest{})
	testkit.Refused(t, err, contract.ProviderFailed)
	_, err = c.Create(t.Context(), contract.CreateRequest{Input: contract.CreateInput{IdempotencyKey: "caf\xe9"}})
	testkit.Refused(t, err, contract.InvalidArgument)
	testkit.Equal(t, "creates", len(requests()), 1)

	c, _ = scripted(t, 0, refusal(contract.FailedPrecondition), "{}")
	_, err = c.Restore(t.Context(), contract.RestoreRequest{})
	testkit.Refused(t, err, contract.FailedPrecondition)

	c, _ = scripted(t, time.Millisecond, dropReply)
	_, err = c.Providers(testkit.Context(t))
	testkit.Refused(t, err, contract.Unavailable)
}

func TestSlowTransitionsAreFollowed(t *testing.T) {
	t.Parallel()
	status := func(status string) string { return `{"environment":{"id":"env","status":"` + status + `"}}` }
	failedWake := `{"environment":{"status":"stopped","error":{"code":"provider_failed","message":"m","retryable":true}}}`

	c, requests := scripted(t, 0, dropReply, status("stopping"), status("waking"), status("running"), `{"undoSnapshotId":"undo"}`)
	restored, err := c.Restore(t.Context(), contract.RestoreRequest{EnvironmentID: "env", SnapshotID: "old"})
	testkit.Must(t, err)
	testkit.Equal(t, "the undo", restored.UndoSnapshotID, "undo")
	testkit.Equal(t, "the repeated restore", requests()[4], requests()[0])
	testkit.Equal(t, "it has an operation id", strings.Contains(requests()[0], `"operationId":"`), true)

	c, requests = scripted(t, 0, refusal(contract.DeadlineExceeded), status("waking"), failedWake)
	_, err = c.Wake(t.Context(), "env")
	testkit.Refused(t, err, contract.ProviderFailed)
	testkit.Equal(t, "requests for a wake that fails", len(requests()), 3)

	// The error of an earlier wake says nothing about a move that never arrived.
	c, _ = scripted(t, 0, dropReply, failedWake, status("running"))
	_, err = c.Move(t.Context(), contract.MoveRequest{EnvironmentID: "env", Provider: "other"})
	testkit.Must(t, err)

	c, _ = scripted(t, time.Millisecond, dropReply, status("stopping"))
	_, err = c.Stop(t.Context(), "env")
	testkit.Refused(t, err, contract.DeadlineExceeded)

	c, _ = scripted(t, 0, status("stopped"), failedWake, status("running"))
	replayed, err := c.Create(t.Context(), contract.CreateRequest{})
	testkit.Must(t, err)
	testkit.Equal(t, "a replayed create", replayed.Environment.Status, contract.EnvironmentRunning)
}

func TestEventsResumeWithoutGapOrRepeat(t *testing.T) {
	t.Parallel()
	sse := func(numbers ...int) (text string) {
		for _, n := range numbers {
			event := contract.StderrEvent("x")
			if n == 5 {
				event = contract.ResultEvent(contract.Result{Status: contract.TurnCompleted})
			}
			event.ID = contract.EventID("t", uint64(n))
			data, _ := json.Marshal(event)
			text += fmt.Sprintf("id: %s\ndata: %s\n\n", event.ID, data)
		}
		return text
	}
	c, requests := scripted(t, 0, sse(1)+sse(2)[:30], dropReply, sse(2, 4, 5), ": heartbeat\n\n"+sse(3, 3), sse(4, 5))
	var ids []string
	for event, err := range c.Events(testkit.Context(t), "run", "") {
		testkit.Must(t, err)
		ids = append(ids, event.ID)
	}
	testkit.Equal(t, "events", ids, []string{"t:1", "t:2", "t:3", "t:4", "t:5"})
	testkit.Equal(t, "cursors", strings.ReplaceAll(strings.Join(requests(), " "), "lastEventId=", ""), " t%3A1 t%3A1 t%3A2 t%3A3")

	c, _ = scripted(t, 0, sse(1)+"event: error\ndata: {\"error\":{\"code\":\"cursor_expired\"}}\n\n")
	var last error
	for _, last = range c.Events(testkit.Context(t), "run", "") {
		if last != nil {
			break
		}
	}
	testkit.Refused(t, last, contract.CursorExpired)
}
