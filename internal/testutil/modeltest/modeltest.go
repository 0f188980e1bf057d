// Package modeltest is a scripted model server for tests. It streams the
// replies that a test gives it, and records what it was asked.
//
// The end of a request's path chooses the API: OpenAI's chat completions or
// responses, Anthropic's messages, or Gemini's streamGenerateContent.
package modeltest

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

// Step is the reply to one request. Its parts are sent in the order of its members.
type Step struct {
	// When, if set, keeps the step for a request that it accepts.
	When func(Request) bool
	// Repeat keeps the step from being used up.
	Repeat bool
	// Status, if set, makes the reply an HTTP error.
	Status int
	// RetryAfter is that error's header of the same name.
	RetryAfter string
	// Reasoning and Text are sent one delta for each element.
	Reasoning, Text []string
	// Gate, if set, holds the stream until it is closed. Later is more text, sent after it.
	Gate  <-chan struct{}
	Later []string
	Call  *Call
	Usage Usage
}

// Call asks the agent to use a tool.
type Call struct {
	Tool string
	// Arguments is a JSON object.
	Arguments string
}

// Usage is what a reply claims to have cost. Input does not include CacheRead.
type Usage struct {
	Input, CacheRead, Output int64
}

// Say returns a step that answers with text.
func Say(deltas ...string) Step { return Step{Text: deltas} }

// Use returns a step that calls a tool with a JSON object.
func Use(tool, arguments string) Step { return Step{Call: &Call{Tool: tool, Arguments: arguments}} }

// Request is one call of the model.
type Request struct {
	Path   string
	Header http.Header
	Model  string
	// System is all the system and developer text.
	System string
	// Tools are the names of the tools on offer.
	Tools    []string
	Messages []Message
	Body     []byte
}

// Message is the text of one message, with any arguments and results of tools.
type Message struct {
	// Role is as the API spells it.
	Role, Text string
}

// Conversation returns the text of all the messages.
func (r Request) Conversation() string {
	var text strings.Builder
	for _, message := range r.Messages {
		text.WriteString(message.Text + "\n")
	}
	return text.String()
}

// Server is a scripted model on loopback.
type Server struct {
	// URL has no path. Any prefix, such as /v1, may be added to it.
	URL string

	t        testing.TB
	mu       sync.Mutex
	steps    []Step
	requests []Request
}

// Start starts a server that ends with the test. Each request uses up the
// first step that accepts it, and fails the test if there is none.
func Start(t testing.TB, steps ...Step) *Server {
	s := &Server{t: t, steps: slices.Clone(steps)}
	server := httptest.NewServer(http.HandlerFunc(s.serve))
	t.Cleanup(server.Close)
	s.URL = server.URL
	return s
}

// Script adds steps.
func (s *Server) Script(steps ...Step) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.steps = append(s.steps, steps...)
}

// Requests returns the calls of the model so far, in order of arrival.
func (s *Server) Requests() []Request {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.requests)
}

// dialect is one vendor's API.
type dialect struct {
	pathSuffix string
	// read fills in a request from its Path and Body.
	read  func(*Request) error
	reply func(*stream, Step)
}

var dialects = []dialect{
	{"/chat/completions", readChat, replyChat},
	{"/responses", readResponses, replyResponses},
	{"/messages", readAnthropic, replyAnthropic},
	{":streamGenerateContent", readGemini, replyGemini},
}

const maxRequestBytes = 32 << 20

func (s *Server) serve(w http.ResponseWriter, r *http.Request) {
	i := slices.IndexFunc(dialects, func(d dialect) bool { return strings.HasSuffix(r.URL.Path, d.pathSuffix) })
	if i < 0 || r.Method != http.MethodPost {
		s.t.Logf("the scripted model does not serve %s %s", r.Method, r.URL.Path)
		refuse(w, http.StatusNotFound, "no such route")
		return
	}
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxRequestBytes))
	if err != nil { // An agent may end in the middle of a request.
		refuse(w, http.StatusBadRequest, err.Error())
		return
	}
	request := Request{Path: r.URL.Path, Header: r.Header, Body: body}
	if err := dialects[i].read(&request); err != nil {
		s.t.Errorf("the scripted model cannot read a request to %s: %v", r.URL.Path, err)
		refuse(w, http.StatusBadRequest, "unreadable request")
		return
	}
	step, number, ok := s.take(request)
	switch {
	case !ok:
		s.t.Errorf("the scripted model has no step for request %d, to %s: %.1000s", number, request.Model, request.Conversation())
		refuse(w, http.StatusBadRequest, "the script has ended")
	case step.Status != 0:
		if step.RetryAfter != "" {
			w.Header().Set("Retry-After", step.RetryAfter)
		}
		refuse(w, step.Status, "scripted failure")
	default:
		w.Header().Set("Content-Type", "text/event-stream")
		out := &stream{w: w, model: request.Model, number: number, clientGone: r.Context().Done(), testOver: s.t.Context().Done()}
		dialects[i].reply(out, step)
	}
}

// take records a request, and returns its step and its number, from 1.
func (s *Server) take(request Request) (step Step, number int, ok bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.requests = append(s.requests, request)
	i := slices.IndexFunc(s.steps, func(step Step) bool { return step.When == nil || step.When(request) })
	if i >= 0 {
		step = s.steps[i]
		if !step.Repeat {
			s.steps = slices.Delete(s.steps, i, i+1)
		}
	}
	return step, len(s.requests), i >= 0
}

// refuse writes an error in the shape that all the APIs share.
func refuse(w http.ResponseWriter, status int, message string) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	fmt.Fprintf(w, `{"type":"error","error":{"type":"api_error","code":%d,"message":%s}}`, status, jsonx.MustMarshal(message))
}
