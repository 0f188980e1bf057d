package contract

import (
	"cmp"
	"encoding/json"
	"regexp"
	"slices"
	"time"

	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

// StartTurnRequest is the data of turn.start.
type StartTurnRequest struct {
	EnvironmentID string    `json:"environmentId" is:"required,id"`
	Turn          TurnInput `json:"turn" is:"required"`
	// Interrupt cancels the session's open turns, so that this one runs next. It is not part of the turn's identity.
	Interrupt bool `json:"interrupt,omitzero"`
	// InteractionTimeout is how long each of the agent's requests waits for its answer. It is not part of the turn's identity.
	InteractionTimeout Millis `json:"interactionTimeoutMs,omitzero" is:"min=1"`
	// Budget limits this turn. The environment's and the tenant's apply as well. It is not part of the turn's identity.
	Budget Budget `json:"budget,omitzero"`
}

// Check refuses an interrupt that has no session to interrupt.
func (r StartTurnRequest) Check() error {
	if r.Interrupt && r.Turn.SessionID == "" && r.Turn.ControlRef == nil {
		return violate("interrupt", "needs turn.sessionId, which names the session to interrupt")
	}
	return nil
}

// StartTurnReply answers turn.start, once the turn is admitted.
type StartTurnReply struct {
	ControlRef ControlRef `json:"controlRef"`
	Creation   Creation   `json:"creation"`
}

// TurnInput is one request to an agent.
type TurnInput struct {
	Prompt string `json:"prompt,omitzero" is:"bulk"`
	// Parts wins over Prompt.
	Parts []Part `json:"parts,omitzero" is:"bulk"`
	// TurnID names the turn within its environment. Without one, every call is a new turn.
	TurnID string `json:"turnId,omitzero" is:"id"`
	// SessionID orders turns: those of one session run one at a time.
	SessionID   string `json:"sessionId,omitzero" is:"id"`
	ExecutionID string `json:"executionId,omitzero" is:"id"`
	Model       string `json:"model,omitzero" is:"id"`
	Timeout     Millis `json:"timeoutMs,omitzero" is:"min=1"`
	// Detach changes nothing: every turn outlives its caller.
	Detach *bool `json:"detach,omitzero"`
	// ControlRef and LastEventID mark the call as a resend, which never starts work.
	ControlRef  *ControlRef `json:"controlRef,omitzero"`
	LastEventID string      `json:"lastEventId,omitzero" is:"id"`
	// Context is the caller's own note. It is part of the turn's identity.
	Context json.RawMessage `json:"context,omitzero"`
	// Interactions says which kinds of question the agent may ask.
	Interactions       map[string]bool `json:"interactions,omitzero"`
	ProviderOptions    TurnOptions     `json:"providerOptions,omitzero"`
	ContextTransfer    json.RawMessage `json:"contextTransfer,omitzero"`
	NativeContinuation json.RawMessage `json:"nativeContinuation,omitzero"`
}

// Check refuses a turn that contradicts itself, or that is too large for replies to repeat.
func (t TurnInput) Check() error {
	const maxInteractionKinds = 256
	if len(t.Interactions) > maxInteractionKinds {
		return violate("interactions", "has more than the limit of %d members", maxInteractionKinds)
	}
	if len(jsonx.MustMarshal(Turn{Prompt: t.Prompt, Parts: t.Parts, Context: t.Context})) > maxEchoedBytes {
		return jsonx.Oversize("", maxEchoedBytes)
	}
	for kind := range t.Interactions {
		if !interactionKind.MatchString(kind) {
			return violate("interactions", "has a member other than question, permission, plan or a dotted name")
		}
	}
	if ref := t.ControlRef; ref != nil && (disagree(ref.SessionID, t.SessionID) || disagree(ref.ExecutionID, t.ExecutionID)) {
		return violate("controlRef", "disagrees with the turn's sessionId or executionId")
	}
	backend := t.ProviderOptions.Backend
	if backend == nil {
		return nil
	}
	if disagree(t.Model, backend.Model.Model) {
		return violate("model", "disagrees with providerOptions.backend.model.model")
	}
	if t.Interactions != nil && backend.Interactions != nil && *backend.Interactions != *t.interactions() {
		return violate("interactions", "disagrees with providerOptions.backend.interactions")
	}
	return nil
}

var interactionKind = regexp.MustCompile(`^(question|permission|plan|[^.]+(\.[^.]+)+)$`)

// Options returns the turn's backend options, with its own model and interactions folded in.
func (t TurnInput) Options() (options BackendOptions) {
	if t.ProviderOptions.Backend != nil {
		options = *t.ProviderOptions.Backend
	}
	options.Model.Model = cmp.Or(options.Model.Model, t.Model)
	if options.Interactions == nil {
		options.Interactions = t.interactions()
	}
	return options
}

func (t TurnInput) interactions() *BackendInteractions {
	return &BackendInteractions{
		Permission: t.Interactions["permission"],
		Question:   t.Interactions["question"],
		Plan:       t.Interactions["plan"],
	}
}

// disagree reports whether two optional values are both given and differ.
func disagree(a, b string) bool { return a != "" && b != "" && a != b }

// Part is a piece of a turn's input: text, a file or an image.
type Part struct {
	Type      string `json:"type" is:"required,oneof=text|file|image"`
	Text      string `json:"text,omitzero"`
	Filename  string `json:"filename,omitzero"`
	MediaType string `json:"mediaType,omitzero"`
	URL       string `json:"url,omitzero"`
	Path      string `json:"path,omitzero"`
	Content   string `json:"content,omitzero"`
}

// Check allows each type of part its own members only.
func (p Part) Check() error {
	switch {
	case p.Type == "text" && p != Part{Type: p.Type, Text: p.Text}:
		return violate("", "is a text part, which takes only text")
	case p.Type != "text" && p.Text != "":
		return violate("text", "belongs to text parts only")
	case p.Type == "image" && p.Content != "":
		return violate("content", "belongs to file parts only")
	}
	return nil
}

// ControlRef names one execution of a turn. The mesh always fills every
// member, which makes the ref exact.
type ControlRef struct {
	RunID         string `json:"runId" is:"required,id"`
	Provider      string `json:"provider" is:"required,id"`
	EnvironmentID string `json:"environmentId" is:"required,id"`
	SessionID     string `json:"sessionId,omitzero" is:"id"`
	ExecutionID   string `json:"executionId,omitzero" is:"id"`
	RequestDigest string `json:"requestDigest,omitzero" is:"digest"`
}

// Exact reports whether every member is set.
func (r ControlRef) Exact() bool {
	return r.SessionID != "" && r.ExecutionID != "" && r.RequestDigest != ""
}

// Selects reports whether every member that r sets equals that of exact.
func (r ControlRef) Selects(exact ControlRef) bool {
	return r.RunID == exact.RunID && r.Provider == exact.Provider && r.EnvironmentID == exact.EnvironmentID &&
		!disagree(r.SessionID, exact.SessionID) && !disagree(r.ExecutionID, exact.ExecutionID) &&
		!disagree(r.RequestDigest, exact.RequestDigest)
}

// TurnStatus is a stage in a turn's life.
type TurnStatus string

// The statuses of a turn.
const (
	TurnQueued    TurnStatus = "queued"
	TurnStarting  TurnStatus = "starting"
	TurnRunning   TurnStatus = "running"
	TurnCompleted TurnStatus = "completed"
	TurnFailed    TurnStatus = "failed"
	TurnCancelled TurnStatus = "cancelled"
)

var turnTransitions = map[TurnStatus][]TurnStatus{
	"":           {TurnQueued},
	TurnQueued:   {TurnStarting, TurnFailed, TurnCancelled},
	TurnStarting: {TurnRunning, TurnFailed, TurnCancelled},
	TurnRunning:  {TurnCompleted, TurnFailed, TurnCancelled},
}

// CanBecome reports whether next may directly follow s.
func (s TurnStatus) CanBecome(next TurnStatus) bool { return slices.Contains(turnTransitions[s], next) }

// Ended reports whether the turn has its outcome.
func (s TurnStatus) Ended() bool { return s == TurnCompleted || s == TurnFailed || s == TurnCancelled }

// Turn is a turn as its tenant sees it. It answers turn.get.
type Turn struct {
	ControlRef ControlRef      `json:"controlRef"`
	TurnID     string          `json:"turnId,omitzero"`
	Prompt     string          `json:"prompt,omitzero"`
	Parts      []Part          `json:"parts,omitzero"`
	Context    json.RawMessage `json:"context,omitzero"`
	Status     TurnStatus      `json:"status"`
	CreatedAt  time.Time       `json:"createdAt"`
	EndedAt    time.Time       `json:"endedAt,omitzero"`
	Result     *Result         `json:"result,omitzero"`
	// Undone says that a restore has taken the turn's work back, and that none has brought it back since.
	Undone bool `json:"undone,omitzero"`
	// UndoneBy is the undoSnapshotId of that restore, if restoring it would bring the work back.
	UndoneBy string `json:"undoneBy,omitzero"`
	// PendingInteractions are the agent's unanswered requests, oldest first, as many as fit in the reply.
	PendingInteractions []InteractionRequest `json:"pendingInteractions"`
}

// TurnStatusChange is the data of a turn's status event.
type TurnStatusChange struct {
	ControlRef ControlRef `json:"controlRef"`
	Status     TurnStatus `json:"status"`
	TurnID     string     `json:"turnId,omitzero"`
	// Result comes with the last status. Its text is cut at 8 KiB, and turn.get has more.
	Result *Result `json:"result,omitzero"`
}

// InteractionRequested is the data of the lifecycle event that announces an agent's request.
type InteractionRequested struct {
	ControlRef ControlRef         `json:"controlRef"`
	Request    InteractionRequest `json:"request"`
}

// GetTurnRequest is the data of turn.get.
type GetTurnRequest struct {
	RunID string `json:"runId" is:"required,id"`
}

// ListTurnsRequest is the data of turn.list.
type ListTurnsRequest struct {
	// Without EnvironmentID, the list has the turns of all the tenant's environments.
	EnvironmentID string     `json:"environmentId,omitzero" is:"id"`
	SessionID     string     `json:"sessionId,omitzero" is:"id"`
	Status        TurnStatus `json:"status,omitzero" is:"oneof=queued|starting|running|completed|failed|cancelled"`
	Limit         int        `json:"limit,omitzero" is:"min=1"`
	Cursor        string     `json:"cursor,omitzero"`
	// NewestFirst turns the order round. Send it with every page.
	NewestFirst bool `json:"newestFirst,omitzero"`
}

// Check refuses a session without its environment.
func (r ListTurnsRequest) Check() error {
	if r.SessionID != "" && r.EnvironmentID == "" {
		return violate("environmentId", "is required with sessionId, since each environment has sessions of its own")
	}
	return nil
}

// ListTurnsReply is a page of turns, in the order of their admission or its reverse. With the status failed, the order is that of
// their failures. Only a missing NextCursor ends the list.
type ListTurnsReply struct {
	Turns      []Turn `json:"turns"`
	NextCursor string `json:"nextCursor,omitzero"`
}
