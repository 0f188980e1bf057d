package worker

import (
	"cmp"
	"context"
	"strings"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
	"github.com/agentmesh/agentmesh/streaming"
)

// transcript gathers the beginning of a turn's text, for its terminal event.
type transcript struct{ text strings.Builder }

// full reports whether more has been gathered than a result can hold.
func (t *transcript) full() bool { return t.text.Len() > contract.MaxBulkBytes }

func (t *transcript) add(events ...contract.Event) {
	for _, event := range events {
		if !t.full() {
			t.text.WriteString(event.Text())
		}
	}
}

// recover gathers the text that earlier workers stored.
func (t *transcript) recover(ctx context.Context, log *streaming.Log, run streaming.Run) error {
	return readEvents(ctx, log, run, func(event contract.Event) (more bool) {
		t.add(event)
		return !t.full()
	})
}

// readEvents passes on the events that a log has so far, for as long as more are wanted.
func readEvents(ctx context.Context, log *streaming.Log, run streaming.Run, each func(contract.Event) (more bool)) error {
	reader, err := log.NewReader(ctx, run, "")
	if err != nil {
		return err
	}
	defer reader.Close()
	for {
		const pageSize = 1000
		page, err := reader.Next(ctx, pageSize, 0)
		if err != nil || len(page.Events) == 0 {
			return err
		}
		for _, encoded := range page.Events {
			var event contract.Event
			if err := jsonx.Unmarshal(encoded, &event); err != nil {
				return err
			}
			if !each(event) {
				return nil
			}
		}
	}
}

// into puts the gathered text in a result, cut so that the terminal event fits in a page.
// If no event had any text, the result keeps its own.
func (t *transcript) into(result contract.Result) contract.Result {
	const reserve = 32 << 10 // This is left for the result's other members.
	return result.WithText(cmp.Or(t.text.String(), result.Text), contract.MaxPayloadBytes-reserve)
}
