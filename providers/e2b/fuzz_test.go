package e2b

import (
	"testing"
)

func FuzzStream(f *testing.F) {
	f.Add([]byte("\x00\x00\x00\x00\x24" + `{"event":{"data":{"stdout":"aGk="}}}` + "\x00\x00\x00\x00\x14" + `{"event":{"end":{}}}`))
	f.Fuzz(func(t *testing.T, stream []byte) {
		if output, err := outputOf(stream); len(output) > len(stream) || (err != nil && output != nil) {
			t.Errorf("%q, %v", output, err)
		}
	})
}
