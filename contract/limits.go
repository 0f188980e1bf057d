package contract

import (
	"strings"
	"time"
	"unicode/utf8"

	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

// Size limits, in bytes.
const (
	// MaxMessageBytes bounds an encoded command and an encoded reply.
	MaxMessageBytes = 900 << 10
	// MaxPayloadBytes is what a reply's content may fill, leaving room for the
	// members and the envelope around it.
	MaxPayloadBytes = MaxMessageBytes - 32<<10
	// MaxBulkBytes bounds a prompt, a file's content and a stream of output.
	MaxBulkBytes = jsonx.MaxBulkBytes
	// maxEchoedBytes bounds the parts of a request that later replies repeat, so that those fit in a message.
	maxEchoedBytes = 800 << 10
)

// Time limits.
const (
	// MaxPollWait is the longest that a waitMs member is honoured for.
	MaxPollWait = 60 * time.Second
	// DefaultCreateWait is how long env.create waits, unless the deployment says otherwise.
	DefaultCreateWait = 2 * time.Minute
	// MaxCreateWait bounds how long a deployment may let env.create wait. Like
	// MaxExecTimeout it stays below the 15 minutes after which NATS drops a
	// reply that crosses accounts.
	MaxCreateWait = 10 * time.Minute
	// DefaultExecTimeout applies to an exec without timeoutMs.
	DefaultExecTimeout = 60 * time.Second
	// MaxExecTimeout bounds an exec. Longer work belongs in a turn.
	MaxExecTimeout = 10 * time.Minute
)

// Millis is a duration in milliseconds, as the protocol spells durations.
type Millis int64

// ToMillis converts d, rounding up so that a positive duration stays positive.
func ToMillis(d time.Duration) Millis {
	return Millis((d + time.Millisecond - 1) / time.Millisecond)
}

// Duration converts m, saturating at a century instead of overflowing.
func (m Millis) Duration() time.Duration {
	const century = Millis(100 * 365 * 24 * time.Hour / time.Millisecond)
	return time.Duration(min(m, century)) * time.Millisecond
}

// Text turns output into text. Each byte that is not part of valid UTF-8
// becomes one U+FFFD, so the result does not depend on how output was chunked.
func Text(output []byte) string {
	if utf8.Valid(output) {
		return string(output)
	}
	var text strings.Builder
	for _, r := range string(output) {
		text.WriteRune(r)
	}
	return text.String()
}

// Prefix returns the whole characters in the first limit bytes of valid text.
func Prefix(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	lowest := max(0, limit-utf8.UTFMax)
	for limit > lowest && !utf8.RuneStart(text[limit]) {
		limit--
	}
	return text[:limit]
}

// Clip returns the longest prefix of text that is at most MaxBulkBytes long and takes at most room bytes as a JSON
// string. It also returns how many bytes of JSON that is.
func Clip(text string, room int) (prefix string, encoded int) {
	for i, r := range text {
		size := utf8.RuneLen(r)
		cost := size
		switch {
		case r >= ' ' && r != '"' && r != '\\': // Nearly every character, so it comes first.
		case strings.ContainsRune("\"\\\b\f\n\r\t", r):
			cost = len(`\n`)
		case r < ' ':
			cost = len(`\u0000`)
		}
		if i+size > MaxBulkBytes || encoded+cost > room {
			return text[:i], encoded
		}
		encoded += cost
	}
	return text, encoded
}
