package store

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/natsx/jsio"
	"github.com/agentmesh/agentmesh/kv"
)

// JobKind separates the queues, so that long turns never hold up a create or a destroy.
type JobKind string

// The kinds of job.
const (
	EnvironmentJob JobKind = "env"
	TurnJob        JobKind = "turn"
	CheckpointJob  JobKind = "checkpoint"
)

// Job tells a worker to look at a record. It has no content besides its subject, and gives the worker no rights:
// the record says what is to be done, and its lease says who may do it.
type Job struct {
	Route model.Route
	Kind  JobKind
	RecordID
	// Round tells apart jobs that are queued for the same revision of a record, but on different occasions.
	Round uint64
}

// NewJob returns the job of a record.
func NewJob(route model.Route, kind JobKind, tenant, id string) Job {
	return Job{Route: route, Kind: kind, RecordID: RecordID{Tenant: tenant, ID: id}}
}

// JobIn returns the record that a message from [Jobs.Queue] is about.
func JobIn(msg jetstream.Msg) RecordID { return recordIDIn(msg.Subject()) }

func (j Job) subject() string {
	return fmt.Sprintf("agentmesh.job.%s.%s.%s.%s", j.Route.Tokens(), j.Kind, j.Tenant, j.ID)
}

// Jobs holds the workers' queues: one for each route and kind of job.
type Jobs struct {
	js      jetstream.JetStream
	stream  jsio.Stream
	workers Workers
}

func openJobs(ctx context.Context, js jetstream.JetStream, replicas int, workers Workers) (Jobs, error) {
	stream, err := jsio.Ensure(ctx, js, jetstream.StreamConfig{
		Name:        "AGENTMESH_JOBS",
		Description: "Wakes workers. A record has at most one item in each queue.",
		Subjects:    []string{"agentmesh.job.>"},
		Retention:   jetstream.WorkQueuePolicy,
		Replicas:    replicas,
		AllowDirect: true,
		// A new job replaces the record's old one. If it were refused instead,
		// a worker that is just acknowledging the old job would never learn of the new.
		MaxMsgsPerSubject: 1,
		Duplicates:        5 * time.Second,
	})
	return Jobs{js: js, stream: stream, workers: workers}, err
}

// Queue returns the queue of one kind of job on one route.
func (s Jobs) Queue(ctx context.Context, route model.Route, kind JobKind, ackWait time.Duration) (*jsio.Queue, error) {
	return s.stream.Queue(ctx, jetstream.ConsumerConfig{
		Durable:       strings.ReplaceAll(route.Tokens(), ".", "_") + "_" + string(kind),
		FilterSubject: NewJob(route, kind, "*", "*").subject(),
		AckWait:       ackWait,
	})
}

// Enqueue queues the job of a record that has the given lease and revision, unless a live worker holds that lease.
// If several processes act on the same revision, the job is queued once.
func (s Jobs) Enqueue(ctx context.Context, job Job, lease kv.Lease, revision uint64) error {
	if held, err := lease.Held(ctx, s.workers.Alive); held || err != nil {
		return err
	}
	msg := nats.NewMsg(job.subject())
	msg.Header.Set(jetstream.MsgIDHeader, fmt.Sprint(revision, ".", job.Round))
	return s.stream.Publish(ctx, msg)
}

// Waiting returns up to limit of a tenant's jobs in one queue, from a position on.
func (s Jobs) Waiting(ctx context.Context, route model.Route, kind JobKind, tenant string, from uint64, limit int) ([]Entry, error) {
	batch, err := s.stream.Batch(ctx, NewJob(route, kind, tenant, "*").subject(), from, limit)
	var jobs []Entry
	for _, message := range batch {
		jobs = append(jobs, Entry{ID: lastToken(message.Subject), Position: message.Sequence})
	}
	return jobs, err
}

// Remove takes the job at a position out of its queue. A record that was queued again meanwhile keeps its new job.
func (s Jobs) Remove(ctx context.Context, position uint64) error {
	return s.stream.Delete(ctx, position)
}

// Drop removes a record's jobs from a route that no worker serves.
func (s Jobs) Drop(ctx context.Context, route model.Route, tenant, id string) error {
	return s.stream.Purge(ctx, NewJob(route, "*", tenant, id).subject())
}

// Count counts a tenant's jobs for the given providers. A job is active once its queue has delivered it.
// The counts are taken one after another, so they can be off while jobs move.
func (s Jobs) Count(ctx context.Context, tenant string, of []contract.Provider) ([]contract.Queue, error) {
	active, err := s.countActive(ctx, tenant)
	if err != nil {
		return nil, err
	}
	var queues []contract.Queue
	for _, provider := range of {
		for _, kind := range []JobKind{EnvironmentJob, TurnJob, CheckpointJob} {
			everyHost := model.Route{Provider: provider.Name, Host: "*"}
			all, err := s.stream.Count(ctx, NewJob(everyHost, kind, tenant, "*").subject(), 1)
			if err != nil {
				return nil, err
			}
			if all == 0 {
				continue
			}
			taken := max(0, min(all, active[providerQueue{provider.Name, kind}]))
			queues = append(queues, contract.Queue{Provider: provider.Name, Kind: string(kind), Waiting: all - taken, Active: taken})
		}
	}
	return queues, nil
}

// providerQueue stands for the queues of one kind of job on all of a provider's hosts.
type providerQueue struct {
	provider string
	kind     JobKind
}

func (s Jobs) countActive(ctx context.Context, tenant string) (map[providerQueue]int, error) {
	stream, err := s.js.Stream(ctx, s.stream.Name())
	if err != nil {
		return nil, err
	}
	var consumers []*jetstream.ConsumerInfo
	lister := stream.ListConsumers(ctx)
	for consumer := range lister.Info() {
		if consumer.NumAckPending > 0 {
			consumers = append(consumers, consumer)
		}
	}
	active := map[providerQueue]int{}
	for _, consumer := range consumers {
		tokens := strings.Split(consumer.Config.FilterSubject, ".") // agentmesh.job.<provider>.<host>.<kind>.*.*
		job := NewJob(model.Route{Provider: tokens[2], Host: tokens[3]}, JobKind(tokens[4]), tenant, "*")
		all, err := s.stream.Count(ctx, job.subject(), 1)
		if err != nil {
			return nil, err
		}
		waiting, err := s.stream.Count(ctx, job.subject(), consumer.Delivered.Stream+1)
		if err != nil {
			return nil, err
		}
		active[providerQueue{job.Route.Provider, job.Kind}] += all - waiting
	}
	return active, lister.Err()
}
