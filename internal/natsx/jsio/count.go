package jsio

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

// first returns the header of the first message of a direct get, or nil if there is none.
func (s Stream) first(ctx context.Context, request getRequest) (header nats.Header, _ error) {
	err := retry(ctx, callTimeout, attemptTimeout, func(ctx context.Context) error {
		reply, err := s.js.Conn().RequestWithContext(ctx, "$JS.API.DIRECT.GET."+s.name, jsonx.MustMarshal(request))
		if err != nil {
			return err
		}
		switch status := reply.Header.Get("Status"); status {
		case "":
			header = reply.Header
		case "404", "204":
		default:
			return fmt.Errorf("read %s: status %s, %s", s.name, status, reply.Header.Get("Description"))
		}
		return nil
	})
	return header, err
}

// Count returns how many messages match filter, at or after a sequence. A replica answers, and may lag.
func (s Stream) Count(ctx context.Context, filter string, from uint64) (int, error) {
	header, err := s.first(ctx, getRequest{NextFor: filter, Sequence: from, Batch: 1})
	if header == nil {
		return 0, err
	}
	rest, err := strconv.Atoi(header.Get("Nats-Num-Pending"))
	return 1 + rest, err
}

// SequenceAt returns a sequence from which to read the messages that were stored at or after a time.
func (s Stream) SequenceAt(ctx context.Context, at time.Time) (uint64, error) {
	last, err := s.Last(ctx, ">")
	if errors.Is(err, ErrNoMessage) {
		return 1, nil
	}
	if err != nil {
		return 0, err
	}
	header, err := s.first(ctx, getRequest{NextFor: ">", StartTime: at})
	if header == nil {
		return last.Sequence + 1, err
	}
	return strconv.ParseUint(header.Get(jetstream.SequenceHeader), 10, 64)
}
