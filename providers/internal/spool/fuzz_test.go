package spool

import (
	"strings"
	"testing"
)

func FuzzReply(f *testing.F) {
	f.Add("noise\n@exit 0 2 0 killed\n@out aGk=\n@err \n@done\n")
	f.Add("@refused outside path\n")
	f.Fuzz(func(t *testing.T, output string) {
		if _, err := parseReply(output); err == nil && !strings.Contains(output, "@done") {
			t.Error("a reply that was cut short is taken")
		}
	})
}
