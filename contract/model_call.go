package contract

import "github.com/agentmesh/agentmesh/internal/util/jsonx"

// EventUsage reports one call of a model that has ended. Its data is a [ModelCall].
const EventUsage = "usage"

// The codes of the gateway's warnings.
const (
	// WarningModelError is for a model that answered 401, 429 or 5xx, or could not be reached.
	WarningModelError = "model_error"
	// WarningUsageUnknown is for a reply whose usage could not be read.
	WarningUsageUnknown = "usage_unknown"
	// WarningCallRefused is for a call that was not sent, because a budget could not have been enforced on it.
	WarningCallRefused = "call_refused"
)

// ModelCall is the data of a usage event.
type ModelCall struct {
	Model string `json:"model,omitzero"`
	// HTTPStatus is absent if the call was cut before the model answered.
	HTTPStatus int `json:"httpStatus,omitzero"`
	// Usage is that of this call alone.
	Usage Usage `json:"usage"`
	// Incomplete says that the reply was cut or could not be read, so that the call spent more than Usage shows.
	Incomplete bool `json:"incomplete,omitzero"`
}

// UsageEvent reports a call. The event has no usage of its own, so a reader that adds up those of all events counts nothing twice.
func UsageEvent(call ModelCall) Event { return Event{Type: EventUsage, Data: jsonx.MustMarshal(call)} }

// ModelCall returns the call that the event reports, if it does.
func (e Event) ModelCall() (ModelCall, bool) { return dataOf[ModelCall](e, EventUsage) }
