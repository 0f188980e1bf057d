package jsio

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"math"
	"slices"
)

// windowSize is the most messages that one step of a backward read holds.
const windowSize = 128

// Backward yields the messages that match filter before a sequence, latest first. With 0 it begins at the last of them.
// It stops after an error.
//
// JetStream reads only forwards, so Backward reads ever earlier windows of sequences. They widen while they have few matches,
// so the number of requests grows only with the logarithm of a gap.
func (s Stream) Backward(ctx context.Context, filter string, before uint64) iter.Seq2[Message, error] {
	return func(yield func(Message, error) bool) {
		first, err := s.Next(ctx, filter, 1)
		var last Message
		if err == nil {
			last, err = s.Last(ctx, filter)
		}
		if errors.Is(err, ErrNoMessage) {
			return
		}
		if err != nil {
			yield(Message{}, err)
			return
		}
		s.stepBack(ctx, filter, first.Sequence, min(last.Sequence+1, cmp.Or(before, math.MaxUint64)), yield)
	}
}

// stepBack yields the matches from start up to but not including end, latest first. It reports whether the caller wants more.
func (s Stream) stepBack(ctx context.Context, filter string, start, end uint64, yield func(Message, error) bool) bool {
	for width := uint64(windowSize); end > start; {
		from := end - min(width, end-start)
		window, err := s.window(ctx, filter, from, end)
		if err != nil {
			yield(Message{}, err)
			return false
		}
		// A full window may lack its latest matches, and those come first.
		if len(window) == windowSize && !s.stepBack(ctx, filter, window[windowSize-1].Sequence+1, end, yield) {
			return false
		}
		for _, message := range slices.Backward(window) {
			if !yield(message, nil) {
				return false
			}
		}
		if len(window) < windowSize/4 {
			width *= 4
		}
		end = from
	}
	return true
}

// window returns the first windowSize matches from a sequence up to but not including end, or all if there are fewer.
func (s Stream) window(ctx context.Context, filter string, from, end uint64) (window []Message, _ error) {
	for len(window) < windowSize && from < end {
		batch, err := s.Batch(ctx, filter, from, windowSize-len(window))
		if err != nil || len(batch) == 0 {
			return window, err
		}
		from = batch[len(batch)-1].Sequence + 1
		window = append(window, slices.DeleteFunc(batch, func(m Message) bool { return m.Sequence >= end })...)
	}
	return window, nil
}
