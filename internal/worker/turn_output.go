package worker

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"strings"
	"sync"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/model/redact"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
	"github.com/agentmesh/agentmesh/kv"
	"github.com/agentmesh/agentmesh/streaming"
)

// turnOutput is the only way from a backend to a turn's log. It masks secrets, and gathers the text for the result.
type turnOutput struct {
	writer  *streaming.Writer
	keyring *kv.Keyring
	run     streaming.Run
	masker  *redact.Masker

	// mu lets the worker add events of its own beside the backend, which is the only one to change the text and the deltas.
	mu   sync.Mutex
	text transcript
	at   outputPosition
}

// outputPosition is stored with each message of the log, so that a successor goes on exactly where its events end.
type outputPosition struct {
	// Backend is the backend's own offset.
	Backend string        `json:"backend,omitzero"`
	Deltas  redact.Deltas `json:"deltas,omitzero"`
	// Tally counts the events that have been copied from the turn's tally.
	Tally int `json:"tally,omitzero"`
}

// sealedPrefix marks a sealed position. The position of a turn with secrets is sealed, because it can hold most of
// a secret, and a message's headers are stored as they are. A position that has nothing else is just its backend's offset.
const sealedPrefix = "sealed:"

// resume takes up the position and the text that earlier workers stored.
func (o *turnOutput) resume(ctx context.Context, log *streaming.Log) (err error) {
	stored := o.writer.Offset()
	if stored == "" {
		return nil
	}
	if o.at, err = o.decodePosition(stored); err != nil {
		return fmt.Errorf("read the log's position: %w", err)
	}
	return o.text.recover(ctx, log, o.run)
}

func (o *turnOutput) decodePosition(stored string) (at outputPosition, _ error) {
	encoded, isSealed := strings.CutPrefix(stored, sealedPrefix)
	if !isSealed {
		return outputPosition{Backend: stored}, nil
	}
	sealed, err := base64.RawStdEncoding.DecodeString(encoded)
	if err != nil {
		return at, err
	}
	plain, err := o.keyring.Open(o.sealingContext(), sealed)
	if err != nil {
		return at, err
	}
	err = jsonx.Unmarshal(plain, &at)
	return at, err
}

func (o *turnOutput) encodePosition(at outputPosition) string {
	if o.masker == nil && at == (outputPosition{Backend: at.Backend}) {
		return at.Backend
	}
	return sealedPrefix + base64.RawStdEncoding.EncodeToString(o.keyring.Seal(o.sealingContext(), jsonx.MustMarshal(at)))
}

func (o *turnOutput) sealingContext() string { return "position." + o.run.ID }

// emit stores a backend's events, and the offset that follows them.
func (o *turnOutput) emit(ctx context.Context, offset string, events ...contract.Event) error {
	deltas := o.at.Deltas
	if o.masker != nil || deltas != (redact.Deltas{}) {
		events, deltas = o.masker.Events(deltas, events)
	}
	return o.append(ctx, offset, deltas, events)
}

// interject stores an event of the worker's own that holds no secret, and leaves the position as it is.
func (o *turnOutput) interject(ctx context.Context, event contract.Event) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.writer.Append(ctx, o.encodePosition(o.at), event)
}

// copyTally stores those of a tally's events that the log lacks. A log that is full goes without them.
func (o *turnOutput) copyTally(ctx context.Context, tally model.Tally) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.at.Tally = max(o.at.Tally, tally.Logged)
	for _, event := range tally.After(o.at.Tally) {
		next := o.at
		next.Tally++
		masked, _ := o.masker.Events(redact.Deltas{}, []contract.Event{event}) // The sandbox has chosen the model's name.
		if err := o.writer.Append(ctx, o.encodePosition(next), masked...); err != nil && !errors.Is(err, streaming.ErrFull) {
			return err
		}
		o.at.Tally++
	}
	return nil
}

// tallyEventsStored counts the events from the tally that are durable.
func (o *turnOutput) tallyEventsStored() int {
	at, _ := o.decodePosition(o.writer.Offset()) // A position that could not be read has ended the job already.
	return at.Tally
}

func (o *turnOutput) append(ctx context.Context, offset string, deltas redact.Deltas, events []contract.Event) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	next := outputPosition{Backend: offset, Deltas: deltas, Tally: o.at.Tally}
	if err := o.writer.Append(ctx, o.encodePosition(next), events...); err != nil {
		return err
	}
	o.at = next
	o.text.add(events...)
	return nil
}

// finish stores the text that was held back, any last events of the worker's own, and then the terminal event.
func (o *turnOutput) finish(ctx context.Context, result contract.Result, last ...contract.Event) error {
	endedByItself := result.Status == contract.TurnCompleted || result.Reason == contract.ReasonExit
	events, deltas := o.masker.LastEvents(o.at.Deltas, !endedByItself)
	events = append(events, last...)
	if len(events) > 0 {
		err := o.append(ctx, o.at.Backend, deltas, events)
		if err != nil && !errors.Is(err, streaming.ErrFull) {
			return err
		}
	}
	result.Error, result.Text = o.masker.Text(result.Error), o.masker.Text(result.Text)
	return o.writer.Finish(ctx, o.text.into(result))
}
