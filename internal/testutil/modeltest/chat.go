package modeltest

import "github.com/agentmesh/agentmesh/internal/util/jsonx"

func readChat(r *Request) error {
	type tool struct {
		Function struct {
			Name      string `json:"name"`
			Arguments string `json:"arguments"`
		} `json:"function"`
	}
	var body struct {
		Model    string `json:"model"`
		Tools    []tool `json:"tools"`
		Messages []struct {
			Role    string  `json:"role"`
			Content content `json:"content"`
			Calls   []tool  `json:"tool_calls"`
		} `json:"messages"`
	}
	if err := jsonx.Unmarshal(r.Body, &body); err != nil {
		return err
	}
	r.Model = body.Model
	for _, tool := range body.Tools {
		r.Tools = append(r.Tools, tool.Function.Name)
	}
	for _, message := range body.Messages {
		text := string(message.Content)
		for _, call := range message.Calls {
			text += call.Function.Arguments
		}
		r.add(message.Role, text)
	}
	return nil
}

func replyChat(s *stream, step Step) {
	chunk := func(members string, args ...any) {
		s.data(`{"id":%s,"object":"chat.completion.chunk","created":1,"model":%s,`+members+`}`,
			append([]any{quote(s.id("chatcmpl")), quote(s.model)}, args...)...)
	}
	delta := func(members string, args ...any) {
		chunk(`"choices":[{"index":0,"delta":{"role":"assistant",`+members+`}}]`, args...)
	}
	for _, text := range step.Reasoning {
		delta(`"reasoning_content":%s`, quote(text))
	}
	s.text(step, func(text string) { delta(`"content":%s`, quote(text)) })
	finish := "stop"
	if call := step.Call; call != nil {
		finish = "tool_calls"
		delta(`"tool_calls":[{"index":0,"id":%s,"type":"function","function":{"name":%s,"arguments":%s}}]`,
			quote(s.id("call")), quote(call.Tool), quote(call.Arguments))
	}
	input, output := step.Usage.Input+step.Usage.CacheRead, step.Usage.Output
	chunk(`"choices":[{"index":0,"delta":{},"finish_reason":%s}],`+
		`"usage":{"prompt_tokens":%d,"completion_tokens":%d,"total_tokens":%d,"prompt_tokens_details":{"cached_tokens":%d}}`,
		quote(finish), input, output, input+output, step.Usage.CacheRead)
	s.data("[DONE]")
}
