package worker

import (
	"context"
	"errors"
	"time"

	"github.com/agentmesh/agentmesh/internal/app/telemetry"
	"github.com/agentmesh/agentmesh/internal/model/redact"
	"github.com/agentmesh/agentmesh/providers"
)

// measured makes one call to a provider, with its span and metrics. It masks the secrets that ctx knows in the call's error.
func measured(ctx context.Context, provider, name string, call func(context.Context) error) error {
	ctx, span := telemetry.Start(ctx, "provider."+name, "provider", provider)
	began := time.Now()
	err := redact.Error(ctx, call(ctx))
	outcome, failed := outcomeOfCall(err)
	if failed {
		span.End(outcome)
	} else {
		span.End("")
	}
	telemetry.ProviderCalls.WithLabelValues(provider, name, outcome).Inc()
	telemetry.ProviderTime.WithLabelValues(provider, name).Observe(telemetry.Since(began))
	return err
}

func outcomeOfCall(err error) (label string, failed bool) {
	switch {
	case err == nil:
		return "ok", false
	case errors.Is(err, providers.ErrNotFound):
		return "not_found", false
	case isThrottled(err):
		return "throttled", true
	case refusalIn(err) != nil:
		return "refused", true
	default:
		return "unclear", true
	}
}
