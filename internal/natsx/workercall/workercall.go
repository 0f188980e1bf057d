// Package workercall carries a request from a coordinator or a bridge to a worker that can reach the sandbox.
//
// A call is a plain NATS request, and is never queued: nobody wants a read or an exec to happen after they gave up on it.
package workercall

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

const startByHeader = "Agentmesh-Start-By"

// The calls that are not operations of the public protocol.
const (
	// Inspect asks the provider whether the sandbox still runs.
	Inspect = "env.inspect"
	// Measure asks for the sandbox's use of resources.
	Measure = "env.measure"
	// Snapshot takes a snapshot of the files as they are now.
	Snapshot = "env.snapshot"
	// PortState asks why a port may not answer. It takes a contract.PortRequest, and returns a [PortReport]. It is not use.
	PortState = "port.state"
	// PortRoute asks how a bridge can reach a port. It takes a contract.ExposeRequest, and returns a [Way].
	PortRoute = "port.route"
	// Upload and Download take a [Transfer]. They may last for as long as both sides are there.
	Upload   = "file.upload"
	Download = "file.download"
)

// grace is how long a worker may take, besides the time that a call waits on purpose.
const grace = 15 * time.Second

// ErrNoReply means that a call may or may not have been carried out.
var ErrNoReply = contract.Errorf(contract.Unavailable, "the worker did not answer; send the request again")

// Asleep is the answer to a call whose environment has stopped since it passed the gate. The call is safe to send again.
func Asleep(environmentID string) *contract.Error {
	return contract.Errorf(contract.Unavailable, asleepMessage).WithEnvironment(environmentID)
}

const asleepMessage = "the environment stopped just as the request reached it; send the request again, which wakes it"

// IsAsleep reports whether an error is one from Asleep, also after it has been sent as a reply.
func IsAsleep(err error) bool {
	refusal, ok := errors.AsType[*contract.Error](err)
	return ok && refusal.Message == asleepMessage
}

// Call is one request to a worker.
type Call struct {
	Tenant, Op string
	// StartBy is when the caller stops counting on the call. A worker that was frozen
	// until later must drop it, because it could overwrite what came after it.
	StartBy time.Time
	// Data is a request that the caller has validated.
	Data []byte
}

func subject(route model.Route, tenant, op string) string {
	return "agentmesh.call." + route.Tokens() + "." + tenant + "." + op
}

// Subjects returns the wildcard on which a route's workers receive calls.
func Subjects(route model.Route) string { return subject(route, "*", ">") }

// Message addresses the call to a route's workers.
func (c Call) Message(route model.Route) *nats.Msg {
	header := nats.Header{startByHeader: {c.StartBy.UTC().Format(time.RFC3339Nano)}}
	return &nats.Msg{Subject: subject(route, c.Tenant, c.Op), Header: header, Data: c.Data}
}

// Decode reads a call from its message. A call without a valid StartBy is overdue.
func Decode(msg *nats.Msg) Call {
	tokens := strings.SplitN(msg.Subject, ".", 6)
	startBy, _ := time.Parse(time.RFC3339Nano, msg.Header.Get(startByHeader))
	return Call{Tenant: tokens[4], Op: tokens[5], StartBy: startBy, Data: msg.Data}
}

// Target is what the requests of all calls have in common.
type Target struct {
	EnvironmentID string          `json:"environmentId"`
	Wait          contract.Millis `json:"waitMs"`
}

// TargetOf reads the target of a valid request.
func TargetOf(request []byte) (target Target, _ error) {
	err := jsonx.Unmarshal(jsonx.TrimSpace(request), &target)
	return target, err
}

// Caller sends calls. A call that does work in a sandbox takes the environment that the workflow's gate has returned.
type Caller struct{ Conn *nats.Conn }

// Call sends a request to a worker of a running environment, and returns the reply's data.
// runTime is how long the request may take on purpose.
func (c Caller) Call(ctx context.Context, env model.Environment, op string, runTime time.Duration, request []byte) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, runTime+grace)
	defer cancel()
	reply, err := c.Conn.RequestMsgWithContext(ctx, newMessage(env, op, request))
	if err != nil {
		return nil, unanswered(env, err)
	}
	return events.DecodeReply(reply.Data)
}

func newMessage(env model.Environment, op string, request []byte) *nats.Msg {
	return Call{Tenant: env.Tenant, Op: op, StartBy: time.Now().Add(grace), Data: request}.Message(env.Route())
}

// unanswered turns the error of a NATS request into one for the tenant.
func unanswered(env model.Environment, err error) error {
	if !errors.Is(err, nats.ErrNoResponders) {
		return ErrNoReply
	}
	return contract.Errorf(contract.Unavailable,
		"no worker that can reach environment %s is running; start one, and send the request again", env.ID).
		WithEnvironment(env.ID).WithReason(contract.ReasonNoWorker)
}
