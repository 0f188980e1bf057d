package redact

import (
	"context"
	"errors"
	"slices"

	"github.com/agentmesh/agentmesh/contract"
)

type contextKey struct{}

// With returns a context that knows these secrets, besides those that ctx knows.
func With(ctx context.Context, secrets ...string) context.Context {
	if len(secrets) == 0 {
		return ctx
	}
	return context.WithValue(ctx, contextKey{}, slices.Concat(Known(ctx), secrets))
}

// Known returns the secrets that a context knows. The caller must not change them.
func Known(ctx context.Context) []string {
	secrets, _ := ctx.Value(contextKey{}).([]string)
	return secrets
}

// Error masks the secrets that ctx knows in an error's text, and in the message of a [contract.Error] in its chain.
// For [errors.Is] and [errors.As] the result is otherwise the same error.
func Error(ctx context.Context, err error) error {
	if err == nil {
		return nil
	}
	masker := New(Known(ctx)...)
	text := masker.Text(err.Error())
	if text == err.Error() {
		return err
	}
	masked := &maskedError{text: text, causes: []error{err}}
	if refusal, ok := errors.AsType[*contract.Error](err); ok {
		public := *refusal
		public.Message = masker.Text(refusal.Message)
		masked.causes = []error{&public, err}
	}
	return masked
}

type maskedError struct {
	text string
	// causes has the masked copy of a refusal first, so that errors.As finds it before the original.
	causes []error
}

func (e *maskedError) Error() string   { return e.text }
func (e *maskedError) Unwrap() []error { return e.causes }
