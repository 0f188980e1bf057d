package streaming

import (
	"bytes"
	"context"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

// Title returns the title in a log's last session.updated event, and reports whether there is such an event.
// The log's last message says where that event is. Only a log of the first release has to be read from its beginning.
func (l *Log) Title(ctx context.Context, run Run) (title string, found bool, _ error) {
	tail, err := l.of(run).finalTail(ctx)
	if err != nil || (tail.titleAt == 0 && !tail.titleUntracked) {
		return "", false, err
	}
	first, last := tail.titleAt, tail.titleAt
	if tail.titleUntracked {
		first, last = 1, tail.last
	}
	var after string
	if first > 1 {
		after = contract.EventID(run.tag(), first-1)
	}
	reader, err := l.Replay(ctx, run, after)
	if err != nil {
		return "", false, err
	}
	defer reader.Close()
	for reader.cursor < last {
		const pageSize = 1000
		page, err := reader.Next(ctx, int(min(pageSize, last-reader.cursor)), 0)
		if err != nil || len(page.Events) == 0 {
			return title, found, err
		}
		for _, event := range page.Events {
			if given, ok := titleIn(event); ok {
				title, found = given, true
			}
		}
	}
	return title, found, nil
}

func titleIn(encoded []byte) (title string, ok bool) {
	if !bytes.Contains(encoded, []byte(contract.EventSessionUpdated)) {
		return "", false
	}
	var event struct {
		Type string `json:"type"`
		Data struct {
			Title string `json:"title"`
		} `json:"data"`
	}
	err := jsonx.Unmarshal(encoded, &event)
	return event.Data.Title, err == nil && event.Type == contract.EventSessionUpdated
}
