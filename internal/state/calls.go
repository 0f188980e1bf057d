package state

import (
	"strings"
	"time"

	"github.com/nats-io/nats.go"
)

const startByHeader = "Agentmesh-Start-By"

// OpInspect is the call that asks whether a sandbox still lives. It is no operation of the protocol.
const OpInspect = "env.inspect"

// Call is a request that a coordinator passes to a worker without queueing it: exec and files.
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

// DecodeCall undoes [Call.Message]. A call without a valid StartBy is overdue.
func DecodeCall(msg *nats.Msg) Call {
	tokens := strings.SplitN(msg.Subject, ".", 6)
	startBy, _ := time.Parse(time.RFC3339Nano, msg.Header.Get(startByHeader))
	return Call{Tenant: tokens[4], Op: tokens[5], StartBy: startBy, Data: msg.Data}
}
