package acp

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	sdk "github.com/coder/acp-go-sdk"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/providers"
)

// message is any JSON-RPC message. The SDK's connection is of no use here: its
// request ids are a private counter, so a successor could not match their replies.
type message struct {
	Version string            `json:"jsonrpc"`
	ID      json.RawMessage   `json:"id,omitzero"`
	Method  string            `json:"method,omitzero"`
	Params  json.RawMessage   `json:"params,omitzero"`
	Result  json.RawMessage   `json:"result,omitzero"`
	Error   *sdk.RequestError `json:"error,omitzero"`
}

// A turn calls each method at most once, so its place in this list serves as its request id.
var methods = []string{
	sdk.AgentMethodInitialize, sdk.AgentMethodAuthenticate, sdk.AgentMethodSessionResume, sdk.AgentMethodSessionLoad,
	sdk.AgentMethodSessionNew, sdk.AgentMethodSessionSetMode, sdk.AgentMethodSessionPrompt,
}

func requestID(method string) string { return fmt.Sprint(slices.Index(methods, method) + 1) }

// call sends the request whose reply the conversation then waits for.
func (c *conversation) call(ctx context.Context, method string, params any) error {
	if c.awaited = method; c.replaying() {
		return nil
	}
	return c.send(ctx, "call-"+requestID(method), message{ID: json.RawMessage(requestID(method)), Method: method, Params: encode(params)})
}

// answer replies to the request that was the nth item.
func (c *conversation) answer(ctx context.Context, n int, reply message) error {
	return c.send(ctx, fmt.Sprint("reply-", n), reply)
}

func (c *conversation) send(ctx context.Context, key string, m message) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	m.Version = "2.0"
	for i, piece := range slices.Collect(slices.Chunk(append(encode(m), '\n'), providers.MaxInputBytes)) {
		err := c.Sandboxes.WriteInput(ctx, c.turn.SandboxID, c.turn.Ref.RunID, fmt.Sprint(key, "-", i), piece)
		if refusal, ok := errors.AsType[*contract.Error](err); ok {
			c.fail("the agent takes no more input: %s", refusal.Message)
			return nil
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// encode is for the SDK's types, which are made for encoding/json.
func encode(value any) json.RawMessage {
	encoded, err := json.Marshal(value)
	if err != nil {
		panic(fmt.Sprintf("encode %T: %v", value, err))
	}
	return encoded
}

// decodes reports whether an agent's JSON fits a type. If it does not, that is the agent's fault and no error of the worker's.
func decodes(data []byte, target any) bool { return json.Unmarshal(data, target) == nil }

// metaOf decodes a preset's _meta.
func metaOf(encoded json.RawMessage) (meta sdk.Meta) {
	_ = json.Unmarshal(encoded, &meta) // None gives none.
	return meta
}
