package gateway

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/sync/semaphore"

	"github.com/agentmesh/agentmesh/contract"
)

const (
	// MaxRequestBytes bounds a request to a model. It is twice what the vendors take for a conversation.
	MaxRequestBytes = 64 << 20
	// callOverhead is the step by which a call takes memory. It is also what a reply may hold without asking.
	callOverhead = 128 << 10
	maxModelName = 128
)

var errTooLarge = fmt.Errorf("a request to a model can have at most %d MiB", MaxRequestBytes>>20)

// These are how the paths of endpoints end. The first list costs nothing, and the replies of the second report their usage.
var (
	countingEndpoints = []string{"/messages/count_tokens", "/responses/input_tokens", ":countTokens"}
	familiarEndpoints = []string{
		"/messages", "/completions", "/responses", "/responses/compact", "/embeddings", ":generateContent", ":streamGenerateContent",
	}
)

func endsInOneOf(path string, endings []string) bool {
	return slices.ContainsFunc(endings, func(ending string) bool { return strings.HasSuffix(path, ending) })
}

// isCall reports whether a request may spend anything. In doubt it does.
func isCall(method, path string) bool {
	onlyReads := method == http.MethodGet || method == http.MethodHead || method == http.MethodOptions
	return !onlyReads && !endsInOneOf(path, countingEndpoints)
}

// loan is the part of the gateway's memory that one call holds.
type loan struct {
	memory *semaphore.Weighted
	bytes  int64
}

// extend takes more memory, and reports whether there was any. It never waits, so calls that each hold a part cannot block each other.
func (l *loan) extend(bytes int64) bool {
	if !l.memory.TryAcquire(bytes) {
		return false
	}
	l.bytes += bytes
	return true
}

func (l *loan) repay() {
	l.memory.Release(l.bytes)
	l.bytes = 0
}

// readRequest returns a request's body, which is needed whole to know its model.
// Memory is taken as the bytes arrive, so a request that stalls holds only what it has sent.
func readRequest(r *http.Request, held *loan) ([]byte, error) {
	if r.ContentLength > MaxRequestBytes {
		return nil, errTooLarge
	}
	body := bytes.NewBuffer(make([]byte, 0, min(max(r.ContentLength, 0), callOverhead)+bytes.MinRead))
	for held.extend(callOverhead) {
		_, err := io.CopyN(body, r.Body, callOverhead)
		switch {
		case body.Len() > MaxRequestBytes:
			return nil, errTooLarge
		case errors.Is(err, io.EOF):
			return body.Bytes(), nil
		case err != nil:
			return nil, err
		}
	}
	return nil, errors.New("the gateway has no memory for the request")
}

// request is what the gateway knows of a call before it is sent.
type request struct {
	body []byte
	// model is empty if the request does not name exactly one.
	model      string
	unfamiliar bool
	// addedUsage says that the gateway has asked for the usage of a stream, which the sandbox does not expect.
	addedUsage bool
}

// inputGuess stops at the size of a usual context, because an image takes far fewer tokens than its bytes suggest.
func (r request) inputGuess() int64 { return min(int64(len(r.body))/bytesPerToken, 200_000) }

// lenient takes the halves of surrogate pairs that JavaScript leaves when it cuts a string.
var lenient = jsontext.AllowInvalidUTF8(true)

func parseRequest(path string, body []byte) request {
	parsed := request{body: body, unfamiliar: !endsInOneOf(path, familiarEndpoints)}
	var members struct {
		Model         string         `json:"model"`
		Stream        bool           `json:"stream"`
		StreamOptions map[string]any `json:"stream_options"`
	}
	if json.Unmarshal(body, &members, lenient) != nil {
		return parsed
	}
	parsed.model = contract.Prefix(strings.ToValidUTF8(cmp.Or(modelInPath(path), members.Model), ""), maxModelName)
	// A stream of chat completions has no usage unless its request asks for it.
	if !members.Stream || !strings.HasSuffix(path, "/completions") || members.StreamOptions["include_usage"] == true {
		return parsed
	}
	if asking, err := askForUsage(body, members.StreamOptions); err == nil {
		parsed.body, parsed.addedUsage = asking, true
	}
	return parsed
}

// modelInPath returns the model of a path such as /v1beta/models/NAME:generateContent, or "".
func modelInPath(path string) string {
	_, call, _ := strings.Cut(path, "/models/")
	return call[:max(0, strings.LastIndex(call, ":"))]
}

func askForUsage(body []byte, options map[string]any) (_ []byte, err error) {
	var members map[string]jsontext.Value
	if err := json.Unmarshal(body, &members, lenient); err != nil {
		return nil, err
	}
	if options == nil {
		options = map[string]any{}
	}
	options["include_usage"] = true
	if members["stream_options"], err = json.Marshal(options); err != nil {
		return nil, err
	}
	return json.Marshal(members, lenient, json.Deterministic(true), jsontext.PreserveRawStrings(true))
}

// usageFilter is a stream of chat completions without the chunk that has only its usage.
// A client that has not asked for that chunk may take it for granted that each has a choice.
type usageFilter struct {
	io.Closer
	lines *bufio.Reader
	// rest is what has not been returned of the last line.
	rest []byte
	err  error
}

func withoutUsageChunk(stream io.ReadCloser) io.ReadCloser {
	return &usageFilter{Closer: stream, lines: bufio.NewReader(stream)}
}

func (f *usageFilter) Read(p []byte) (int, error) {
	for len(f.rest) == 0 && f.err == nil {
		f.rest, f.err = f.lines.ReadSlice('\n')
		if errors.Is(f.err, bufio.ErrBufferFull) {
			f.err = nil // The chunk with the usage is short.
		} else if isUsageChunk(f.rest) {
			f.rest = nil
		}
	}
	if len(f.rest) == 0 {
		return 0, f.err
	}
	n := copy(p, f.rest)
	f.rest = f.rest[n:]
	return n, nil
}

func isUsageChunk(line []byte) bool {
	data, isData := bytes.CutPrefix(line, []byte("data:"))
	var chunk message
	return isData && json.Unmarshal(data, &chunk, lenient) == nil && chunk.Usage != nil && len(chunk.Choices) == 0
}
