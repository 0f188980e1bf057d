package state

import (
	"context"
	"errors"
	"strings"

	"github.com/agentmesh/agentmesh/contract"
)

// Queues counts a tenant's jobs for some providers. A job is active once its queue has delivered it.
func (s *Store) Queues(ctx context.Context, tenant string, providers []contract.Provider) (queues []contract.Queue, _ error) {
	active, err := s.activeJobs(ctx, tenant)
	if err != nil {
		return nil, err
	}
	for _, provider := range providers {
		for _, kind := range []JobKind{EnvironmentJob, TurnJob, CheckpointJob} {
			all, err := s.jobs.Count(ctx, Job{Route{provider.Name, "*"}, kind, tenant, "*"}.subject(), 1)
			if err != nil {
				return nil, err
			}
			if taken := max(0, min(all, active[provider.Name+"."+string(kind)])); all > 0 {
				queues = append(queues, contract.Queue{Provider: provider.Name, Kind: string(kind), Waiting: all - taken, Active: taken})
			}
		}
	}
	return queues, nil
}

// activeJobs is by "<provider>.<kind>". The counts are taken one after another, so they can be off while jobs move.
func (s *Store) activeJobs(ctx context.Context, tenant string) (map[string]int, error) {
	stream, err := s.JetStream.Stream(ctx, s.jobs.Name())
	if err != nil {
		return nil, err
	}
	active, consumers := map[string]int{}, stream.ListConsumers(ctx)
	for consumer := range consumers.Info() {
		if consumer.NumAckPending == 0 || err != nil {
			continue
		}
		tokens := strings.Split(consumer.Config.FilterSubject, ".")
		job := Job{Route{tokens[2], tokens[3]}, JobKind(tokens[4]), tenant, "*"}
		var all, waiting int
		if all, err = s.jobs.Count(ctx, job.subject(), 1); err == nil {
			waiting, err = s.jobs.Count(ctx, job.subject(), consumer.Delivered.Stream+1)
		}
		active[job.Route.Provider+"."+string(job.Kind)] += all - waiting
	}
	return active, errors.Join(err, consumers.Err())
}
