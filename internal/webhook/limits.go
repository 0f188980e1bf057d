package webhook

import (
	"time"

	"github.com/agentmesh/agentmesh/contract"
)

// limits bound what one webhook can cost. Tests lower them.
type limits struct {
	// attemptTime bounds one request, from the dial to the end of the response.
	attemptTime time.Duration
	// kept bounds the deliveries of each status. Beyond it the oldest are forgotten, but for pending ones, which make new events wait.
	kept map[contract.DeliveryStatus]capacity
}

// capacity is a number of deliveries, and a total size of their bodies.
type capacity struct{ count, bytes int }

var defaultLimits = limits{
	attemptTime: 15 * time.Second,
	kept: map[contract.DeliveryStatus]capacity{
		contract.DeliveryPending:   {10_000, 64 << 20},
		contract.DeliveryFailed:    {10_000, 64 << 20},
		contract.DeliveryDelivered: {1_000, 8 << 20},
	},
}

const (
	// maxInFlight is how many requests one receiver gets at once.
	maxInFlight = 8
	// minFailureTime is how long a failed attempt keeps its place among those in flight. Every attempt costs a write,
	// so a receiver that refuses at once must not be tried as fast as its backlog allows.
	minFailureTime = 250 * time.Millisecond
	// maxResponseBytes bounds what is read of a response's header, and of its body.
	maxResponseBytes = 32 << 10
)
