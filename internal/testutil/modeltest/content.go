package modeltest

import (
	"encoding/json"
	"strings"

	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

// content is text that OpenAI and Anthropic give as a string or a list of blocks.
type content string

func (c *content) UnmarshalJSON(data []byte) error {
	if data[0] != '[' {
		return jsonx.Unmarshal(data, (*string)(c))
	}
	var blocks []struct {
		Text   string          `json:"text"`
		Input  json.RawMessage `json:"input"`
		Result content         `json:"content"`
	}
	if err := jsonx.Unmarshal(data, &blocks); err != nil {
		return err
	}
	var texts []string
	for _, block := range blocks {
		texts = append(texts, block.Text+string(block.Input)+string(block.Result))
	}
	*c = content(strings.Join(texts, "\n"))
	return nil
}

// add files text under System or Messages, by its role.
func (r *Request) add(role, text string) {
	switch {
	case role != "system" && role != "developer":
		r.Messages = append(r.Messages, Message{Role: role, Text: text})
	case r.System == "":
		r.System = text
	default:
		r.System += "\n" + text
	}
}
