package events

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

// The CloudEvent types that are not named after an operation.
const (
	TypeError                = "agentmesh.error.v1"
	TypeEnvironmentStatus    = "agentmesh.env.status.v1"
	TypeTurnStatus           = "agentmesh.turn.status.v1"
	TypeInteractionRequested = "agentmesh.interaction.requested.v1"
	TypeTurnEvents           = "agentmesh.turn.log.v1"
)

// StructuredContentType is the media type of an encoded [Envelope].
const StructuredContentType = "application/cloudevents+json"

// CommandType returns the CloudEvent type of an operation's command.
func CommandType(op string) string { return "agentmesh." + op + ".v1" }

// ReplyType returns the CloudEvent type of an operation's reply.
func ReplyType(op string) string { return "agentmesh." + op + ".reply.v1" }

// ChangeTypes returns the types of the lifecycle events that report a change. The others are replies that nobody waited for.
func ChangeTypes() []contract.EventType {
	return []contract.EventType{
		{Name: TypeEnvironmentStatus, Data: reflect.TypeFor[contract.EnvironmentReply]()},
		{Name: TypeTurnStatus, Data: reflect.TypeFor[contract.TurnStatusChange]()},
		{Name: TypeInteractionRequested, Data: reflect.TypeFor[contract.InteractionRequested]()},
	}
}

var lifecycleTypes = slices.Concat(ChangeTypes(), unattendedTypes())

func unattendedTypes() []contract.EventType {
	types := []contract.EventType{{Name: TypeError, Data: reflect.TypeFor[contract.Error]()}}
	for _, op := range operations {
		if op.Durable {
			types = append(types, contract.EventType{Name: ReplyType(op.Name), Data: op.Reply})
		}
	}
	return types
}

// LifecycleTypes returns the types that a lifecycle event can have.
func LifecycleTypes() (names []string) {
	for _, each := range lifecycleTypes {
		names = append(names, each.Name)
	}
	return names
}

// Envelope is a CloudEvent 1.0 in the structured JSON format, with the
// extensions that the mesh uses.
type Envelope struct {
	SpecVersion     string    `json:"specversion"`
	ID              string    `json:"id"`
	Source          string    `json:"source"`
	Type            string    `json:"type"`
	Subject         string    `json:"subject,omitzero"`
	Time            time.Time `json:"time,omitzero"`
	DataContentType string    `json:"datacontenttype,omitzero"`
	// CommandID is the id of the command that the event answers.
	CommandID   string          `json:"commandid,omitzero"`
	TraceParent string          `json:"traceparent,omitzero"`
	Data        json.RawMessage `json:"data,omitzero"`
}

// New returns an event from the mesh, with a random id and the current time.
func New(eventType string, data json.RawMessage) Envelope {
	return Envelope{
		SpecVersion:     "1.0",
		ID:              rand.Text(),
		Source:          "/agentmesh",
		Type:            eventType,
		Time:            time.Now().UTC().Truncate(time.Millisecond),
		DataContentType: "application/json",
		Data:            data,
	}
}

// Encode returns the event as JSON. Data must be valid JSON.
func (e Envelope) Encode() []byte { return jsonx.MustMarshal(e) }

// Decode returns the data of a lifecycle event, for a type switch. It is a [contract.EnvironmentReply], a [contract.TurnStatusChange],
// a [contract.InteractionRequested], a [contract.Error] or an operation's reply.
// For a type of event that this release does not know, it is the [json.RawMessage].
func (e Envelope) Decode() (any, error) {
	return contract.DecodeEventData(lifecycleTypes, e.Type, e.Data)
}

// Reply returns the event that answers c with data, or with err if it is not nil.
func (c Command) Reply(data json.RawMessage, err error) Envelope {
	reply := New(ReplyType(c.Op), data)
	if err != nil {
		reply = New(TypeError, jsonx.MustMarshal(contract.Public(err)))
	}
	reply.CommandID, reply.TraceParent = c.ID, c.TraceParent
	return reply
}

// DecodeReply returns the data of an encoded reply, or the [*contract.Error] that it carries.
func DecodeReply(message []byte) (json.RawMessage, error) {
	var reply Envelope
	if err := jsonx.Unmarshal(message, &reply); err != nil {
		return nil, fmt.Errorf("the reply is not a CloudEvent: %w", err)
	}
	if reply.Type != TypeError {
		return reply.Data, nil
	}
	refusal := new(contract.Error)
	if err := jsonx.Unmarshal(reply.Data, refusal); err != nil {
		return nil, fmt.Errorf("the error reply is malformed: %w", err)
	}
	return nil, refusal
}
