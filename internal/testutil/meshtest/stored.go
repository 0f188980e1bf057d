package meshtest

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"testing"

	"github.com/cloudevents/sdk-go/v2/event"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

// Stored replays a turn with an ordinary consumer, as docs/reference/transports.md tells a
// trusted service to. Unlike the mesh's readers it would show an event stored twice.
func Stored(t testing.TB, js jetstream.JetStream, shards int, tenant, runID string) (log Transcript) {
	t.Helper()
	shard := int(sha256.Sum256([]byte(runID))[0]) % shards
	consumer, err := js.OrderedConsumer(testkit.Context(t), fmt.Sprint("AGENTMESH_LOG_", shard), jetstream.OrderedConsumerConfig{
		FilterSubjects: []string{fmt.Sprintf("agentmesh.log.%d.%s.%s", shard, tenant, runID)},
	})
	testkit.Must(t, err)
	messages, err := consumer.Messages()
	testkit.Must(t, err)
	defer messages.Stop()
	for ended, pending := false, true; !ended || pending; {
		msg, err := messages.Next(jetstream.NextMaxWait(testkit.Timeout))
		testkit.Must(t, err)
		metadata, err := msg.Metadata()
		testkit.Must(t, err)
		for _, event := range EventsIn(t, msg.Data()) {
			log, ended = append(log, event), ended || event.Type == contract.EventResult
		}
		pending = metadata.NumPending > 0
	}
	return log
}

// Stored replays one of the first tenant's turns from JetStream.
func (m *Mesh) Stored(t testing.TB, runID string) Transcript {
	t.Helper()
	return Stored(t, m.Cluster.JetStream(t), logShards, m.Tenant, runID)
}

// EventsIn reads one message of a log with the CloudEvents SDK.
func EventsIn(t testing.TB, message []byte) Transcript {
	t.Helper()
	var envelope event.Event
	testkit.Must(t, json.Unmarshal(message, &envelope))
	testkit.Must(t, envelope.Validate())
	var data struct{ Events Transcript }
	testkit.Must(t, json.Unmarshal(envelope.Data(), &data))
	return data.Events
}

// ObjectBytes adds up the content in a cluster's object stores.
func ObjectBytes(t testing.TB, js jetstream.JetStream) (total int) {
	t.Helper()
	stores := js.ObjectStores(testkit.Context(t))
	for status := range stores.Status() {
		stream, err := js.Stream(testkit.Context(t), "OBJ_"+status.Bucket())
		testkit.Must(t, err)
		chunks, err := stream.Info(testkit.Context(t), jetstream.WithSubjectFilter("$O.*.C.>"))
		testkit.Must(t, err)
		if len(chunks.State.Subjects) > 0 {
			total += int(chunks.State.Bytes)
		}
	}
	testkit.Must(t, stores.Error())
	return total
}

// ObjectBytes adds up the content in the mesh's object stores.
func (m *Mesh) ObjectBytes(t testing.TB) int { return ObjectBytes(t, m.Cluster.JetStream(t)) }

// SnapshotBytes returns the size of all snapshots in the mesh's own store.
func (m *Mesh) SnapshotBytes(t testing.TB) int {
	t.Helper()
	stream, err := m.Cluster.JetStream(t).Stream(testkit.Context(t), "AGENTMESH_BLOBS")
	testkit.Must(t, err)
	return int(stream.CachedInfo().State.Bytes)
}
