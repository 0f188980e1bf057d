package gateway

import (
	"math/rand/v2"
	"strings"
	"testing"

	"golang.org/x/sync/semaphore"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

func events(data ...string) string { return "data: " + strings.Join(data, "\n\ndata: ") + "\n\n" }

func tokens(input, cacheRead, cacheWrite, output, reasoning int64) contract.Usage {
	return contract.Usage{
		InputTokens: input, CacheReadInputTokens: cacheRead, CacheCreationInputTokens: cacheWrite,
		OutputTokens: output, ReasoningTokens: reasoning, TotalTokens: input + cacheRead + cacheWrite + output,
	}
}

const (
	anthropicStart = `{"type":"message_start","message":{"usage":` +
		`{"input_tokens":10,"cache_read_input_tokens":200,"cache_creation_input_tokens":30,"output_tokens":1}}}`
	chatUsage = `"usage":{"prompt_tokens":210,"completion_tokens":9,"total_tokens":219,` +
		`"prompt_tokens_details":{"cached_tokens":200},"completion_tokens_details":{"reasoning_tokens":4}}`
	responsesUsage = `"usage":{"input_tokens":210,"input_tokens_details":{"cached_tokens":200},"output_tokens":9,` +
		`"output_tokens_details":{"reasoning_tokens":4},"total_tokens":219}`
	geminiFirst = `{"candidates":[{"content":{}}],"usageMetadata":{"promptTokenCount":210}}`
	geminiLast  = `{"candidates":[{"finishReason":"STOP"}],"usageMetadata":` +
		`{"promptTokenCount":210,"cachedContentTokenCount":200,"candidatesTokenCount":5,"thoughtsTokenCount":4,"totalTokenCount":219}}`
)

var replies = map[string]struct {
	text            string
	usage           contract.Usage
	cut, unreported bool
}{
	"anthropic, streamed": {
		text: "event: message_start\n" + events(anthropicStart, `{"type":"ping"}`,
			`{"type":"message_delta","usage":{"input_tokens":null,"output_tokens":9}}`, `{"type":"message_stop"}`),
		usage: tokens(10, 200, 30, 9, 0),
	},
	"anthropic, whose last event repeats a higher input": {
		text: events(anthropicStart, `{"type":"message_delta","usage":{"input_tokens":50,"cache_read_input_tokens":200,`+
			`"cache_creation_input_tokens":30,"output_tokens":9}}`, `{"type":"message_stop"}`),
		usage: tokens(50, 200, 30, 9, 0),
	},
	"anthropic, whose last event repeats only the uncached input": {
		text:  events(anthropicStart, `{"type":"message_delta","usage":{"input_tokens":50,"output_tokens":9}}`, `{"type":"message_stop"}`),
		usage: tokens(50, 200, 30, 9, 0),
	},
	"anthropic, overloaded midway": {
		text: events(anthropicStart, `{"type":"error","error":{"type":"overloaded_error"}}`), usage: tokens(10, 200, 30, 1, 0), cut: true,
	},
	"anthropic, with a tool whose input is named like usage": {
		text:  `{"type":"message","content":[{"input":{"usage":{"input_tokens":999}}}],"usage":{"input_tokens":10,"output_tokens":9}}`,
		usage: tokens(10, 0, 0, 9, 0),
	},
	"chat, streamed with CRLF and comments": {
		text: strings.ReplaceAll(": keep-alive\n\n"+events(`{"choices":[{"finish_reason":null}],"usage":null}`,
			`{"choices":[{"finish_reason":"stop"}]}`, `{"choices":[],`+chatUsage+`}`, "[DONE]"), "\n", "\r\n"),
		usage: tokens(10, 200, 0, 9, 4),
	},
	"chat, streamed without a last line": {
		text: `data:{"choices":[{"finish_reason":"stop"}],` + chatUsage + `}`, usage: tokens(10, 200, 0, 9, 4),
	},
	"chat, after blank lines": {
		text: "\n \n" + `{"choices":[{"message":{"content":"\ud83d"}}],` + chatUsage + `}`, usage: tokens(10, 200, 0, 9, 4),
	},
	"chat, with reasoning only in the total": {
		text: `{"usage":{"prompt_tokens":10,"completion_tokens":5,"total_tokens":19}}`, usage: tokens(10, 0, 0, 9, 0),
	},
	"chat, with the cache in both vendors' words": {
		text: `{"usage":{"prompt_tokens":240,"completion_tokens":9,"cache_read_input_tokens":200,"cache_creation_input_tokens":30,` +
			`"prompt_tokens_details":{"cached_tokens":200}}}`,
		usage: tokens(10, 200, 30, 9, 0),
	},
	"chat, without usage": {text: events(`{"choices":[{"finish_reason":"stop"}]}`, "[DONE]"), unreported: true},
	"chat, broken off":    {text: events(`{"choices":[{"delta":{"content":"a"}}]}`), cut: true, unreported: true},
	"responses, streamed": {
		text: events(`{"type":"response.created","response":{"usage":null}}`,
			`{"type":"response.completed","response":{"output":["`+strings.Repeat("long", 100_000)+`"],`+responsesUsage+`}}`),
		usage: tokens(10, 200, 0, 9, 4),
	},
	"responses":           {text: `{"object":"response",` + responsesUsage + `}`, usage: tokens(10, 200, 0, 9, 4)},
	"gemini, streamed":    {text: events(geminiFirst, geminiLast), usage: tokens(10, 200, 0, 9, 4)},
	"gemini, as a list":   {text: "[" + geminiFirst + ",\r\n" + geminiLast + "]", usage: tokens(10, 200, 0, 9, 4)},
	"gemini":              {text: geminiLast, usage: tokens(10, 200, 0, 9, 4)},
	"gemini, broken off":  {text: events(geminiFirst), usage: tokens(210, 0, 0, 0, 0), cut: true},
	"a usage of nothing":  {text: `{"usage":{"prompt_tokens":0,"completion_tokens":0}}`},
	"gemini, for nothing": {text: `{"usageMetadata":{"promptTokenCount":0}}`},
	"other names":         {text: `{"usage":{"inputTokens":7}}`, unreported: true},
	"counts as strings":   {text: `{"usage":{"prompt_tokens":"7"}}`, unreported: true},
	"negative counts":     {text: `{"usage":{"prompt_tokens":-7,"completion_tokens":9}}`, usage: tokens(0, 0, 0, 9, 0)},
	"a page":              {text: "<html>\n</html>", unreported: true},
	"an empty reply":      {unreported: true},
	"JSON that ends soon": {text: `{"usage":{"prompt_tok`, unreported: true},
}

func TestUsageIsFoundHoweverAReplyIsCutIntoPieces(t *testing.T) {
	const memory = 1 << 20
	for name, want := range replies {
		for seed := range uint64(20) {
			random, r := rand.New(rand.NewPCG(seed, 0)), reply{loan: &loan{memory: semaphore.NewWeighted(memory)}}
			for rest := []byte(want.text); len(rest) > 0; {
				size := 1 + random.IntN(min(len(rest), 1<<(seed%16)+len(want.text)/1000))
				r.write(rest[:size])
				rest = rest[size:]
			}
			r.close()
			r.loan.repay()
			testkit.Equal(t, name, []any{r.counts.usage(), !r.whole, !r.reported}, []any{want.usage, want.cut, want.unreported})
			testkit.Equal(t, name+" has given its memory back", r.loan.memory.TryAcquire(memory), true)
		}
	}
}

func TestALineForWhichThereIsNoMemoryCostsOnlyItself(t *testing.T) {
	r := reply{loan: &loan{memory: semaphore.NewWeighted(0)}}
	r.write([]byte(events(`{"text":"`+strings.Repeat("x", 2*callOverhead)+`"}`, `{"choices":[],`+chatUsage+`}`)))
	testkit.Equal(t, "usage", r.counts.usage(), tokens(10, 200, 0, 9, 4))
}

func FuzzReply(f *testing.F) {
	for _, seed := range replies {
		f.Add(seed.text[:min(len(seed.text), 1000)])
	}
	f.Fuzz(func(t *testing.T, text string) {
		r := reply{loan: &loan{memory: semaphore.NewWeighted(1 << 20)}}
		r.write([]byte(text))
		r.close()
		if usage := r.counts.usage(); usage != usage.Since(contract.Usage{}) {
			t.Errorf("a count is negative: %+v", usage)
		}
	})
}
