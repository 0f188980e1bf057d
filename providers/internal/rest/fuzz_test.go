package rest

import (
	"bytes"
	"io"
	"net/http"
	"testing"
	"time"
	"unicode/utf8"
)

func FuzzFramesAndErrors(f *testing.F) {
	f.Add([]byte(": hi\n\nid: 1\r\ndata: a\ndata: b\n\ndata: cut"))
	f.Add([]byte(`{"error":{"message":"no"}}`))
	f.Fuzz(func(t *testing.T, body []byte) {
		silence, frames := time.NewTimer(time.Hour), 0
		defer silence.Stop()
		_ = readFrames(&http.Response{
			Body: io.NopCloser(bytes.NewReader(body)),
		}, silence, func(Frame, error) bool { frames++; return true })
		if message := Explain(body, nil); frames > bytes.Count(body, []byte("\n")) || len(message) > 512 || !utf8.ValidString(message) {
			t.Errorf("%d frames, and the message %q", frames, message)
		}
	})
}
