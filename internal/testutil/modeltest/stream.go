package modeltest

import (
	"fmt"
	"net/http"

	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

// stream writes one reply as server-sent events.
type stream struct {
	w                    http.ResponseWriter
	model                string
	number               int
	clientGone, testOver <-chan struct{}
}

// id returns an identifier that no other reply of the server has.
func (s *stream) id(prefix string) string { return fmt.Sprintf("%s_%d", prefix, s.number) }

// data sends an event that has no name.
func (s *stream) data(format string, args ...any) {
	fmt.Fprintf(s.w, "data: "+format+"\n\n", args...)
	s.flush()
}

// event sends a named event: an object with that type and the given members.
func (s *stream) event(name, members string, args ...any) {
	if members != "" {
		members = "," + members
	}
	fmt.Fprintf(s.w, "event: %s\n", name)
	s.data(`{"type":`+quote(name)+members+`}`, args...)
}

func (s *stream) flush() {
	_ = http.NewResponseController(s.w).Flush() // A client that has gone needs no more.
}

// text passes a step's text to send, and waits at its gate.
func (s *stream) text(step Step, send func(delta string)) {
	for _, delta := range step.Text {
		send(delta)
	}
	if step.Gate != nil {
		s.flush()
		select {
		case <-step.Gate:
		case <-s.clientGone:
			panic(http.ErrAbortHandler)
		case <-s.testOver:
			panic(http.ErrAbortHandler)
		}
	}
	for _, delta := range step.Later {
		send(delta)
	}
}

func (s Step) hasText() bool { return len(s.Text)+len(s.Later) > 0 }

func quote(text string) string { return string(jsonx.MustMarshal(text)) }
