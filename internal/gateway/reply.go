package gateway

import (
	"bytes"

	"github.com/go-json-experiment/json"
)

// bytesPerToken is about right for English and for code.
const bytesPerToken = 4

// reply finds the usage in the bytes of a model's reply, however they are cut into pieces.
// The reply is either one JSON document or a stream of server-sent events, and its first character tells which.
type reply struct {
	counts counts
	// reported says that some usage has been read.
	reported bool
	// whole says that the model has finished its answer, and over that nothing more of interest can follow.
	whole, over bool

	form form
	// held is the document so far, or the line so far. It is dropped if the gateway has no memory for it.
	held    []byte
	dropped bool
	// borrowed is how much held has added to the call's loan.
	loan     *loan
	borrowed int64

	bytes, events int64
}

type form int

const (
	unknownForm form = iota
	document
	stream
)

func (r *reply) write(piece []byte) {
	r.bytes += int64(len(piece))
	if r.form == unknownForm {
		if piece = bytes.TrimLeft(piece, " \t\r\n"); len(piece) == 0 {
			return
		}
		r.form = stream
		if piece[0] == '{' || piece[0] == '[' {
			r.form = document
		}
	}
	if r.form == document {
		r.hold(piece)
		return
	}
	for line := range bytes.Lines(piece) {
		r.hold(line)
		if line[len(line)-1] == '\n' {
			r.endLine()
		}
	}
}

func (r *reply) hold(piece []byte) {
	size := int64(len(r.held) + len(piece))
	if needed := size - callOverhead - r.borrowed; needed > 0 && !r.dropped {
		if r.dropped = size > MaxRequestBytes || !r.loan.extend(needed); !r.dropped {
			r.borrowed += needed
		}
	}
	if !r.dropped {
		r.held = append(r.held, piece...)
	}
}

// endLine reads the line that is held. Every vendor sends the data of an event as one line.
func (r *reply) endLine() {
	data, isData := bytes.CutPrefix(r.held, []byte("data:"))
	r.held = r.held[:0]
	if isData && !r.dropped {
		r.readEvent(bytes.TrimSpace(data))
	}
	r.dropped = false
}

func (r *reply) readEvent(data []byte) {
	if string(data) == "[DONE]" {
		r.whole, r.over = true, true
		return
	}
	r.events++
	var event message
	if json.Unmarshal(data, &event, lenient) == nil {
		r.read(event)
	}
}

func (r *reply) read(m message) {
	if reported := m.counts(); reported != nil {
		r.counts, r.reported = r.counts.merge(*reported), true
	}
	r.over = r.over || m.isLast()
	r.whole = r.whole || r.over || m.finishes()
}

// close reads what is held of a reply that has come to its proper end.
func (r *reply) close() {
	r.over = true
	if r.form == stream {
		r.endLine()
		r.whole = r.whole || r.events == 0 // Then it was no stream of events, and so cannot lack its last.
		return
	}
	r.whole = true
	// Without alt=sse, Gemini streams its messages as the items of a list.
	messages := make([]message, 1)
	var into any = &messages[0]
	if bytes.HasPrefix(r.held, []byte("[")) {
		into = &messages
	}
	if r.dropped || json.Unmarshal(r.held, into, lenient) != nil {
		return
	}
	for _, m := range messages {
		r.read(m)
	}
}

// outputGuess guesses the tokens of the answer so far. Each event of a stream has at least one, and most of its bytes are framing.
func (r *reply) outputGuess() int64 {
	if r.events > 0 {
		return r.events
	}
	return r.bytes / bytesPerToken
}
