package state

import (
	"context"
	"encoding/json"
	"errors"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/store/objects"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
	"github.com/agentmesh/agentmesh/internal/util/wait"
)

const startByHeader = "Agentmesh-Start-By"

// The calls that are no operations of the protocol.
const (
	// OpInspect asks whether a sandbox still lives.
	OpInspect = "env.inspect"
	OpMeasure = "env.measure"
	// OpUpload and OpDownload take a [Transfer], and may last for as long as both sides are there.
	OpUpload   = "file.upload"
	OpDownload = "file.download"
)

const (
	// callGrace is how long a worker may take besides what a call waits for on purpose.
	callGrace = 15 * time.Second
	// pulsePeriod is how often a worker asks whether a transfer's caller is still there, which also shows that the worker is.
	pulsePeriod = callGrace / 5
)

// ErrWorkerSilent means that a call may or may not have been carried out.
var ErrWorkerSilent = contract.Errorf(contract.Unavailable, "the worker did not answer; send the request again")

// Transfer is a file on its way through Store.Transfers. The reply to a download has Object and Info filled in.
type Transfer struct {
	EnvironmentID string          `json:"environmentId"`
	Upload        contract.Upload `json:"upload"`
	// Object has only its owner in the request for a download, which is refused past MaxBytes.
	Object   objects.Ref       `json:"object"`
	MaxBytes int64             `json:"maxBytes,omitzero"`
	Info     contract.FileInfo `json:"info,omitzero"`
}

// Call is a request that is passed to a worker without being queued: nobody wants a read to happen after they gave up on it.
type Call struct {
	Tenant, Op string
	// StartBy is when the coordinator stops counting on it. A worker that was
	// frozen until later must drop it, or it could overwrite what came after.
	StartBy time.Time
	Data    []byte
}

func (r Route) callSubject(tenant, op string) string {
	return "agentmesh.call." + r.tokens() + "." + tenant + "." + op
}

// Calls is the wildcard on which a route's workers receive calls.
func (r Route) Calls() string { return r.callSubject("*", ">") }

// Message addresses the call to a route's workers.
func (c Call) Message(route Route) *nats.Msg {
	header := nats.Header{startByHeader: {c.StartBy.UTC().Format(time.RFC3339Nano)}}
	return &nats.Msg{Subject: route.callSubject(c.Tenant, c.Op), Header: header, Data: c.Data}
}

// DecodeCall reads a call from its message. A call without a valid StartBy is overdue.
func DecodeCall(msg *nats.Msg) Call {
	tokens := strings.SplitN(msg.Subject, ".", 6)
	startBy, _ := time.Parse(time.RFC3339Nano, msg.Header.Get(startByHeader))
	return Call{Tenant: tokens[4], Op: tokens[5], StartBy: startBy, Data: msg.Data}
}

func newCall(env Environment, op string, request []byte) *nats.Msg {
	return Call{env.Tenant, op, time.Now().Add(callGrace), request}.Message(Route{env.Provider, env.Attempt.Host})
}

func callError(env Environment, err error) error {
	if errors.Is(err, nats.ErrNoResponders) {
		return contract.Errorf(contract.Unavailable, "no worker that can reach environment %s is running; start one, and send the request again", env.ID).WithEnvironment(env.ID)
	}
	return ErrWorkerSilent
}

// Call passes a valid request to a worker that can reach a running environment's sandbox.
func (s *Store) Call(ctx context.Context, env Environment, op string, runTime time.Duration, request []byte) (json.RawMessage, error) {
	if err := env.RequireRunning(); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, runTime+callGrace)
	defer cancel()
	reply, err := s.JetStream.Conn().RequestMsgWithContext(ctx, newCall(env, op, request))
	if err != nil {
		return nil, callError(env, err)
	}
	return events.DecodeReply(reply.Data)
}

// CallTransfer is Call for OpUpload and OpDownload.
func (s *Store) CallTransfer(ctx context.Context, env Environment, op string, transfer Transfer) (done Transfer, _ error) {
	conn, call := s.JetStream.Conn(), newCall(env, op, jsonx.MustMarshal(transfer))
	inbox, err := conn.SubscribeSync(conn.NewInbox())
	if err != nil {
		return done, err
	}
	defer inbox.Unsubscribe() //nolint:errcheck // It fails only on a closed connection.
	call.Reply = inbox.Subject
	for err = conn.PublishMsg(call); err == nil; {
		var msg *nats.Msg
		silence, cancel := context.WithTimeout(ctx, callGrace)
		msg, err = inbox.NextMsgWithContext(silence)
		if cancel(); err != nil {
			break
		}
		if msg.Reply != "" {
			err = msg.Respond(nil)
			continue
		}
		data, err := events.DecodeReply(msg.Data)
		if err == nil {
			err = jsonx.Unmarshal(data, &done)
		}
		return done, err
	}
	return done, callError(env, err)
}

// WhileCalled returns a context that ends when the caller of a transfer is no longer there.
func (s *Store) WhileCalled(ctx context.Context, call *nats.Msg) (_ context.Context, stop func()) {
	ctx, cancel := context.WithTimeout(ctx, contract.MaxTransferTime)
	stopPulse := wait.Every(ctx, pulsePeriod, func(ctx context.Context) {
		ctx, done := context.WithTimeout(ctx, callGrace)
		defer done()
		if _, err := s.JetStream.Conn().RequestWithContext(ctx, call.Reply, nil); err != nil {
			cancel()
		}
	})
	return ctx, func() {
		cancel()
		stopPulse()
	}
}

// Target is what the requests of all calls have in common.
type Target struct {
	EnvironmentID string          `json:"environmentId"`
	Wait          contract.Millis `json:"waitMs"`
}

// TargetOf reads a valid request.
func TargetOf(request []byte) (target Target, _ error) {
	err := jsonx.Unmarshal(jsonx.TrimSpace(request), &target)
	return target, err
}
