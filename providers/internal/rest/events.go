package rest

import (
	"bufio"
	"context"
	"errors"
	"iter"
	"net/http"
	"strings"
	"time"
)

const (
	maxFrameBytes = 16 << 20
	// maxSilence is how long a stream may send nothing before its connection is taken for broken.
	maxSilence = 2 * time.Minute
)

// ErrSilent ends a stream that has sent nothing for too long. The caller may connect again and resume it.
var ErrSilent = errors.New("the provider's stream is silent")

// Frame is a server-sent event. Unlike a browser's it may have no data, and has only the id that it was sent with.
type Frame struct {
	ID, Event string
	Data      []byte
}

// Frames yields the events of a response. One that is cut short is dropped. An error is its last item.
func (c Client) Frames(ctx context.Context, r Request) iter.Seq2[Frame, error] {
	return func(yield func(Frame, error) bool) {
		ctx, cancel := context.WithCancelCause(ctx)
		defer cancel(nil)
		silence := time.AfterFunc(maxSilence, func() { cancel(ErrSilent) })
		defer silence.Stop()

		c.Header = c.Header.Clone()
		c.Header.Set("Accept", "text/event-stream")
		response, err := c.Send(ctx, r)
		if err == nil {
			defer response.Body.Close()
			err = readFrames(response, silence, yield)
		}
		if err != nil && ctx.Err() != nil {
			err = context.Cause(ctx)
		}
		if err != nil {
			yield(Frame{}, err)
		}
	}
}

func readFrames(response *http.Response, silence *time.Timer, yield func(Frame, error) bool) error {
	lines := bufio.NewScanner(response.Body)
	lines.Buffer(nil, maxFrameBytes)
	var frame Frame
	for lines.Scan() {
		silence.Stop() // The time that yield takes is not the stream's silence.
		name, value, _ := strings.Cut(lines.Text(), ":")
		value = strings.TrimPrefix(value, " ")
		switch {
		case name == "id":
			frame.ID = value
		case name == "event":
			frame.Event = value
		case name == "data" && len(frame.Data) > maxFrameBytes:
			return bufio.ErrTooLong
		case name == "data" && len(frame.Data) > 0:
			frame.Data = append(frame.Data, "\n"+value...)
		case name == "data":
			frame.Data = []byte(value)
		case len(lines.Bytes()) == 0:
			empty := frame.ID == "" && frame.Event == "" && len(frame.Data) == 0
			if !empty && !yield(frame, nil) {
				return nil
			}
			frame = Frame{}
		}
		silence.Reset(maxSilence)
	}
	return lines.Err()
}
