package modeltest

import (
	"encoding/json"
	"fmt"
	"path"
	"strings"

	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

type geminiContent struct {
	Role  string `json:"role"`
	Parts []struct {
		Text   string          `json:"text"`
		Call   json.RawMessage `json:"functionCall"`
		Result json.RawMessage `json:"functionResponse"`
	} `json:"parts"`
}

func (c geminiContent) text() string {
	var texts []string
	for _, part := range c.Parts {
		texts = append(texts, part.Text+string(part.Call)+string(part.Result))
	}
	return strings.Join(texts, "\n")
}

func readGemini(r *Request) error {
	var body struct {
		System   geminiContent   `json:"systemInstruction"`
		Contents []geminiContent `json:"contents"`
		Tools    []struct {
			Functions []struct {
				Name string `json:"name"`
			} `json:"functionDeclarations"`
		} `json:"tools"`
	}
	if err := jsonx.Unmarshal(r.Body, &body); err != nil {
		return err
	}
	r.Model, _, _ = strings.Cut(path.Base(r.Path), ":")
	r.System = body.System.text()
	for _, tool := range body.Tools {
		for _, function := range tool.Functions {
			r.Tools = append(r.Tools, function.Name)
		}
	}
	for _, message := range body.Contents {
		r.add(message.Role, message.text())
	}
	return nil
}

func replyGemini(s *stream, step Step) {
	part := func(members string, args ...any) {
		s.data(`{"candidates":[{"index":0,"content":{"role":"model","parts":[{`+members+`}]}}]}`, args...)
	}
	for _, text := range step.Reasoning {
		part(`"thought":true,"text":%s`, quote(text))
	}
	s.text(step, func(text string) { part(`"text":%s`, quote(text)) })
	last := `"text":""`
	if call := step.Call; call != nil {
		oneLine := strings.ReplaceAll(call.Arguments, "\n", "")
		last = fmt.Sprintf(`"functionCall":{"name":%s,"args":%s}`, quote(call.Tool), oneLine)
	}
	input, output := step.Usage.Input+step.Usage.CacheRead, step.Usage.Output
	s.data(`{"candidates":[{"index":0,"content":{"role":"model","parts":[{%s}]},"finishReason":"STOP"}],"modelVersion":%s,`+
		`"usageMetadata":{"promptTokenCount":%d,"cachedContentTokenCount":%d,"candidatesTokenCount":%d,"totalTokenCount":%d}}`,
		last, quote(s.model), input, step.Usage.CacheRead, output, input+output)
}
