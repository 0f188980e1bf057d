package rest

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/model/redact"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
	"github.com/agentmesh/agentmesh/providers"
)

// StatusError is a response whose status is not 2xx. Unless it is classed further, it leaves the call's outcome unknown.
type StatusError struct {
	Status int
	Header http.Header
	Body   []byte
}

// Error leaves the body out, since a vendor may quote the request in it.
func (e *StatusError) Error() string {
	return fmt.Sprintf("the provider answered %d %s", e.Status, http.StatusText(e.Status))
}

// StatusOf returns the status of the response behind an error, or 0.
func StatusOf(err error) int {
	if failed, ok := errors.AsType[*StatusError](err); ok {
		return failed.Status
	}
	return 0
}

// AboutSandbox classes the error of a call whose path names a sandbox.
func AboutSandbox(err error) error {
	if StatusOf(err) == http.StatusNotFound {
		return providers.ErrNotFound
	}
	return OrThrottled(err)
}

// FromProxy classes the error of a call into a sandbox. A vendor's proxy fails
// alike for a sandbox that is dead and for one that it cannot reach, so this asks which.
func FromProxy(ctx context.Context, err error, inspector providers.Inspector, sandboxID string) error {
	if err == nil || ctx.Err() != nil || StatusOf(err) == http.StatusTooManyRequests {
		return OrThrottled(err)
	}
	if KnownDown(ctx, inspector, sandboxID) {
		return providers.ErrNotFound
	}
	return err
}

// StateOf returns a sandbox's state, given the error of looking it up and whether the vendor shows it as stopped.
func StateOf(stopped bool, lookupErr error) (providers.State, error) {
	switch {
	case errors.Is(lookupErr, providers.ErrNotFound):
		return providers.Absent, nil
	case lookupErr != nil:
		return "", lookupErr
	case stopped:
		return providers.Stopped, nil
	}
	return providers.Running, nil
}

// KnownDown reports whether the provider says that a sandbox is stopped or absent. It is false if the provider cannot say.
func KnownDown(ctx context.Context, inspector providers.Inspector, sandboxID string) bool {
	state, err := inspector.State(ctx, sandboxID)
	return err == nil && state != providers.Running
}

// UnlessGone returns nil in place of ErrNotFound.
func UnlessGone(err error) error {
	if errors.Is(err, providers.ErrNotFound) {
		return nil
	}
	return err
}

// OrThrottled turns status 429 into a *providers.Throttled. Other errors stay as they are.
func OrThrottled(err error) error {
	failed, ok := errors.AsType[*StatusError](err)
	if !ok || failed.Status != http.StatusTooManyRequests {
		return err
	}
	return failed.Throttled()
}

// OrRefused is [OrThrottled], but also turns any other status from 400 to 499, except 408, into a refusal.
func OrRefused(err error, provider string, secrets map[string]string) error {
	failed, ok := errors.AsType[*StatusError](OrThrottled(err))
	if !ok || failed.Status/100 != 4 || failed.Status == http.StatusRequestTimeout {
		return OrThrottled(err)
	}
	return failed.Refusal(provider, secrets)
}

// Throttled returns the pause that a response asks for, in Retry-After or in a header whose name begins with that.
func (e *StatusError) Throttled() *providers.Throttled {
	var throttled providers.Throttled
	for name, values := range e.Header {
		if !strings.HasPrefix(name, "Retry-After") {
			continue
		}
		if seconds, err := strconv.ParseFloat(values[0], 64); err == nil && seconds >= 0 {
			throttled.After = max(throttled.After, time.Duration(min(seconds, time.Hour.Seconds())*float64(time.Second)))
		} else if at, err := http.ParseTime(values[0]); err == nil {
			throttled.After = max(throttled.After, min(time.Until(at), time.Hour))
		}
	}
	return &throttled
}

// Refusal returns a definite refusal with the vendor's own message, in which the secrets are masked.
func (e *StatusError) Refusal(provider string, secrets map[string]string) *contract.Error {
	message := Explain(e.Body, secrets)
	if e.Status == http.StatusUnauthorized {
		message = "check the worker's API key"
	}
	return contract.Errorf(contract.ProviderFailed, "provider %s refused with status %d: %s", provider, e.Status, message)
}

// Explain returns the message in a vendor's error document, which may have any of the usual shapes. See [Quote].
func Explain(document []byte, secrets map[string]string) string {
	root, _ := jsonx.Parse(document)
	message := root.Get("message")
	if len(message.Items) > 0 {
		message = message.Items[0]
	}
	return Quote(cmp.Or(root.Get("error").Get("message").Text, message.Text, root.Get("error").Text), secrets)
}

// Quote makes a vendor's message fit for an error: it masks the secrets, and then shortens it.
func Quote(message string, secrets map[string]string) string {
	const maxMessageBytes = 512
	masked := redact.Secrets(cmp.Or(message, "no reason was given"), slices.Collect(maps.Values(secrets))...)
	return contract.Prefix(masked, maxMessageBytes)
}

// Unsupported refuses a value that the vendor cannot take as it is.
func Unsupported(field, message string) error {
	return contract.Errorf(contract.Unsupported, "%s", message).WithField(field)
}

// OfCreate classes the error of a create. One that never left this machine, or that the vendor turned down, is a refusal.
func OfCreate(err error, provider string, secrets map[string]string) error {
	if unreached := Unreached(err, provider); unreached != nil {
		return unreached
	}
	return OrRefused(err, provider, secrets)
}

// Unreached returns a refusal if a create's request cannot have left this machine, and otherwise nil.
func Unreached(err error, provider string) error {
	failed, ok := errors.AsType[*net.OpError](err)
	dialFailed := ok && failed.Op == "dial"
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	if !dialFailed && !untrusted {
		return nil
	}
	return contract.Errorf(contract.ProviderFailed,
		"provider %s cannot be reached; check the worker's network and apiUrl, and send the create again", provider).WithRetry()
}
