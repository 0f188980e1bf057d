package telemetry

import (
	"context"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"
)

const traceParent = "traceparent"

// Span is a step of a trace. It does nothing unless traces are exported.
type Span struct{ span trace.Span }

// Start begins a span below that of ctx. Attributes are given as names and values in turn.
func Start(ctx context.Context, name string, attributes ...string) (context.Context, Span) {
	ctx, span := otel.Tracer("agentmesh").Start(ctx, name)
	for i := 0; span.IsRecording() && i+1 < len(attributes); i += 2 {
		span.SetAttributes(attribute.String("agentmesh."+attributes[i], attributes[i+1]))
	}
	return ctx, Span{span}
}

// End ends the span. failure is a word for what went wrong, or "". Never pass an error's text, which may quote what a
// caller sent.
func (s Span) End(failure string) {
	if failure != "" {
		s.span.SetStatus(codes.Error, failure)
	}
	s.span.End()
}

// Continue returns ctx within the trace that a W3C traceparent names, if it names one.
func Continue(ctx context.Context, parent string) context.Context {
	if parent == "" {
		return ctx
	}
	return propagation.TraceContext{}.Extract(ctx, propagation.MapCarrier{traceParent: parent})
}

// Parent returns the traceparent with which later work continues the span of ctx, or "" if that span is not recorded.
func Parent(ctx context.Context) string {
	if !trace.SpanFromContext(ctx).IsRecording() {
		return ""
	}
	carrier := propagation.MapCarrier{}
	propagation.TraceContext{}.Inject(ctx, carrier)
	return carrier[traceParent]
}
