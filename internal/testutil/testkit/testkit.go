// Package testkit has the assertions and waits that all tests share.
package testkit

import (
	"context"
	"errors"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/agentmesh/agentmesh/contract"
)

// Timeout bounds any one wait in a test. It is generous: only a failing test reaches it.
const Timeout = 90 * time.Second

// Context returns a context that ends with the test, or after Timeout.
func Context(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), Timeout)
	t.Cleanup(cancel)
	return ctx
}

// Eventually polls until a condition holds, and ends the test if that takes longer than Timeout.
// It polls less often the longer it has waited, so that waiting tests leave the CPU to the others.
func Eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	const shortestPause, longestPause = 5 * time.Millisecond, 200 * time.Millisecond
	began := time.Now()
	for !holds() {
		waited := time.Since(began)
		if waited > Timeout {
			t.Fatalf("gave up waiting until %s", what)
		}
		time.Sleep(min(max(waited/10, shortestPause), longestPause))
	}
}

// Must ends the test on an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Equal reports a difference between two values.
func Equal[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if reflect.DeepEqual(got, want) { // cmp takes minutes over megabytes under the race detector.
		return
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%.2000s", what, diff)
	}
}

// Contains reports each wanted text that is missing from a text.
func Contains(t testing.TB, what, text string, wanted ...string) {
	t.Helper()
	for _, want := range wanted {
		if !strings.Contains(text, want) {
			t.Errorf("%s lacks %q: %.2000s", what, want, text)
		}
	}
}

// Refused ends the test unless err is a refusal with the given code, which it returns.
func Refused(t testing.TB, err error, code contract.Code) contract.Error {
	t.Helper()
	refusal, ok := errors.AsType[*contract.Error](err)
	if !ok || refusal.Code != code {
		t.Fatalf("got %v, want a refusal with the code %s", err, code)
	}
	return *refusal
}
