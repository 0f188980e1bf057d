package gateway

import (
	"cmp"
	"slices"

	"github.com/agentmesh/agentmesh/contract"
)

// message has what matters in a reply, or in an event of one, in any of the four APIs. Their names do not clash,
// so the gateway need not know which API an endpoint speaks.
type message struct {
	Type  string       `json:"type"`
	Usage *vendorUsage `json:"usage"`
	// Message is in Anthropic's first event, and Response in the last of OpenAI's responses.
	Message  *envelope `json:"message"`
	Response *envelope `json:"response"`
	// Choices are those of chat completions.
	Choices []choice `json:"choices"`
	// Candidates and Metadata are Gemini's.
	Candidates []choice     `json:"candidates"`
	Metadata   *geminiUsage `json:"usageMetadata"`
}

type envelope struct {
	Usage *vendorUsage `json:"usage"`
}

type choice struct {
	FinishReason string `json:"finish_reason"`
	GeminiReason string `json:"finishReason"`
}

// isLast reports whether the message is the event with which a stream ends. Gemini has none.
func (m message) isLast() bool {
	return slices.Contains([]string{"message_stop", "response.completed", "response.incomplete", "response.failed"}, m.Type)
}

// finishes reports whether the message says why the model has stopped.
func (m message) finishes() bool {
	return slices.ContainsFunc(slices.Concat(m.Choices, m.Candidates), func(c choice) bool { return c != choice{} })
}

// counts returns the usage in the message. It is nil if there is none, or if its counts have other names.
func (m message) counts() *counts {
	usage := cmp.Or(m.Usage, cmp.Or(m.Message, m.Response, &envelope{}).Usage)
	switch {
	case usage != nil && (usage.Input != nil || usage.Prompt != nil || usage.Output > 0):
		return new(usage.counts())
	case m.Metadata != nil && m.Metadata.Prompt != nil:
		return new(m.Metadata.counts())
	default:
		return nil
	}
}

// vendorUsage is the usage of Anthropic and of OpenAI.
type vendorUsage struct {
	// Anthropic and responses count input and output, and chat completions count prompt and completion.
	Input      *int64 `json:"input_tokens"`
	Output     int64  `json:"output_tokens"`
	Prompt     *int64 `json:"prompt_tokens"`
	Completion int64  `json:"completion_tokens"`
	Total      int64  `json:"total_tokens"`
	// Anthropic counts these beside the input.
	CacheRead  int64 `json:"cache_read_input_tokens"`
	CacheWrite int64 `json:"cache_creation_input_tokens"`
	// OpenAI counts these as parts of the input and the output.
	InputDetails      details `json:"input_tokens_details"`
	PromptDetails     details `json:"prompt_tokens_details"`
	OutputDetails     details `json:"output_tokens_details"`
	CompletionDetails details `json:"completion_tokens_details"`
}

type details struct {
	Cached     int64 `json:"cached_tokens"`
	CacheWrite int64 `json:"cache_write_tokens"`
	Reasoning  int64 `json:"reasoning_tokens"`
}

func (u vendorUsage) counts() counts {
	input, output := *cmp.Or(u.Prompt, u.Input, new(int64)), max(u.Output, u.Completion)
	in, out := cmp.Or(u.PromptDetails, u.InputDetails), cmp.Or(u.CompletionDetails, u.OutputDetails)
	found := counts{cacheRead: max(u.CacheRead, in.Cached), cacheWrite: max(u.CacheWrite, in.CacheWrite), reasoning: out.Reasoning}
	if u.Prompt == nil && in == (details{}) {
		found.uncached, found.output = input, output
		return found
	}
	found.input, found.output = input, max(output, u.Total-max(input, 0)) // Some servers count reasoning only in the total.
	return found
}

type geminiUsage struct {
	Prompt     *int64 `json:"promptTokenCount"`
	ToolPrompt int64  `json:"toolUsePromptTokenCount"`
	Cached     int64  `json:"cachedContentTokenCount"`
	Candidates int64  `json:"candidatesTokenCount"`
	Thoughts   int64  `json:"thoughtsTokenCount"`
}

func (u geminiUsage) counts() counts {
	return counts{input: *u.Prompt + u.ToolPrompt, cacheRead: u.Cached, output: u.Candidates + u.Thoughts, reasoning: u.Thoughts}
}

// counts is usage in one form for all vendors. Anthropic gives the uncached input, and the others an input that includes
// the two counts of the cache. The output includes reasoning.
type counts struct{ input, uncached, cacheRead, cacheWrite, output, reasoning int64 }

// merge combines two reports of one reply. Each is a total so far, and may leave some counts out.
// No count is negative or absurd afterwards, so a server cannot make a sum fall or overflow.
func (c counts) merge(later counts) counts {
	higher := func(a, b int64) int64 { return min(max(a, b), 1<<32) }
	return counts{
		input: higher(c.input, later.input), uncached: higher(c.uncached, later.uncached),
		output: higher(c.output, later.output), reasoning: higher(c.reasoning, later.reasoning),
		cacheRead: higher(c.cacheRead, later.cacheRead), cacheWrite: higher(c.cacheWrite, later.cacheWrite),
	}
}

func (c counts) usage() contract.Usage {
	uncached := max(c.uncached, c.input-c.cacheRead-c.cacheWrite)
	return contract.Usage{
		InputTokens: uncached, CacheReadInputTokens: c.cacheRead, CacheCreationInputTokens: c.cacheWrite,
		OutputTokens: c.output, ReasoningTokens: c.reasoning, TotalTokens: uncached + c.cacheRead + c.cacheWrite + c.output,
	}
}
