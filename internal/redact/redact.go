// Package redact keeps secrets out of errors that quote a sandbox or a vendor.
package redact

import (
	"cmp"
	"slices"
	"strings"

	"github.com/agentmesh/agentmesh/contract"
)

// minSecretBytes is the length below which replacing a value would garble the text, and so give the value away.
const minSecretBytes = 4

// Secrets replaces secrets in text.
func Secrets(text string, secrets ...string) string {
	// The longest first, lest a secret that begins another leave the other's end behind.
	for _, secret := range slices.SortedFunc(slices.Values(secrets), func(a, b string) int { return cmp.Compare(len(b), len(a)) }) {
		if secret = strings.TrimSpace(secret); len(secret) >= minSecretBytes {
			text = strings.ReplaceAll(text, secret, "[secret]")
		}
	}
	return text
}

// Tail keeps the end of a process's standard error, to explain a failure.
type Tail []byte

const (
	// keptBytes exceeds shownBytes by more than any secret, so that none is cut before it is redacted.
	keptBytes  = 128 << 10
	shownBytes = 1 << 10
)

// Add appends output.
func (t *Tail) Add(output []byte) {
	if *t = append(*t, output...); len(*t) > 2*keptBytes {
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
