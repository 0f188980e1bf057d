package redact

import (
	"slices"
	"strings"

	"github.com/agentmesh/agentmesh/contract"
)

// Tail keeps the end of a process's standard error, to explain a failure.
type Tail []byte

const (
	// keptBytes far exceeds shownBytes, so that a secret is masked before the text is cut.
	keptBytes  = 128 << 10
	shownBytes = 1 << 10
)

// Add appends output.
func (t *Tail) Add(output []byte) {
	*t = append(*t, output...)
	if len(*t) > 2*keptBytes {
		*t = slices.Clone((*t)[len(*t)-keptBytes:])
	}
}

// Text returns the last lines, without the given secrets.
func (t Tail) Text(secrets ...string) string {
	text := strings.TrimSpace(Secrets(contract.Text(t), secrets...))
	if len(text) > shownBytes {
		text = "…" + strings.ToValidUTF8(text[len(text)-shownBytes:], "")
	}
	return text
}
