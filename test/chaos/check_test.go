//go:build e2e && linux

package chaos

import (
	"context"
	"fmt"
	"iter"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/meshtest"
	"github.com/agentmesh/agentmesh/internal/testutil/sandboxtest"
	"github.com/agentmesh/agentmesh/internal/testutil/standin"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/internal/util/wait"
	"github.com/agentmesh/agentmesh/providers"
)

// findings are the checker's.
type findings struct {
	mu         sync.Mutex
	violations []string
	counts     map[string]int
	// steps counts what the lives have done.
	steps map[string]int
	// ended holds each turn's run id, events and status, and destroyedAt when each key's destroy was first reported complete.
	ended       map[string]ending
	destroyedAt map[string]time.Time
	local       *localWatch
}

type ending struct {
	runID  string
	events int
	status contract.TurnStatus
}

func (f *findings) open(t *testing.T, c *cluster) {
	f.counts, f.ended, f.destroyedAt = map[string]int{}, map[string]ending{}, map[string]time.Time{}
	f.steps = map[string]int{}
	f.local = watchLocal(t, c.hosts)
}

func (f *findings) violate(format string, args ...any) {
	f.violations = append(f.violations, fmt.Sprintf(format, args...))
}

func (f *findings) summary() string {
	return strings.TrimPrefix(fmt.Sprint(f.counts), "map") + "\n" + strings.TrimPrefix(fmt.Sprint(f.steps), "map")
}

// keyState is the specification of a key: the first create binds it for good, and a destroy ends it.
type keyState struct {
	input, id     string
	created, gone bool
}

var keyModel = porcupine.Model{
	Init: func() any { return keyState{} },
	Step: func(state, input, _ any) (bool, any) {
		s, c := state.(keyState), input.(call)
		if c.destroy {
			s.gone = true
			return s.id == c.id, s
		}
		if s.id == "" {
			s.input, s.id = c.input, c.id
		}
		if c.creation == contract.Created {
			if s.created {
				return false, s
			}
			s.created = true
		}
		switch {
		case c.id != s.id || c.id == "":
			return false, s
		case c.input != s.input:
			return c.code == contract.IdempotencyConflict, s
		case s.gone:
			return c.code == contract.Gone, s
		default:
			return c.code == "", s
		}
	},
}

func (f *findings) checkStory(_ context.Context, s *story) {
	var history []porcupine.Operation
	for i, c := range s.calls {
		history = append(history, porcupine.Operation{ClientId: i, Input: c, Call: c.began.UnixNano(), Return: c.end.UnixNano()})
	}
	linearizable := porcupine.CheckOperations(keyModel, history)

	f.mu.Lock()
	defer f.mu.Unlock()
	f.counts["keys"]++
	if !linearizable {
		f.violate("%s on %s: the key's history is not linearizable: %+v", s.key, s.provider, s.calls)
	}
	for _, failure := range s.failures {
		f.violate("%s on %s: %s", s.key, s.provider, failure)
	}
	if i := slices.IndexFunc(s.calls, func(c call) bool { return c.destroy }); i >= 0 && len(s.failures) == 0 {
		f.destroyedAt[s.key] = s.calls[i].end
	}
	for _, t := range s.turns {
		if len(t.runIDs) > 1 {
			f.violate("turn %s has the runs %v", t.id, t.runIDs)
		}
		for runID := range t.runIDs {
			f.checkTurn(t, runID)
		}
	}
}

func (f *findings) checkTurn(t *turn, runID string) {
	if len(t.transcripts) == 0 {
		return
	}
	log := t.transcripts[0]
	for _, other := range t.transcripts[1:] {
		if !reflect.DeepEqual(log, other) {
			f.violate("turn %s: two readers of its log differ, with %d and %d events", t.id, len(log), len(other))
		}
	}
	result, problem := inspect(log)
	var want strings.Builder
	for n := range t.lines {
		fmt.Fprintln(&want, n+1)
	}
	text := log.Text()
	switch {
	case problem != "":
		f.violate("turn %s: its log %s", t.id, problem)
	case !strings.HasPrefix(want.String(), text) || (result.Status == contract.TurnCompleted && text != want.String()):
		f.violate("turn %s: its log has %d bytes of text, which are not what the command printed", t.id, len(text))
	case result.Status != contract.TurnCompleted && (result.Status != contract.TurnCancelled || !t.stopped):
		f.violate("turn %s (%s) ended as %s, %s: %s %s", t.id, runID, result.Status, result.Reason, result.Error, log.Stderr())
	}
	f.counts["turns "+string(result.Status)]++
	f.counts["events"] += len(log)
	f.ended[t.id] = ending{runID, len(log), result.Status}
}

// inspect requires ids that count from 1, and one terminal event, which is the last.
func inspect(log meshtest.Transcript) (result contract.Result, problem string) {
	for i, event := range log {
		var terminal bool
		result, terminal = event.Result()
		if _, n, _ := contract.ParseEventID(event.ID); n != uint64(i+1) {
			return result, fmt.Sprintf("has event %d in place %d", n, i+1)
		}
		if terminal != (i == len(log)-1) {
			return result, fmt.Sprintf("has %q as event %d of %d", event.Type, i+1, len(log))
		}
	}
	return result, ""
}

// check adds what can only be seen at the end.
func check(ctx context.Context, l *load) *findings {
	f := &l.found
	live := func() (names []string) {
		for name, service := range l.services {
			for _, sandbox := range service.Live() {
				names = append(names, fmt.Sprint(name, " ", sandbox.Labels))
			}
		}
		for _, host := range l.hosts {
			names = append(names, sandboxtest.Sandboxes(l.t, host)...)
		}
		for _, m := range l.machines {
			names = append(names, sandboxtest.Sandboxes(l.t, m.dir)...)
		}
		return names
	}
	// The sweeps have until ctx ends to delete what is left.
	for len(live()) > 0 {
		if wait.Sleep(ctx, time.Second) != nil {
			break
		}
	}
	if leaked := live(); len(leaked) > 0 {
		f.violate("%d sandboxes are leaked: %q", len(leaked), leaked[:min(len(leaked), 10)])
	}
	for name, service := range l.services {
		f.checkSandboxes(name, service)
	}
	f.local.check(f)
	f.checkWitness(l.witness)
	f.checkStored(l)
	if f.steps["turn with a snapshot"] == 0 {
		f.violate("no turn has had a snapshot, so the fourth promise was not put to the test")
	}
	f.counts["resumes"] = int(l.resumes.Load())
	return f
}

// checkSandboxes goes by the stand-in's own count, and by the key that the client put in the metadata.
func (f *findings) checkSandboxes(name string, service standin.Service) {
	byKey := map[string][]*standin.Sandbox{}
	for _, sandbox := range service.Made() {
		if key := sandbox.Labels["key"]; !strings.HasPrefix(key, lastingPrefix) { // A life may need many.
			byKey[key] = append(byKey[key], sandbox)
		}
	}
	guarantee := service.Open().Describe().CreateGuarantee
	for key, made := range byKey {
		f.counts["sandboxes"] += len(made)
		if guarantee == contract.OneSurvivor && made[0].Labels[providers.LabelToken] == made[len(made)-1].Labels[providers.LabelToken] {
			f.counts["extras deleted on "+name] += len(made) - 1
			continue
		}
		if len(made) > 1 {
			f.violate("%s has had %d sandboxes on %s", key, len(made), name)
		}
		if at, destroyed := f.destroyedAt[key]; destroyed && made[0].RemovedAt().After(at) {
			f.counts["sandboxes that outlived their destroy"]++
		}
	}
}

func (f *findings) checkWitness(w *witness) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for id, runs := range w.runs {
		if _, known := f.ended[id]; runs > 1 || !known {
			f.violate("turn %s has run %d times, and has a log: %v", id, runs, known)
		}
	}
	for id, ended := range f.ended {
		if ended.status == contract.TurnCompleted && w.runs[id] == 0 {
			f.violate("turn %s has completed without running", id)
		}
	}
	for key, boxes := range w.boxes {
		if len(boxes) > 1 && key != "" {
			f.violate("%s has run commands in %d sandboxes", key, len(boxes))
		}
	}
}

// checkStored reads every message of every log with an ordinary consumer. A reader would pass over an event that is stored twice.
func (f *findings) checkStored(l *load) {
	type tally struct {
		events, terminal int
		disordered       bool
	}
	stored := map[string]tally{}
	for shard := range logShards {
		for subject, message := range everyMessage(l.t, l.store.JetStream, fmt.Sprint("AGENTMESH_LOG_", shard)) {
			runID := subject[strings.LastIndexByte(subject, '.')+1:]
			count := stored[runID]
			for _, event := range meshtest.EventsIn(l.t, message) {
				_, n, _ := contract.ParseEventID(event.ID)
				count.events++
				count.disordered = count.disordered || n != uint64(count.events)
				if event.Type == contract.EventResult {
					count.terminal++
				}
			}
			stored[runID] = count
		}
	}
	for id, ended := range f.ended {
		if count := stored[ended.runID]; count != (tally{events: ended.events, terminal: 1}) {
			f.violate("turn %s: its readers got %d events, and its stored log is %+v", id, ended.events, count)
		}
	}
}

func everyMessage(t *testing.T, js jetstream.JetStream, stream string) iter.Seq2[string, []byte] {
	return func(yield func(string, []byte) bool) {
		var consumer jetstream.Consumer
		testkit.Eventually(t, stream+" can be read", func() bool {
			var err error
			consumer, err = js.OrderedConsumer(testkit.Context(t), stream, jetstream.OrderedConsumerConfig{})
			return err == nil
		})
		pending := consumer.CachedInfo().NumPending
		messages, err := consumer.Messages()
		testkit.Must(t, err)
		defer messages.Stop()
		for range pending {
			message, err := messages.Next(jetstream.NextMaxWait(time.Minute))
			testkit.Must(t, err)
			if !yield(message.Subject(), message.Data()) {
				return
			}
		}
	}
}
