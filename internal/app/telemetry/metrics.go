// Package telemetry has the mesh's metrics and traces. Both belong to the process, whatever roles it plays.
package telemetry

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

var seconds = prometheus.ExponentialBuckets(0.001, 4, 10)

func counter(name, help string, labels ...string) *prometheus.CounterVec {
	return promauto.NewCounterVec(prometheus.CounterOpts{Name: "agentmesh_" + name + "_total", Help: help}, labels)
}

func gauge(name, help string, labels ...string) *prometheus.GaugeVec {
	return promauto.NewGaugeVec(prometheus.GaugeOpts{Name: "agentmesh_" + name, Help: help}, labels)
}

func timer(name, help string, labels ...string) *prometheus.HistogramVec {
	options := prometheus.HistogramOpts{Name: "agentmesh_" + name + "_seconds", Help: help, Buckets: seconds}
	return promauto.NewHistogramVec(options, labels)
}

// The metrics. Their help is their documentation.
var (
	Commands    = counter("commands", "Commands that a coordinator has answered, by error code or ok.", "tenant", "op", "code")
	CommandTime = timer("command", "Time to answer a command, with its waits.", "op")
	Statuses    = counter("statuses", "Environments and turns that have reached a status. A race can count one twice.",
		"tenant", "kind", "status")
	QueueWaiting = gauge("queue_waiting",
		"Messages that a queue has yet to deliver. Every process that serves it reports the same.", "queue")
	JobsActive    = gauge("jobs_active", "Jobs that a worker has in progress.", "provider", "kind")
	TurnsWaiting  = gauge("turns_waiting", "Turns that wait for an answer, and hold no slot meanwhile.", "provider")
	WarmAgents    = gauge("warm_agents", "Agents that a worker keeps running between turns.", "provider")
	JobFailures   = counter("job_failures", "Jobs that have failed and will be tried again.", "provider", "kind")
	Abandoned     = counter("abandoned", "Environments and turns that the mesh has given up.", "reason")
	ProviderCalls = counter("provider_calls", "Calls to a provider: ok, not_found, refused, throttled or unclear.",
		"provider", "call", "outcome")
	ProviderTime    = timer("provider_call", "Time of a call to a provider.", "provider", "call")
	SweptSandboxes  = counter("swept_sandboxes", "Orphaned and extra sandboxes that were deleted.", "provider")
	WebhookAttempts = counter("webhook_attempts", "Requests to receivers of webhooks: delivered or failed.", "tenant", "outcome")
	WebhookTime     = timer("webhook_attempt", "Time of a request to a receiver.", "outcome")
	WebhooksGivenUp = counter("webhook_given_up", "Deliveries that were given up: too_old or backlog_full.", "tenant", "reason")
	WebhookBacklog  = gauge("webhook_backlog",
		"Deliveries that wait for an attempt, at the webhooks that this coordinator sends to.", "tenant")
	PreviewRequests = counter("preview_requests", "Requests to previews: answered by the sandbox, or else the bridge's notice.", "outcome")
	Viewers         = gauge("viewers", "A bridge's open streams and sockets.", "transport")
)

// Since returns the seconds that have passed.
func Since(began time.Time) float64 { return time.Since(began).Seconds() }

// Hold counts one more in a gauge, until the returned function is called.
func Hold(gauges *prometheus.GaugeVec, labels ...string) (release func()) {
	held := gauges.WithLabelValues(labels...)
	held.Inc()
	return held.Dec
}
