package lifecycle

import (
	"context"
	"encoding/json"
)

// Stored is an event and its position in the log. Unlike an id, a position can still be read from when its event is gone.
type Stored struct {
	Position uint64
	Event    json.RawMessage
}

// End returns the position of the last event that has been stored, of any tenant.
func (l *Log) End(ctx context.Context) (uint64, error) {
	info, err := l.stream.Info(ctx)
	if err != nil {
		return 0, err
	}
	return info.State.LastSeq, nil
}

// After returns up to limit of a tenant's events after a position. It returns none only if there are none.
func (l *Log) After(ctx context.Context, tenant string, position uint64, limit int) (batch []Stored, _ error) {
	for message, err := range l.stream.Browse(ctx, subjectPrefix+tenant+".>", position+1) {
		if err != nil {
			return nil, err
		}
		if batch = append(batch, Stored{message.Sequence, message.Data}); len(batch) == limit {
			break
		}
	}
	return batch, nil
}
