package builtin

import (
	"testing"
)

func FuzzConfig(f *testing.F) {
	f.Add([]byte(`{"providers":[{"type":"e2b","concurrency":2},{"type":"computesdk","package":"p","options":{"a":[1]}}]}`))
	f.Fuzz(func(t *testing.T, document []byte) {
		if entries, err := parse(document); err == nil && (len(entries) == 0 || entries[0].check() != nil) {
			t.Errorf("it is taken as %+v", entries)
		}
	})
}
