package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/agentmesh/agentmesh/internal/natsx/natsconf"
)

// The floor is the least that JetStream must do for the same work: one process, nats.go alone, and nothing parsed or sealed.
const (
	floorCreate = "floor.create."
	floorReplay = "floor.replay."
	floorJobs   = "floor.job."
	floorLogs   = "floor.log."
	floorBucket = "floor"
	floorShards = 16
)

// startFloor returns a connection on which the floor's subjects are served.
func (l *lab) startFloor() (*nats.Conn, error) {
	server, js, err := l.startNATS(syncAlways)
	if err != nil {
		return nil, err
	}
	_, err = l.start("floor", l.role("floor", server.url(natsconf.MeshUser)), func() bool {
		_, err := js.Conn().Request(floorReplay+"none", nil, time.Second)
		return err == nil
	})
	return js.Conn(), err
}

func serveFloor(args []string) error {
	ctx := context.Background()
	conn, err := nats.Connect(args[0])
	if err != nil {
		return err
	}
	js, _ := jetstream.New(conn) // It fails only on an option.
	records, err := js.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: floorBucket})
	if err != nil {
		return err
	}
	jobs, err := js.CreateStream(ctx, jetstream.StreamConfig{
		Name: "FLOOR_JOBS", Subjects: []string{floorJobs + "*"}, Retention: jetstream.WorkQueuePolicy,
	})
	if err != nil {
		return err
	}
	queue, err := jobs.CreateConsumer(ctx, jetstream.ConsumerConfig{Durable: "workers"})
	if err != nil {
		return err
	}
	// The load bounds these goroutines, and a failure ends the process.
	failed := make(chan error)
	spawn := func(step func() error) {
		go func() {
			if err := step(); err != nil {
				failed <- err
			}
		}()
	}
	_, consumeErr := queue.Consume(func(job jetstream.Msg) { spawn(func() error { return work(ctx, conn, records, job) }) })
	_, createErr := conn.Subscribe(floorCreate+"*", func(request *nats.Msg) {
		spawn(func() error { return claim(ctx, js, records, request) })
	})
	_, replayErr := conn.Subscribe(floorReplay+"*", func(request *nats.Msg) {
		spawn(func() error { return replay(conn, request) })
	})
	if err := errors.Join(consumeErr, createErr, replayErr); err != nil {
		return err
	}
	return <-failed
}

func claim(ctx context.Context, js jetstream.JetStream, records jetstream.KeyValue, request *nats.Msg) error {
	key := strings.TrimPrefix(request.Subject, floorCreate)
	revision, err := records.Create(ctx, key, request.Data)
	if err != nil {
		return err
	}
	_, err = js.Publish(ctx, floorJobs+key, fmt.Append(nil, revision, " ", request.Reply))
	return err
}

// work takes the lease, marks the record ready, and replies.
func work(ctx context.Context, conn *nats.Conn, records jetstream.KeyValue, job jetstream.Msg) error {
	claimed, reply, _ := strings.Cut(string(job.Data()), " ")
	revision, err := strconv.ParseUint(claimed, 10, 64)
	if err != nil {
		return err
	}
	for range 2 {
		revision, err = records.Update(ctx, strings.TrimPrefix(job.Subject(), floorJobs), requestBody, revision)
		if err != nil {
			return err
		}
	}
	if err := conn.Publish(reply, requestBody); err != nil {
		return err
	}
	return job.Ack()
}

func replay(conn *nats.Conn, request *nats.Msg) error {
	subject := "$KV." + floorBucket + "." + strings.TrimPrefix(request.Subject, floorReplay)
	stored, err := conn.Request("$JS.API.STREAM.MSG.GET.KV_"+floorBucket, []byte(`{"last_by_subj":"`+subject+`"}`), waitTimeout)
	if err != nil {
		return err
	}
	return request.Respond(stored.Data)
}

// floorAppends measures fenced appends of 16 events, over as many streams as the mesh has.
func floorAppends(name string, sync durability) func(*lab) error {
	return func(l *lab) error {
		_, js, err := l.startNATS(sync)
		if err != nil {
			return err
		}
		for shard := range floorShards {
			config := jetstream.StreamConfig{
				Name: fmt.Sprint("FLOOR_LOG_", shard), Subjects: []string{fmt.Sprint(floorLogs, shard, ".*")},
			}
			if _, err := js.CreateStream(l.ctx, config); err != nil {
				return err
			}
		}
		var last [inFlight]uint64
		return l.appends(name, batch, func(turn int) error {
			subject := fmt.Sprint(floorLogs, turn%floorShards, ".", turn)
			ack, err := js.Publish(l.ctx, subject, eventArray(1, batch), jetstream.WithExpectLastSequencePerSubject(last[turn]))
			if err == nil {
				last[turn] = ack.Sequence
			}
			return err
		})
	}
}
