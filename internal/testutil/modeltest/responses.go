package modeltest

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

func readResponses(r *Request) error {
	var body struct {
		Model        string `json:"model"`
		Instructions string `json:"instructions"`
		Tools        []struct {
			Type string `json:"type"`
			Name string `json:"name"`
		} `json:"tools"`
		Input []struct {
			Type      string  `json:"type"`
			Role      string  `json:"role"`
			Content   content `json:"content"`
			Arguments content `json:"arguments"`
			Output    content `json:"output"`
		} `json:"input"`
	}
	if err := jsonx.Unmarshal(r.Body, &body); err != nil {
		return err
	}
	r.Model, r.System = body.Model, body.Instructions
	for _, tool := range body.Tools {
		r.Tools = append(r.Tools, cmp.Or(tool.Name, tool.Type))
	}
	for _, item := range body.Input {
		r.add(cmp.Or(item.Role, item.Type), string(item.Content+item.Arguments+item.Output))
	}
	return nil
}

func replyResponses(s *stream, step Step) {
	var items []string
	// item sends one item of output: empty, then in deltas, then whole.
	item := func(kind, empty, whole string, deltas func(place string)) {
		id, index := quote(s.id(kind)), len(items)
		s.event("response.output_item.added", `"output_index":%d,"item":{"type":%s,"id":%s,%s}`, index, quote(kind), id, empty)
		deltas(fmt.Sprintf(`"item_id":%s,"output_index":%d`, id, index))
		items = append(items, fmt.Sprintf(`{"type":%s,"id":%s,"status":"completed",%s}`, quote(kind), id, whole))
		s.event("response.output_item.done", `"output_index":%d,"item":%s`, index, items[index])
	}
	response := fmt.Sprintf(`"id":%s,"object":"response","created_at":1,"model":%s`, quote(s.id("resp")), quote(s.model))
	s.event("response.created", `"response":{%s}`, response)
	if len(step.Reasoning) > 0 {
		whole := fmt.Sprintf(`"summary":[{"type":"summary_text","text":%s}]`, quote(strings.Join(step.Reasoning, "")))
		item("reasoning", `"summary":[]`, whole, func(place string) {
			for _, text := range step.Reasoning {
				s.event("response.reasoning_summary_text.delta", `%s,"summary_index":0,"delta":%s`, place, quote(text))
			}
		})
	}
	if step.hasText() {
		wholeText := strings.Join(slices.Concat(step.Text, step.Later), "")
		whole := fmt.Sprintf(`"role":"assistant","content":[{"type":"output_text","annotations":[],"text":%s}]`, quote(wholeText))
		item("message", `"role":"assistant","content":[]`, whole, func(place string) {
			s.text(step, func(text string) {
				s.event("response.output_text.delta", `%s,"content_index":0,"delta":%s`, place, quote(text))
			})
		})
	} else {
		s.text(step, nil)
	}
	if call := step.Call; call != nil {
		head := fmt.Sprintf(`"call_id":%s,"name":%s,"arguments":`, quote(s.id("call")), quote(call.Tool))
		item("function_call", head+`""`, head+quote(call.Arguments), func(place string) {
			s.event("response.function_call_arguments.delta", `%s,"delta":%s`, place, quote(call.Arguments))
		})
	}
	input, output := step.Usage.Input+step.Usage.CacheRead, step.Usage.Output
	s.event("response.completed", `"response":{%s,"status":"completed","output":[%s],`+
		`"usage":{"input_tokens":%d,"input_tokens_details":{"cached_tokens":%d},"output_tokens":%d,"total_tokens":%d}}`,
		response, strings.Join(items, ","), input, step.Usage.CacheRead, output, input+output)
}
