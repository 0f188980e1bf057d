package redact

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/url"
	"regexp"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

// maxPatternBytes bounds the text that a stream holds back. A longer secret is matched in pieces.
const maxPatternBytes = 512

// patternsOf returns the texts to mask for a secret: itself, the credentials in it, and their escaped and base64 forms.
func patternsOf(secret string, minBytes int) (patterns []string) {
	secret = strings.TrimSpace(secret)
	if len(secret) < minBytes {
		return nil
	}
	if len(secret) < MinBytes {
		return []string{secret}
	}
	for _, value := range append(credentialsIn(secret), secret) {
		for _, form := range append(escapedForms(value), base64Forms(value)...) {
			patterns = append(patterns, pieces(form)...)
		}
	}
	return patterns
}

var (
	credentialName = regexp.MustCompile(`(?i)(token|key|secret|password|auth|access|refresh)$`)
	urlPassword    = regexp.MustCompile(`^[a-zA-Z][\w+.-]*://[^:/@\s]*:([^/\s]+)@`)
	longWord       = regexp.MustCompile(`[\w.+/~-]{20,}`)
)

// credentialsIn returns the parts of a secret that are secrets of their own. A program reads a file of
// credentials, or a database's URL, and then prints only the token or the password.
func credentialsIn(secret string) (parts []string) {
	if document, err := jsonx.Parse([]byte(secret)); err == nil {
		parts = namedCredentials(document)
	}
	if match := urlPassword.FindStringSubmatch(secret); match != nil {
		decoded, _ := url.PathUnescape(match[1])
		for _, password := range []string{match[1], decoded} {
			// A pattern that is not valid UTF-8 could match a part of a character.
			if len(password) >= MinBytes && utf8.ValidString(password) {
				parts = append(parts, password)
			}
		}
	}
	if !strings.ContainsAny(secret, " \t\n\"") {
		return parts
	}
	for _, word := range longWord.FindAllString(secret, -1) {
		if isURL := strings.HasPrefix(word, "//"); !isURL && strings.ContainsAny(word, "0123456789") {
			parts = append(parts, word)
		}
	}
	return parts
}

func namedCredentials(value jsonx.Value) (found []string) {
	for _, item := range value.Items {
		found = append(found, namedCredentials(item)...)
	}
	for _, member := range value.Members {
		text := strings.TrimSpace(member.Value.Text)
		if member.Value.Kind == jsonx.String && len(text) >= MinBytes && credentialName.MatchString(member.Name) {
			found = append(found, text)
		}
		found = append(found, namedCredentials(member.Value)...)
	}
	return found
}

// escapedForms returns a value as it is, as the usual JSON encoders write it, and as it stands in a URL.
func escapedForms(value string) []string {
	escaped := escapeJSON(value)
	forHTML, _ := json.Marshal(value) // A string always encodes.
	return []string{
		value, escaped, escapeJSON(escaped), string(forHTML[1 : len(forHTML)-1]), escapeNonASCII(escaped),
		strings.ReplaceAll(escaped, "/", `\/`), url.QueryEscape(value),
	}
}

func escapeJSON(value string) string {
	quoted := jsonx.NewString(value).JSON()
	return string(quoted[1 : len(quoted)-1])
}

func escapeNonASCII(text string) string {
	var escaped strings.Builder
	for _, r := range text {
		if r < utf8.RuneSelf {
			escaped.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&escaped, `\u%04x`, unit)
		}
	}
	return escaped.String()
}

// base64Forms returns the characters that depend on the value alone, for each of the three places in a group of
// three bytes at which it can begin. The character at either edge also depends on a neighbouring byte.
func base64Forms(value string) (forms []string) {
	const bitsPerByte, bitsPerCharacter = 8, 6
	for lead := range 3 {
		data := append(make([]byte, lead), value...)
		first := (lead*bitsPerByte + bitsPerCharacter - 1) / bitsPerCharacter
		end := len(data) * bitsPerByte / bitsPerCharacter
		for _, encoding := range []*base64.Encoding{base64.RawStdEncoding, base64.RawURLEncoding} {
			forms = append(forms, encoding.EncodeToString(data)[first:end])
		}
	}
	return forms
}

// pieces cuts a long form into patterns that overlap, so that together they become one mask.
func pieces(form string) (patterns []string) {
	for len(form) > maxPatternBytes {
		patterns = append(patterns, contract.Prefix(form, maxPatternBytes))
		form = form[len(contract.Prefix(form, maxPatternBytes*3/4)):]
	}
	return append(patterns, form)
}
