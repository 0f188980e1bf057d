package redact

import "strings"

// cutSecretBytes is the length from which the beginning of a secret is masked when a text is cut short in it.
const cutSecretBytes = 16

// Stream is the state of a text that is masked piece by piece. The zero value is the start of a text.
// It holds part of a secret, so it must be sealed wherever it is stored.
type Stream struct {
	// Pending is the end of the text so far, if that may be the beginning of a secret.
	Pending string `json:"pending,omitzero"`
	// Done counts the bytes at the start of Pending that have been returned already, as they are or as a mask.
	Done int `json:"done,omitzero"`
	// Masked says that the last of those bytes was masked.
	Masked bool `json:"masked,omitzero"`
}

// Write returns the masked text that a piece adds, and the state after it. It holds back what may be the beginning
// of a secret. Secrets that overlap become one mask.
func (m *Masker) Write(s Stream, piece string) (string, Stream) { return m.write(s, piece, true) }

// write is Write. If more is false the text ends here, and nothing is held back.
func (m *Masker) write(s Stream, piece string, more bool) (string, Stream) {
	if m == nil {
		return s.held() + piece, Stream{}
	}
	text, done, masked := s.Pending+piece, s.Done, s.Masked
	var out strings.Builder
	pendingFrom := len(text)
	for i := range len(text) {
		if !m.mayStart(text[i:]) {
			continue
		}
		length, open := m.match(text[i:])
		if length > 0 && i+length > done {
			if overlaps := masked && i < done; !overlaps {
				out.WriteString(text[done:max(done, i)])
				out.WriteString(Mask)
			}
			done, masked = i+length, true
		}
		if open && more {
			pendingFrom = i
			break
		}
	}
	if done <= pendingFrom {
		out.WriteString(text[done:pendingFrom])
		done, masked = pendingFrom, false
	}
	s = Stream{Pending: strings.Clone(text[pendingFrom:]), Done: done - pendingFrom, Masked: masked}

	// A line that happens to end in the first letters of a secret must not wait for the next line.
	if s.Pending != "" && isLineBreak(text[len(text)-1]) {
		var released string
		released, s = s.Release()
		out.WriteString(released)
	}
	return out.String(), s
}

// Release returns the text that is held back, if it is too short to reveal a secret.
// If it does turn out to be the beginning of one, the rest of that secret is still masked.
func (s Stream) Release() (string, Stream) {
	if len(strings.TrimRight(s.Pending, "\r\n")) >= MinBytes {
		return "", s
	}
	return s.showHeld()
}

// Flush returns the text that is held back, when no more is expected. If the text was cut short, as that of
// a command that was killed, and ends in much of a secret, that is masked too.
func (m *Masker) Flush(s Stream, cutShort bool) (string, Stream) {
	if !cutShort || len(s.Pending) < cutSecretBytes {
		// Mask it once more, since the held beginning of one secret can contain the whole of another.
		return m.write(s, "", false)
	}
	// The line ending is the command's own, and no part of the secret.
	held := s.held()
	secret := strings.TrimRight(held, "\r\n")
	if secret == "" {
		return s.showHeld()
	}
	mask := Mask
	if s.Masked {
		mask = ""
	}
	return mask + held[len(secret):], Stream{Pending: s.Pending, Done: len(s.Pending), Masked: true}
}

func (s Stream) held() string { return s.Pending[s.Done:] }

func (s Stream) showHeld() (string, Stream) {
	if s.held() == "" {
		return "", s
	}
	return s.held(), Stream{Pending: s.Pending, Done: len(s.Pending)}
}
