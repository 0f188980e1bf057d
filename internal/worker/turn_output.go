package worker

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"strings"
	"sync"

	"github.com/agentmesh/agentmesh/contract"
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

	// mu lets interject be called beside the backend, which is the only one to change the text and the position.
	mu   sync.Mutex
	text transcript
	at   outputPosition
}

// outputPosition is stored with each message of the log, so that a successor goes on exactly where its events end.
type outputPosition struct {
	// Backend is the backend's own offset.
	Backend string        `json:"backend,omitzero"`
	Deltas  redact.Deltas `json:"deltas,omitzero"`
}

// sealedPrefix marks a sealed position. The position of a turn with secrets is sealed, because it can hold most of
// a secret, and a message's headers are stored as they are. The position of any other turn is just its backend's offset.
const sealedPrefix = "sealed:"

// resume takes up the position and the text that earlier workers stored.
func (o *turnOutput) resume(ctx context.Context, log *streaming.Log) error {
	stored := o.writer.Offset()
	if stored == "" {
		return nil
	}
	if err := o.decodePosition(stored); err != nil {
		return fmt.Errorf("read the log's position: %w", err)
	}
	return o.text.recover(ctx, log, o.run)
}

func (o *turnOutput) decodePosition(stored string) error {
	encoded, isSealed := strings.CutPrefix(stored, sealedPrefix)
	if !isSealed {
		o.at.Backend = stored
		return nil
	}
	sealed, err := base64.RawStdEncoding.DecodeString(encoded)
	if err != nil {
		return err
	}
	plain, err := o.keyring.Open(o.sealingContext(), sealed)
	if err != nil {
		return err
	}
	return jsonx.Unmarshal(plain, &o.at)
}

func (o *turnOutput) encodePosition(at outputPosition) string {
	if o.masker == nil && at.Deltas == (redact.Deltas{}) {
		return at.Backend
	}
	return sealedPrefix + base64.RawStdEncoding.EncodeToString(o.keyring.Seal(o.sealingContext(), jsonx.MustMarshal(at)))
}

func (o *turnOutput) sealingContext() string { return "position." + o.run.ID }

// emit stores a backend's events, and the offset that follows them.
func (o *turnOutput) emit(ctx context.Context, offset string, events ...contract.Event) error {
	next := outputPosition{Backend: offset, Deltas: o.at.Deltas}
	if o.masker != nil || next.Deltas != (redact.Deltas{}) {
		events, next.Deltas = o.masker.Events(next.Deltas, events)
	}
	return o.append(ctx, next, events)
}

// interject stores an event of the worker's own that holds no secret, and leaves the position as it is.
func (o *turnOutput) interject(ctx context.Context, event contract.Event) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.writer.Append(ctx, o.encodePosition(o.at), event)
}

func (o *turnOutput) append(ctx context.Context, next outputPosition, events []contract.Event) error {
	o.mu.Lock()
	defer o.mu.Unlock()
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
		err := o.append(ctx, outputPosition{Backend: o.at.Backend, Deltas: deltas}, events)
		if err != nil && !errors.Is(err, streaming.ErrFull) {
			return err
		}
	}
	result.Error, result.Text = o.masker.Text(result.Error), o.masker.Text(result.Text)
	return o.writer.Finish(ctx, o.text.into(result))
}
