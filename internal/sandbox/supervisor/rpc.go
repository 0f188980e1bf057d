package supervisor

import (
	"context"
	"net/http"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
	"github.com/agentmesh/agentmesh/providers"
)

// Method is a call of the control API whose request and reply are JSON.
type Method[Request, Reply any] string

// The methods for exact processes, terminals, measurements and ports.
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
	ListeningPorts Method[contract.Empty, []providers.Listener]                         = "/v1/ports"
)

// Call calls the method in a sandbox.
func (m Method[Request, Reply]) Call(ctx context.Context, c Client, request Request) (reply Reply, _ error) {
	body, err := c.socket.call(ctx, http.MethodPost, string(m), jsonx.MustMarshal(request))
	if err != nil {
		return reply, err
	}
	err = jsonx.Unmarshal(body, &reply)
	return reply, err
}

func (m Method[Request, Reply]) serve(mux controlMux, handle func(context.Context, Request) (Reply, error)) {
	mux.handle("POST "+string(m), func(w http.ResponseWriter, r *http.Request) error {
		var request Request
		if err := readJSON(r.Body, &request); err != nil {
			return err
		}
		reply, err := handle(r.Context(), request)
		if err != nil {
			return err
		}
		_, err = w.Write(jsonx.MustMarshal(reply))
		return err
	})
}
