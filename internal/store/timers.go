package store

import (
	"context"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/agentmesh/agentmesh/internal/natsx/jsio"
)

// A timer is a JetStream message schedule. Writing it again moves it.
// When it fires, the server puts a message on the due subject with the same key.
const (
	timerPrefix = "agentmesh.timer.at."
	duePrefix   = "agentmesh.timer.due."
)

// timers holds at most one timer for each key.
type timers struct{ stream jsio.Stream }

func openTimers(ctx context.Context, js jetstream.JetStream, replicas int) (timers, error) {
	stream, err := jsio.Ensure(ctx, js, jetstream.StreamConfig{
		Name:              "AGENTMESH_TIMERS",
		Description:       "When the reconciler must next look at each record",
		Subjects:          []string{timerPrefix + ">", duePrefix + ">"},
		Retention:         jetstream.WorkQueuePolicy,
		Replicas:          replicas,
		AllowMsgSchedules: true,
		AllowRollup:       true,
	})
	return timers{stream}, err
}

func (t timers) set(ctx context.Context, key string, at time.Time) error {
	timer := nats.NewMsg(timerPrefix + key)
	timer.Header.Set(jetstream.ScheduleHeader, "@at "+at.UTC().Format(time.RFC3339Nano))
	timer.Header.Set(jetstream.ScheduleTargetHeader, duePrefix+key)
	return t.stream.Publish(ctx, timer)
}

// due returns the queue of timers that have fired.
func (t timers) due(ctx context.Context, name string, ackWait time.Duration) (*jsio.Queue, error) {
	return t.stream.Queue(ctx, jetstream.ConsumerConfig{Durable: name, FilterSubject: duePrefix + ">", AckWait: ackWait})
}
