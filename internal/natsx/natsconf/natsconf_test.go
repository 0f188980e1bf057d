package natsconf

import (
	"flag"
	"os"
	"testing"

	"github.com/google/go-cmp/cmp"
)

var update = flag.Bool("update", false, "rewrite the repository's nats.conf")

func TestShippedFileIsCurrent(t *testing.T) {
	const path = "../../../nats.conf"
	want, err := Sample().Render()
	if err != nil {
		t.Fatal(err)
	}
	if *update {
		if err := os.WriteFile(path, []byte(want), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	got, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(want, string(got)); diff != "" {
		t.Errorf("nats.conf differs from its template; run: go test ./internal/natsx/natsconf -update\n%s", diff)
	}
}
