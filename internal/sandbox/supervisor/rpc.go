package supervisor

import (
	"context"
	"net/http"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
	"github.com/agentmesh/agentmesh/providers"
)

// Method is a call of the control API whose request and reply are JSON.
type Method[Request, Reply any] string

// The methods for exact processes, terminals and measurements.
const (
	Spawn          Method[contract.SpawnRequest, contract.Process]                      = "/v1/spawn"
	Spawned        Method[contract.EnvironmentRequest, contract.ListProcessesReply]     = "/v1/spawned"
	SpawnedStatus  Method[contract.GetProcessRequest, contract.Process]                 = "/v1/spawned/status"
	SpawnedOutput  Method[contract.OutputRequest, contract.OutputReply]                 = "/v1/spawned/output"
	KillSpawned    Method[contract.KillRequest, contract.Empty]                         = "/v1/spawned/kill"
	AttachTerminal Method[contract.AttachRequest, contract.TerminalReply]               = "/v1/terminal/attach"
	ListTerminals  Method[contract.EnvironmentRequest, contract.ListTerminalsReply]     = "/v1/terminal/list"
	TerminalEvents Method[contract.TerminalEventsRequest, contract.TerminalEventsReply] = "/v1/terminal/events"
	WriteTerminal  Method[contract.TerminalInputRequest, contract.Empty]                = "/v1/terminal/input"
	ResizeTerminal Method[contract.ResizeRequest, contract.Empty]                       = "/v1/terminal/resize"
	DetachTerminal Method[contract.TerminalRequest, contract.TerminalReply]             = "/v1/terminal/detach"
	CloseTerminal  Method[contract.TerminalRequest, contract.TerminalReply]             = "/v1/terminal/close"
	Measure        Method[contract.Empty, providers.Measurement]                        = "/v1/measure"
)

// Call calls the method in a sandbox.
func (m Method[Request, Reply]) Call(ctx context.Context, s Sandbox, request Request) (reply Reply, _ error) {
	body, err := s.call(ctx, http.MethodPost, string(m), jsonx.MustMarshal(request))
	if err == nil {
		err = jsonx.Unmarshal(body, &reply)
	}
	return reply, err
}

func (m Method[Request, Reply]) serve(mux controlMux, handle func(context.Context, Request) (Reply, error)) {
	mux.handle("POST "+string(m), func(w http.ResponseWriter, r *http.Request) error {
		var request Request
		if err := readJSON(r.Body, &request); err != nil {
			return err
		}
		reply, err := handle(r.Context(), request)
		if err == nil {
			_, err = w.Write(jsonx.MustMarshal(reply))
		}
		return err
	})
}

// watched is a lock whose holders can wait for a change to what it guards.
type watched struct {
	sync.Mutex
	changed chan struct{}
}

// notify needs the lock.
func (w *watched) notify() {
	if w.changed != nil {
		close(w.changed)
		w.changed = nil
	}
}

// await needs the lock, and gives it up until a condition holds or patience runs out.
func (w *watched) await(ctx context.Context, patience time.Duration, holds func() bool) {
	ctx, cancel := context.WithTimeout(ctx, min(patience, contract.MaxPollWait))
	defer cancel()
	for !holds() && ctx.Err() == nil {
		if w.changed == nil {
			w.changed = make(chan struct{})
		}
		changed := w.changed
		w.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
		}
		w.Lock()
	}
}

// wholeCharacters returns how many bytes are left once a character that is cut short is left out.
func wholeCharacters(data []byte) int {
	for start := len(data) - 1; start >= max(0, len(data)-utf8.UTFMax); start-- {
		if utf8.RuneStart(data[start]) {
			if !utf8.FullRune(data[start:]) {
				return start
			}
			break
		}
	}
	return len(data)
}
