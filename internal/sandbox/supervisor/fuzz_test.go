package supervisor

import (
	"bytes"
	"testing"
)

func FuzzReadFrame(f *testing.F) {
	f.Add([]byte("\x01\x00\x00\x00\x02hi"))
	f.Add([]byte("\x01\xff\xff\xff\xff"))
	f.Fuzz(func(t *testing.T, stream []byte) {
		if _, data, err := readFrame(bytes.NewReader(stream), make([]byte, 64)); err == nil && !bytes.Contains(stream, data) {
			t.Errorf("%q is not in the stream", data)
		}
	})
}
