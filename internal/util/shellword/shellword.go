// Package shellword puts text into POSIX shell scripts so that it stays text.
package shellword

import (
	"regexp"
	"strings"
)

var plain = regexp.MustCompile(`^[\w@%+:,./-][\w@%+:,./=-]*$`)

// Quote makes a shell read text as one word. The text must not hold NUL.
func Quote(text string) string {
	if plain.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}

// Join makes a shell read each text as one word.
func Join(texts ...string) string {
	words := make([]string, len(texts))
	for i, text := range texts {
		words[i] = Quote(text)
	}
	return strings.Join(words, " ")
}

var asFormat = strings.NewReplacer(`\`, `\\`, "%", "%%", "\x00", `\000`)

// Print returns a command that prints exactly the given bytes. It is built into
// the shell, so the bytes have no size limit and appear in no process list.
func Print(content string) string { return "printf -- " + Quote(asFormat.Replace(content)) }

// Fail returns a command that says something on standard error and ends the script.
func Fail(message string) string { return "{ " + Print(message+"\n") + " >&2; exit 1; }" }
