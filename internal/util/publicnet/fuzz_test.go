package publicnet

import (
	"reflect"
	"testing"
)

func FuzzParseException(f *testing.F) {
	for _, text := range []string{"10.0.0.0/8", "127.0.0.1:80", "[::1]:80", "::1"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if exception, err := ParseException(text); err == nil && reflect.ValueOf(exception).IsZero() {
			t.Errorf("%q is taken, and means nothing", text)
		}
	})
}
