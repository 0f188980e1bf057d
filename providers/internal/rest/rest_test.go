package rest_test

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/standin"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/providers"
	"github.com/agentmesh/agentmesh/providers/internal/rest"
)

func client(t *testing.T, handler http.HandlerFunc) rest.Client {
	c, err := rest.New(standin.Serve(t, handler), rest.Bearer("key"))
	testkit.Must(t, err)
	t.Cleanup(c.Close)
	return c
}

var get = rest.Request{Method: http.MethodGet, Path: "/"}

func TestFrames(t *testing.T) {
	c := client(t, func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, ": hello\n\nevent: a\r\ndata: 1\r\ndata:  2\r\nid: 7\r\n\r\nid:8\n\ndata: no id\n\ndata: cut short\n")
	})
	var got []string
	for frame, err := range c.Frames(testkit.Context(t), get) {
		testkit.Must(t, err)
		got = append(got, fmt.Sprintf("%s|%s|%s", frame.ID, frame.Event, frame.Data))
	}
	testkit.Equal(t, "frames", got, []string{"7|a|1\n 2", "8||", "||no id"})
}

func TestStatusesAreClassed(t *testing.T) {
	class := func(status int, header, value string) error {
		_, err := client(t, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set(header, value)
			standin.Reply(w, status, standin.Object{"error": standin.Object{"message": "bad value planted-secret"}})
		}).Do(testkit.Context(t), get, nil)
		return rest.OrRefused(err, "p", map[string]string{"A": "planted-secret"})
	}
	for _, c := range []struct {
		header, value string
		want          time.Duration
	}{
		{"Retry-After", "2", 2 * time.Second}, {"Retry-After-sandbox-create", "0.5", time.Second / 2},
		{"Retry-After", "soon", 0}, {"Retry-After", "1e30", time.Hour},
	} {
		throttled, _ := errors.AsType[*providers.Throttled](class(http.StatusTooManyRequests, c.header, c.value))
		testkit.Equal(t, c.value, throttled, &providers.Throttled{After: c.want})
	}
	message := testkit.Refused(t, class(http.StatusBadRequest, "A", ""), contract.ProviderFailed).Message
	if !strings.Contains(message, "bad value") || strings.Contains(message, "planted") {
		t.Errorf("the refusal says %q", message)
	}
	for _, status := range []int{http.StatusRequestTimeout, http.StatusBadGateway, http.StatusTemporaryRedirect} {
		err := class(status, "Location", "/elsewhere")
		got := fmt.Sprint(rest.StatusOf(err), strings.Contains(err.Error(), "planted"))
		testkit.Equal(t, "an open outcome", got, fmt.Sprint(status, false))
	}
}

func TestListThatRepeatsAPageEnds(t *testing.T) {
	var last error
	for _, last = range rest.Pages(func(string) ([]int, string, error) { return []int{1}, "same", nil }) {
		continue
	}
	testkit.Equal(t, "it ends with an error", last != nil, true)
}
