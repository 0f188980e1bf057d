package contract

// CancelRequest is the data of turn.cancel: either RunID alone, or the
// digest-bound form that [NewCancelRequest] builds.
type CancelRequest struct {
	RunID         string      `json:"runId,omitzero" is:"id"`
	OperationID   string      `json:"operationId,omitzero" is:"id"`
	Run           *ControlRef `json:"run,omitzero"`
	Reason        string      `json:"reason,omitzero" is:"min=1,max=2048"`
	RequestDigest string      `json:"requestDigest,omitzero" is:"digest"`
}

// NewCancelRequest binds a cancellation to one exact run. The reason may be empty.
func NewCancelRequest(operationID string, run ControlRef, reason string) CancelRequest {
	request := CancelRequest{OperationID: operationID, Run: &run, Reason: reason}
	request.RequestDigest = digestOfStruct(request)
	return request
}

// Check requires one form or the other, and a digest that matches.
func (r CancelRequest) Check() error {
	bound := r.Run != nil || r.OperationID != "" || r.RequestDigest != ""
	switch {
	case bound == (r.RunID != ""):
		return violate("runId", "or else operationId, run and requestDigest are required, but not both")
	case !bound:
		return nil
	case r.OperationID == "":
		return violate("operationId", "is required")
	case r.Run == nil || !r.Run.Exact():
		return violate("run", "must be the whole controlRef that turn.start returned")
	case r.RequestDigest != NewCancelRequest(r.OperationID, *r.Run, r.Reason).RequestDigest:
		return violate("requestDigest", "must be the digest of operationId, run and reason")
	}
	return nil
}

// CancelStatus says whether a cancellation's operation id was new.
type CancelStatus string

// The values of CancelStatus.
const (
	CancelAccepted CancelStatus = "accepted"
	CancelReplayed CancelStatus = "replayed"
	CancelConflict CancelStatus = "conflict"
)

// CancelEffect says what has become of the turn.
type CancelEffect string

// The values of CancelEffect.
const (
	// EffectRequested means that the turn is being stopped; its log will say how it ended.
	EffectRequested CancelEffect = "cancel_requested"
	// EffectCancelled means that the turn has ended as cancelled.
	EffectCancelled CancelEffect = "cancelled"
	// EffectNotLive means that the turn had already completed or failed.
	EffectNotLive CancelEffect = "not_live"
	// EffectUnknown accompanies a conflict.
	EffectUnknown CancelEffect = "unknown"
)

// CancelReply answers turn.cancel.
type CancelReply struct {
	OperationID   string       `json:"operationId"`
	RequestDigest string       `json:"requestDigest"`
	Run           ControlRef   `json:"run"`
	Status        CancelStatus `json:"status"`
	Effect        CancelEffect `json:"effect"`
	// ExistingRequestDigest accompanies a conflict.
	ExistingRequestDigest string `json:"existingRequestDigest,omitzero"`
	Message               string `json:"message,omitzero"`
}
