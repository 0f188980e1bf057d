package modeltest

import (
	"fmt"

	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

func readAnthropic(r *Request) error {
	var body struct {
		Model  string  `json:"model"`
		System content `json:"system"`
		Tools  []struct {
			Name string `json:"name"`
		} `json:"tools"`
		Messages []struct {
			Role    string  `json:"role"`
			Content content `json:"content"`
		} `json:"messages"`
	}
	if err := jsonx.Unmarshal(r.Body, &body); err != nil {
		return err
	}
	r.Model, r.System = body.Model, string(body.System)
	for _, tool := range body.Tools {
		r.Tools = append(r.Tools, tool.Name)
	}
	for _, message := range body.Messages {
		r.add(message.Role, string(message.Content))
	}
	return nil
}

func replyAnthropic(s *stream, step Step) {
	index := 0
	delta := func(kind, member, text string) {
		s.event("content_block_delta", `"index":%d,"delta":{"type":%s,%s:%s}`, index, quote(kind), quote(member), quote(text))
	}
	block := func(empty string, deltas func()) {
		s.event("content_block_start", `"index":%d,"content_block":%s`, index, empty)
		deltas()
		s.event("content_block_stop", `"index":%d`, index)
		index++
	}
	s.event("message_start", `"message":{"id":%s,"type":"message","role":"assistant","model":%s,"content":[],`+
		`"usage":{"input_tokens":%d,"cache_read_input_tokens":%d,"output_tokens":0}}`,
		quote(s.id("msg")), quote(s.model), step.Usage.Input, step.Usage.CacheRead)
	if len(step.Reasoning) > 0 {
		block(`{"type":"thinking","thinking":""}`, func() {
			for _, text := range step.Reasoning {
				delta("thinking_delta", "thinking", text)
			}
			delta("signature_delta", "signature", s.id("signature"))
		})
	}
	if step.hasText() {
		block(`{"type":"text","text":""}`, func() { s.text(step, func(text string) { delta("text_delta", "text", text) }) })
	} else {
		s.text(step, nil)
	}
	stop := "end_turn"
	if call := step.Call; call != nil {
		stop = "tool_use"
		block(fmt.Sprintf(`{"type":"tool_use","id":%s,"name":%s,"input":{}}`, quote(s.id("toolu")), quote(call.Tool)), func() {
			delta("input_json_delta", "partial_json", call.Arguments)
		})
	}
	s.event("message_delta", `"delta":{"stop_reason":%s},"usage":{"output_tokens":%d}`, quote(stop), step.Usage.Output)
	s.event("message_stop", "")
}
