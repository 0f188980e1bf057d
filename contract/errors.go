// Package contract defines what the mesh's clients, services and providers
// agree on: types, validation, digests, errors and state transitions. It does
// no I/O.
//
// The `is` tag on a field states the rule that [Decode] applies to it.
package contract

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"
)

// Code classifies an [Error]. Callers branch on it, never on the message.
type Code string

// The error codes, which are the same on every transport.
const (
	InvalidArgument     Code = "invalid_argument"
	CursorInvalid       Code = "cursor_invalid"
	Unauthenticated     Code = "unauthenticated"
	PermissionDenied    Code = "permission_denied"
	NotFound            Code = "not_found"
	FailedPrecondition  Code = "failed_precondition"
	Gone                Code = "gone"
	CursorExpired       Code = "cursor_expired"
	TooLarge            Code = "too_large"
	IdempotencyConflict Code = "idempotency_conflict"
	Unsupported         Code = "unsupported"
	ResourceExhausted   Code = "resource_exhausted"
	Internal            Code = "internal"
	ProviderFailed      Code = "provider_failed"
	OutcomeUnknown      Code = "outcome_unknown"
	Unavailable         Code = "unavailable"
	DeadlineExceeded    Code = "deadline_exceeded"
)

// Error is a refusal or failure that is safe to show to the caller.
type Error struct {
	Code    Code   `json:"code"`
	Message string `json:"message"`
	// Retryable says that the same request may succeed later.
	Retryable bool `json:"retryable"`
	// Field is the path of the member at fault, such as "input.egress.mode".
	Field   string       `json:"field,omitzero"`
	Details ErrorDetails `json:"details,omitzero"`
}

// ErrorDetails names what an [Error] is about.
type ErrorDetails struct {
	EnvironmentID string `json:"environmentId,omitzero"`
	RunID         string `json:"runId,omitzero"`
	// Differing lists the members in which a request differs from the first
	// one that used its key.
	Differing []string `json:"differing,omitzero"`
	// RetryAfter is when a tenant's limit may have room again.
	RetryAfter Millis `json:"retryAfterMs,omitzero"`
	// Reason tells apart errors that have the same code, such as token_expired or no_worker.
	Reason Reason `json:"reason,omitzero"`
}

// ErrorBody is how an [Error] travels over HTTP.
type ErrorBody struct {
	Error *Error `json:"error"`
}

// Errorf builds an Error that is retryable if its code is by nature temporary.
func Errorf(code Code, format string, args ...any) *Error {
	return &Error{
		Code:      code,
		Message:   fmt.Sprintf(format, args...),
		Retryable: code == Unavailable || code == DeadlineExceeded || code == ResourceExhausted,
	}
}

func (e *Error) Error() string { return string(e.Code) + ": " + e.Message }

// WithField names the member at fault and returns e.
func (e *Error) WithField(field string) *Error {
	e.Field = field
	return e
}

// WithEnvironment names the environment concerned and returns e.
func (e *Error) WithEnvironment(id string) *Error {
	e.Details.EnvironmentID = id
	return e
}

// WithRun names the run concerned and returns e.
func (e *Error) WithRun(id string) *Error {
	e.Details.RunID = id
	return e
}

// WithReason gives the error's reason and returns e.
func (e *Error) WithReason(reason Reason) *Error {
	e.Details.Reason = reason
	return e
}

// WithRetryAfter says when to try again and returns e.
func (e *Error) WithRetryAfter(pause time.Duration) *Error {
	e.Details.RetryAfter = max(1, ToMillis(pause))
	return e.WithRetry()
}

// WithRetry marks the error as retryable and returns e.
func (e *Error) WithRetry() *Error {
	e.Retryable = true
	return e
}

// CodeOf returns the code of the Error in err's chain, or "" if there is none.
func CodeOf(err error) Code {
	if e, ok := errors.AsType[*Error](err); ok {
		return e.Code
	}
	return ""
}

// Public returns what a caller may be told of err. The text of an untyped
// error is withheld: it belongs in the service's log.
func Public(err error) *Error {
	if e, ok := errors.AsType[*Error](err); ok {
		return e
	}
	if errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled) {
		return Errorf(Unavailable, "the mesh could not finish the request in time; send it again")
	}
	return Errorf(Internal, "the mesh failed unexpectedly; the cause is in its log")
}

// Conflict is the error for reusing a key with other content. It names the
// members that differ, and never their values.
func Conflict(keyField string, differing []string) *Error {
	err := Errorf(IdempotencyConflict,
		"this %s was first used for a request that differs in: %s; send that request again, or use a new one",
		keyField, strings.Join(differing, ", "))
	err.Details.Differing = differing
	return err
}

// DiskFull returns the refusal for a full disk, which is named by a phrase such as "the sandbox's disk".
func DiskFull(disk string) *Error {
	full := Errorf(ResourceExhausted, "%s is full; free some space on it, and try again", disk)
	full.Retryable = false // A full disk does not empty by itself.
	return full
}
