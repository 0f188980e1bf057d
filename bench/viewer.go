package main

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/coder/websocket"

	"github.com/agentmesh/agentmesh/internal/util/wait"
)

// protocol is how a viewer reaches its topic.
type protocol string

const (
	meshSocket       protocol = "mesh WebSocket"
	meshEvents       protocol = "mesh SSE"
	centrifugeSocket protocol = "Centrifuge WebSocket"
	// plainHTTP takes the topic as a URL.
	plainHTTP protocol = "HTTP"
)

// viewer follows one topic, and fails on a gap or a repeat.
type viewer struct {
	topic string
	// cursor is what a resume needs besides the count: the mesh's last event id, or Centrifuge's epoch.
	cursor string
	timed  bool
	delays []float64

	seen       atomic.Int64
	attached   atomic.Bool
	ended      atomic.Pointer[error]
	changed    chan struct{}
	disconnect func()
}

// connect returns once the server has the viewer on its topic.
func (v *viewer) connect(o order) error {
	v.ended.Store(nil)
	v.attached.Store(false)
	v.disconnect = wait.Go(context.Background(), func(ctx context.Context) {
		var err error
		switch o.Protocol {
		case meshSocket:
			auth := `{"type":"auth","token":"` + token + `"}`
			follow := fmt.Sprintf(`{"type":"follow","id":1,"runId":%q,"lastEventId":%q}`, v.topic, v.cursor)
			err = v.readSocket(ctx, o.URL+"/v1/ws", v.onMeshFrame, auth, follow)
		case centrifugeSocket:
			err = v.readSocket(ctx, o.URL, v.onCentrifugeFrame, `{"id":1,"connect":{}}`, v.subscription())
		case meshEvents:
			err = v.readHTTP(ctx, o.URL+"/v1/turns/"+v.topic+"/events?token="+token, o)
		case plainHTTP:
			err = v.readHTTP(ctx, v.topic, o)
		}
		v.ended.Store(&err)
		wait.Signal(v.changed)
	})
	return v.awaitThat(v.attached.Load)
}

func (v *viewer) await(events int) error {
	return v.awaitThat(func() bool { return v.seen.Load() >= int64(events) })
}

func (v *viewer) awaitThat(holds func() bool) error {
	deadline := time.Now().Add(waitTimeout)
	for !holds() {
		// The condition may have come to hold just before the viewer ended, so it is checked again.
		ended := v.ended.Load()
		if (ended != nil && !holds()) || time.Now().After(deadline) {
			return fmt.Errorf("it stopped after %d events: %w", v.seen.Load(), *cmp.Or(ended, &os.ErrDeadlineExceeded))
		}
		_ = wait.For(context.Background(), v.changed, time.Until(deadline)) // This context never ends.
	}
	return nil
}

func (v *viewer) receive(stamp []byte) error {
	n, made := parseStamp(stamp)
	if int64(n) != v.seen.Load()+1 {
		return fmt.Errorf("event %d came next", n)
	}
	if v.timed {
		v.delays = append(v.delays, millis(time.Since(made)))
	}
	v.seen.Add(1)
	return nil
}

// readHTTP reads events from a response's body. For an order with Anew, it stops at the order's last event.
func (v *viewer) readHTTP(ctx context.Context, url string, o order) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	response, err := web.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	v.attached.Store(true)
	in := bufio.NewReaderSize(response.Body, 64<<10)
	for !o.Anew || v.seen.Load() < int64(o.Events) {
		wait.Signal(v.changed)
		_, err := in.ReadSlice(eventMark)
		if errors.Is(err, bufio.ErrBufferFull) {
			continue
		}
		if err != nil {
			return err
		}
		stamp, err := in.Peek(stampBytes)
		if err != nil {
			return err
		}
		if err := v.receive(stamp); err != nil {
			return err
		}
	}
	return nil
}

var frames = sync.Pool{New: func() any { return new(bytes.Buffer) }}

// frameHandler returns the messages with which to answer a frame, separated by spaces.
type frameHandler func(frame []byte) (replies string, _ error)

// readSocket sends the opening messages, and then whatever onFrame answers to each frame.
func (v *viewer) readSocket(ctx context.Context, url string, onFrame frameHandler, openings ...string) error {
	conn, _, err := websocket.Dial(ctx, url, nil) //nolint:bodyclose // The library closes it.
	if err != nil {
		return err
	}
	stopWatching := context.AfterFunc(ctx, func() { _ = conn.CloseNow() })
	defer stopWatching()
	defer conn.CloseNow() //nolint:errcheck // It is often closed already.
	conn.SetReadLimit(-1)
	replies := openings
	for {
		for _, reply := range replies {
			if err := conn.Write(ctx, websocket.MessageText, []byte(reply)); err != nil {
				return err
			}
		}
		_, message, err := conn.Reader(context.WithoutCancel(ctx))
		if err != nil {
			return err
		}
		frame := frames.Get().(*bytes.Buffer)
		if _, err := frame.ReadFrom(message); err != nil {
			return err
		}
		if err := v.scan(frame.Bytes()); err != nil {
			return err
		}
		reply, err := onFrame(frame.Bytes())
		if err != nil {
			return err
		}
		frame.Reset()
		frames.Put(frame)
		replies = strings.Fields(reply)
		wait.Signal(v.changed)
	}
}

func (v *viewer) scan(frame []byte) error {
	for at := bytes.IndexByte(frame, eventMark); at >= 0; at = bytes.IndexByte(frame, eventMark) {
		if len(frame) < at+eventBytes {
			return errors.New("an event is cut short")
		}
		if err := v.receive(frame[at+1:]); err != nil {
			return err
		}
		frame = frame[at+eventBytes:]
	}
	return nil
}

// noteCursor keeps the text between the last occurrence of a prefix and the next quotation mark.
func (v *viewer) noteCursor(frame []byte, prefix string) {
	if at := bytes.LastIndex(frame, []byte(prefix)); at >= 0 {
		cursor, _, _ := bytes.Cut(frame[at+len(prefix):], []byte(`"`))
		v.cursor = string(cursor)
		v.attached.Store(true)
	}
}

func (v *viewer) onMeshFrame(frame []byte) (string, error) {
	if bytes.HasPrefix(frame, []byte(`{"type":"error"`)) {
		return "", errors.New(string(frame))
	}
	// The last event's id is the cursor. An event follows a comma or a bracket, whereas a part, which also has an id,
	// follows a colon.
	if bytes.Contains(frame, []byte(`,{"id":"`)) {
		v.noteCursor(frame, `,{"id":"`)
	} else {
		v.noteCursor(frame, `[{"id":"`)
	}
	return "", nil
}

func (v *viewer) subscription() string {
	return fmt.Sprintf(`{"id":2,"subscribe":{"channel":%q,"recover":%t,"epoch":%q,"offset":%d}}`,
		v.topic, v.cursor != "", v.cursor, v.seen.Load())
}

// onCentrifugeFrame answers a ping, and recovers as Centrifuge's clients do when the server has missed a publication.
func (v *viewer) onCentrifugeFrame(frame []byte) (replies string, _ error) {
	if !v.attached.Load() {
		v.noteCursor(frame, `"epoch":"`)
	}
	for line := range bytes.Lines(frame) {
		switch {
		case len(line) > eventBytes:
		case bytes.HasPrefix(line, []byte("{}")):
			replies += " {}"
		case bytes.Contains(line, []byte(`"unsubscribe":`)):
			replies += " " + v.subscription()
		case bytes.Contains(line, []byte(`"error":`)):
			return "", errors.New(string(line))
		}
	}
	return replies, nil
}
