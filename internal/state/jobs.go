package state

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/agentmesh/agentmesh/internal/natsx/jsio"
	"github.com/agentmesh/agentmesh/kv"
)

// Route says which workers can do a piece of work.
type Route struct {
	Provider string
	// Host is empty if any worker of the provider will do.
	Host string
}

func (r Route) tokens() string { return r.Provider + "." + cmp.Or(r.Host, "any") }

// JobKind separates the queues, so that long turns never hold up a create or a destroy.
type JobKind string

// The kinds of job.
const (
	EnvironmentJob JobKind = "env"
	TurnJob        JobKind = "turn"
	CheckpointJob  JobKind = "checkpoint"
)

// Job wakes a worker to look at a record. It is all in its subject, and grants nothing.
type Job struct {
	Route      Route
	Kind       JobKind
	Tenant, ID string
}

func (j Job) subject() string {
	return fmt.Sprintf("agentmesh.job.%s.%s.%s.%s", j.Route.tokens(), j.Kind, j.Tenant, j.ID)
}

// JobTarget returns the record that a message from [Store.JobQueue] is about.
func JobTarget(msg jetstream.Msg) (tenant, id string) {
	tokens := strings.Split(msg.Subject(), ".")
	return tokens[len(tokens)-2], tokens[len(tokens)-1]
}

func jobStream(replicas int) jetstream.StreamConfig {
	return jetstream.StreamConfig{
		Name:        "AGENTMESH_JOBS",
		Description: "Wakes workers. A record has at most one item in each queue.",
		Subjects:    []string{"agentmesh.job.>"},
		Retention:   jetstream.WorkQueuePolicy,
		Replicas:    replicas,
		AllowDirect: true,
		// A new item replaces the old one. Refusing it instead could lose a wake-up
		// to a worker that is just acknowledging the old.
		MaxMsgsPerSubject: 1,
		Duplicates:        5 * time.Second,
	}
}

// JobQueue returns the queue of one kind of job on one route.
func (s *Store) JobQueue(ctx context.Context, route Route, kind JobKind, ackWait time.Duration) (*jsio.Queue, error) {
	return s.jobs.Queue(ctx, jetstream.ConsumerConfig{
		Durable:       strings.ReplaceAll(route.tokens(), ".", "_") + "_" + string(kind),
		FilterSubject: Job{route, kind, "*", "*"}.subject(),
		AckWait:       ackWait,
	})
}

// enqueue queues a job unless a live worker holds it. Several processes that
// act on the same revision of a record queue it once.
func (s *Store) enqueue(ctx context.Context, job Job, lease kv.Lease, revision uint64) error {
	if held, err := lease.Held(ctx, s.WorkerAlive); held || err != nil {
		return err
	}
	msg := nats.NewMsg(job.subject())
	msg.Header.Set(jetstream.MsgIDHeader, fmt.Sprint(revision))
	return s.jobs.Publish(ctx, msg)
}

// WaitingJobs returns some of the ids of a tenant's jobs from a sequence on, each with its own.
func (s *Store) WaitingJobs(ctx context.Context, of Job, from uint64, limit int) (jobs []IndexEntry, _ error) {
	of.ID = "*"
	batch, err := s.jobs.Batch(ctx, of.subject(), from, limit)
	for _, message := range batch {
		jobs = append(jobs, IndexEntry{message.Subject[strings.LastIndexByte(message.Subject, '.')+1:], message.Sequence})
	}
	return jobs, err
}

// RemoveJob takes a job out of its queue, unless it was queued again after a sequence.
func (s *Store) RemoveJob(ctx context.Context, job Job, sequence uint64) error {
	return s.jobs.Remove(ctx, job.subject(), sequence)
}

// DropJobs removes a record's jobs from a route that nobody serves.
func (s *Store) DropJobs(ctx context.Context, route Route, tenant, id string) error {
	return s.jobs.Purge(ctx, Job{route, "*", tenant, id}.subject())
}
