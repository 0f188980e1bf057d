// Package redact masks known secrets in what a sandbox or a vendor says.
//
// It guards against accidents, such as a command that prints its variables. A program that is given a secret
// can always print it in a form that is not recognised here.
package redact

import (
	"slices"
	"sort"
)

const (
	// Mask takes the place of a secret.
	Mask = "[secret]"
	// MinBytes is the length from which a secret is masked. A shorter one would match ordinary output.
	MinBytes = 8
	// minBytesInErrors is lower, because an error need not be exact.
	minBytesInErrors = 4
)

// Masker masks a fixed set of secrets. A nil Masker has none. It is safe for concurrent use.
type Masker struct {
	// patterns are the forms of the secrets, sorted.
	patterns []string
	// starts has a bit for each pair of bytes that can begin a match, which rules out most positions at once.
	starts [1 << 16 / 64]uint64
}

// New returns a Masker for those of the secrets that have at least MinBytes, or nil if none has.
func New(secrets ...string) *Masker { return newMasker(secrets, MinBytes) }

// Secrets masks secrets in the text of an error, also those that are somewhat shorter than MinBytes.
func Secrets(text string, secrets ...string) string {
	return newMasker(secrets, minBytesInErrors).Text(text)
}

func newMasker(secrets []string, minBytes int) *Masker {
	var patterns []string
	for _, secret := range secrets {
		patterns = append(patterns, patternsOf(secret, minBytes)...)
	}
	if len(patterns) == 0 {
		return nil
	}
	slices.Sort(patterns)
	m := &Masker{patterns: slices.Compact(patterns)}
	for _, pattern := range m.patterns {
		for _, second := range []byte{pattern[1], '\r', '\n'} {
			pair := int(pattern[0])<<8 | int(second)
			m.starts[pair/64] |= 1 << (pair % 64)
		}
	}
	return m
}

// Text masks a whole text.
func (m *Masker) Text(text string) string {
	if m == nil {
		return text
	}
	masked, _ := m.write(Stream{}, text, false)
	return masked
}

// mayStart reports false only if no pattern begins at the start of text, which is not empty.
func (m *Masker) mayStart(text string) bool {
	if len(text) == 1 {
		return true
	}
	pair := int(text[0])<<8 | int(text[1])
	return m.starts[pair/64]&(1<<(pair%64)) != 0
}

// match returns the length of the longest pattern at the start of text, or 0, and whether more text could complete another.
// A line break inside a pattern is skipped, since base64 is often wrapped and a terminal adds carriage returns.
func (m *Masker) match(text string) (length int, open bool) {
	const maxBreakBytes = len("\r\n")
	// All candidates begin with the depth bytes that have matched, and are longer than that.
	candidates, depth, skipped := m.patterns, 0, 0
	for i := range len(text) {
		next := withByteAt(candidates, depth, text[i])
		if len(next) == 0 {
			skipped++
			if depth == 0 || !isLineBreak(text[i]) || skipped > maxBreakBytes {
				return length, false
			}
			continue
		}
		candidates, depth, skipped = next, depth+1, 0
		if len(candidates[0]) == depth {
			length, candidates = i+1, candidates[1:]
		}
		if len(candidates) == 0 {
			return length, false
		}
	}
	return length, true
}

// withByteAt narrows sorted patterns, which agree before the index, to those that have c there.
func withByteAt(patterns []string, index int, c byte) []string {
	patterns = patterns[sort.Search(len(patterns), func(i int) bool { return patterns[i][index] >= c }):]
	return patterns[:sort.Search(len(patterns), func(i int) bool { return patterns[i][index] > c })]
}

func isLineBreak(c byte) bool { return c == '\n' || c == '\r' }
