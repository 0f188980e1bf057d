package contract

import (
	"encoding/json"
	"strings"

	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

// The kinds of interaction. An agent raises only those that its turn has enabled.
const (
	// InteractionPermission asks whether a tool may run.
	InteractionPermission = "permission"
	// InteractionQuestion asks for the values of its fields.
	InteractionQuestion = "question"
	// InteractionPlan asks for the review of the Markdown in its body. An accepted answer without feedback approves the plan.
	InteractionPlan = "plan"
)

// The names of a plan's fields. A plan has only those that its agent can use.
const (
	// PlanModeField is a select field with the agent's ways to go on. Its default is the way that allows nothing new.
	// If the agent offers no such way, the field is required.
	PlanModeField = "mode"
	// PlanFeedbackField is a text that sends the plan back to the agent, without approving it.
	PlanFeedbackField = "feedback"
)

// The name of a permission's one field, and the grants that answer it.
const (
	GrantField        = "grant"
	GrantDeny         = "deny"
	GrantAllowOnce    = "allow_once"
	GrantAllowSession = "allow_session"
	GrantAllowAlways  = "allow_always"
)

// Outcome says how an interaction was answered.
type Outcome string

// The values of Outcome. Only an accepted answer has data.
const (
	OutcomeAccepted  Outcome = "accepted"
	OutcomeDeclined  Outcome = "declined"
	OutcomeCancelled Outcome = "cancelled"
)

// InteractionRequest is something that an agent asks and waits for.
type InteractionRequest struct {
	ID         string              `json:"id"`
	Kind       string              `json:"kind"`
	Title      string              `json:"title"`
	Body       string              `json:"body,omitzero"`
	Subject    *InteractionSubject `json:"subject,omitzero"`
	AnswerSpec AnswerSpec          `json:"answerSpec"`
	// ResponseScopes says how far a grant may reach: "interaction", which is the default, "session" or "persistent".
	ResponseScopes []string `json:"responseScopes,omitzero"`
	// AllowedOutcomes defaults to all.
	AllowedOutcomes []Outcome      `json:"allowedOutcomes,omitzero"`
	Default         *DefaultAnswer `json:"default,omitzero"`
	Timeout         Millis         `json:"timeoutMs,omitzero"`
	OnTimeout       string         `json:"onTimeout,omitzero"`
	// Binding has no RequestDigest of its own.
	Binding InteractionBinding `json:"binding"`
	// RequestDigest is the digest of all the other members.
	RequestDigest string `json:"requestDigest,omitzero"`
}

// InteractionSubject is what a request is about. Its type is tool, command, file or resource.
type InteractionSubject struct {
	Type     string          `json:"type"`
	ToolName string          `json:"toolName,omitzero"`
	Input    json.RawMessage `json:"input,omitzero"`
	Command  string          `json:"command,omitzero"`
	Path     string          `json:"path,omitzero"`
	Preview  string          `json:"preview,omitzero"`
	URI      string          `json:"uri,omitzero"`
}

// DefaultAnswer is what an agent is told when nobody answers in time.
type DefaultAnswer struct {
	Outcome Outcome         `json:"outcome"`
	Data    json.RawMessage `json:"data,omitzero"`
}

// InteractionBinding ties an interaction to one execution of a turn.
type InteractionBinding struct {
	RunID         string `json:"runId" is:"required,id"`
	Provider      string `json:"provider,omitzero" is:"required,id"`
	EnvironmentID string `json:"environmentId,omitzero" is:"required,id"`
	SessionID     string `json:"sessionId,omitzero" is:"required,id"`
	ExecutionID   string `json:"executionId,omitzero" is:"required,id"`
	InteractionID string `json:"interactionId" is:"required,id"`
	// RequestDigest is the digest of the request that the command answers.
	RequestDigest string `json:"requestDigest,omitzero" is:"required,digest"`
}

// Bind returns the binding of one of the run's interactions.
func (r ControlRef) Bind(interactionID string) InteractionBinding {
	return InteractionBinding{
		RunID: r.RunID, Provider: r.Provider, EnvironmentID: r.EnvironmentID,
		SessionID: r.SessionID, ExecutionID: r.ExecutionID, InteractionID: interactionID,
	}
}

// WithDigest returns the request with its RequestDigest computed.
func (r InteractionRequest) WithDigest() InteractionRequest {
	r.RequestDigest = ""
	r.RequestDigest = digestOfStruct(r)
	return r
}

// InteractionResponse answers a request.
type InteractionResponse struct {
	ID      string  `json:"id" is:"required,id"`
	Outcome Outcome `json:"outcome" is:"required,oneof=accepted|declined|cancelled"`
	// Data is an object with a member for each field that is answered.
	Data json.RawMessage `json:"data,omitzero"`
}

// NewGrant answers the permission request with the given id.
func NewGrant(id, grant string) InteractionResponse {
	return InteractionResponse{ID: id, Outcome: OutcomeAccepted, Data: jsonx.MustMarshal(map[string][]string{GrantField: {grant}})}
}

// Grant returns what a valid answer to a permission request grants.
func (r InteractionResponse) Grant() string {
	data, _ := jsonx.Parse(r.Data)
	if grants := data.Get(GrantField).Items; r.Outcome == OutcomeAccepted && len(grants) == 1 {
		return grants[0].Text
	}
	return GrantDeny
}

// Feedback returns the changes that an answer to a plan asks for, or "".
func (r InteractionResponse) Feedback() string {
	data, _ := jsonx.Parse(r.Data)
	return strings.TrimSpace(data.Get(PlanFeedbackField).Text)
}

// ApprovesPlan reports whether a valid answer to a plan lets the agent carry it out.
func (r InteractionResponse) ApprovesPlan() bool {
	return r.Outcome == OutcomeAccepted && r.Feedback() == ""
}

// RespondRequest is the data of interaction.respond: either RunID and Response,
// or the digest-bound form that [NewRespondRequest] builds.
type RespondRequest struct {
	RunID         string              `json:"runId,omitzero" is:"id"`
	OperationID   string              `json:"operationId,omitzero" is:"id"`
	Binding       *InteractionBinding `json:"binding,omitzero"`
	Response      InteractionResponse `json:"response" is:"required"`
	CommandDigest string              `json:"commandDigest,omitzero" is:"digest"`
}

// NewRespondRequest binds an answer to exactly the request that was shown.
func NewRespondRequest(operationID string, asked InteractionRequest, response InteractionResponse) RespondRequest {
	binding := asked.Binding
	binding.RequestDigest = asked.RequestDigest
	return RespondRequest{
		OperationID:   operationID,
		Binding:       &binding,
		Response:      response,
		CommandDigest: commandDigest(binding, response),
	}
}

func commandDigest(binding InteractionBinding, response InteractionResponse) string {
	return digestOfStruct(RespondRequest{Binding: &binding, Response: response})
}

// Check requires one form or the other, and a digest that matches.
func (r RespondRequest) Check() error {
	bound := r.Binding != nil || r.OperationID != "" || r.CommandDigest != ""
	switch {
	case bound == (r.RunID != ""):
		return violate("runId", "or else operationId, binding and commandDigest are required, but not both")
	case !bound:
		return nil
	case r.OperationID == "":
		return violate("operationId", "is required")
	case r.Binding == nil:
		return violate("binding", "is required")
	case r.CommandDigest != commandDigest(*r.Binding, r.Response):
		return violate("commandDigest", "must be the digest of binding and response")
	}
	return nil
}

// RespondStatus says what became of an answer.
type RespondStatus string

// The values of RespondStatus.
const (
	// RespondAccepted is the status of the first valid answer, and of every repeat with its operation id.
	RespondAccepted RespondStatus = "accepted"
	// RespondAlreadySame means that the same answer was already accepted under another operation id.
	RespondAlreadySame      RespondStatus = "already_resolved_same"
	RespondAlreadyDifferent RespondStatus = "already_resolved_different"
	// RespondInvalid leaves the request open.
	RespondInvalid            RespondStatus = "invalid_response"
	RespondUnknownRun         RespondStatus = "unknown_run"
	RespondBindingMismatch    RespondStatus = "binding_mismatch"
	RespondUnknownInteraction RespondStatus = "unknown_interaction"
	RespondExpired            RespondStatus = "expired"
	// RespondCancelled means that the agent no longer waits, as when its turn has ended.
	RespondCancelled RespondStatus = "cancelled"
	// RespondTransportFailure means that the answer could not be brought to the agent.
	RespondTransportFailure RespondStatus = "transport_failure"
)

// RespondReply answers interaction.respond.
type RespondReply struct {
	OperationID   string             `json:"operationId,omitzero"`
	Binding       InteractionBinding `json:"binding"`
	CommandDigest string             `json:"commandDigest,omitzero"`
	Status        RespondStatus      `json:"status"`
	Message       string             `json:"message,omitzero"`
	// Retryable accompanies a transport failure.
	Retryable *bool `json:"retryable,omitzero"`
}

// Taken reports whether the agent gets this answer.
func (r RespondReply) Taken() bool {
	return r.Status == RespondAccepted || r.Status == RespondAlreadySame
}
