package acp

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	sdk "github.com/coder/acp-go-sdk"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/util/wait"
	"github.com/agentmesh/agentmesh/providers"
)

// message is any JSON-RPC message. The SDK's own connection cannot be used: its request
// ids come from a private counter, so a worker that takes a turn over could not match their replies.
type message struct {
	Version string            `json:"jsonrpc"`
	ID      json.RawMessage   `json:"id,omitzero"`
	Method  string            `json:"method,omitzero"`
	Params  json.RawMessage   `json:"params,omitzero"`
	Result  json.RawMessage   `json:"result,omitzero"`
	Error   *sdk.RequestError `json:"error,omitzero"`
}

// methods are those that the backend calls. A turn calls each at most once, so its place in this list gives its request id.
var methods = []string{
	sdk.AgentMethodInitialize, sdk.AgentMethodAuthenticate, sdk.AgentMethodSessionResume, sdk.AgentMethodSessionLoad,
	sdk.AgentMethodSessionNew, sdk.AgentMethodSessionSetMode, sdk.AgentMethodSessionPrompt, probeMethod,
}

const cancelKey = "cancel"

// sender writes messages to an agent's standard input.
type sender struct {
	input              providers.ProcessInput
	sandboxID, process string
	// round counts the process's earlier turns. It keeps this turn's request ids and keys apart from theirs.
	round int
	// replaying reports whether an earlier worker has already handled the current item.
	replaying func() bool
	// refused is called if the provider refuses a write. That ends the turn, and is not an error to retry.
	refused func(reason string)

	// awaited is the method whose reply is due.
	awaited string
}

func (s *sender) requestID(method string) string {
	return strconv.Itoa(s.round*len(methods) + slices.Index(methods, method) + 1)
}

// prompted reports whether the handshake is over.
func (s *sender) prompted() bool { return s.awaited == sdk.AgentMethodSessionPrompt }

// call sends the request whose reply the conversation then waits for.
func (s *sender) call(ctx context.Context, method string, params any) error {
	s.awaited = method
	if s.replaying() {
		return nil
	}
	return s.request(ctx, method, params)
}

func (s *sender) request(ctx context.Context, method string, params any) error {
	id := s.requestID(method)
	return s.send(ctx, "call-"+id, message{ID: json.RawMessage(id), Method: method, Params: encode(params)})
}

// answer replies to the request that was the nth item.
func (s *sender) answer(ctx context.Context, n int, reply message) error {
	return s.send(ctx, fmt.Sprint("reply-", n), reply)
}

// send writes a message, unless any worker has already written one with the same key.
func (s *sender) send(ctx context.Context, key string, m message) error {
	m.Version = "2.0"
	err := s.write(ctx, key, append(encode(m), '\n'))
	if refusal, ok := errors.AsType[*contract.Error](err); ok {
		s.refused(refusal.Message)
		return nil
	}
	return err
}

// write sends data in as many pieces as it needs, and at least one.
func (s *sender) write(ctx context.Context, key string, data []byte) error {
	if s.round > 0 {
		key = fmt.Sprint(s.round, "-", key)
	}
	for i := 0; i == 0 || len(data) > 0; i++ {
		piece := data[:min(len(data), providers.MaxInputBytes)]
		if err := s.writePiece(ctx, fmt.Sprint(key, "-", i), piece); err != nil {
			return err
		}
		data = data[len(piece):]
	}
	return nil
}

// writePiece waits for room, if the agent has not yet read the earlier pieces.
func (s *sender) writePiece(ctx context.Context, key string, piece []byte) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	giveUp := time.Now().Add(callTimeout / 2)
	for backoff := (wait.Backoff{Min: 10 * time.Millisecond, Max: time.Second}); ; {
		err := s.input.WriteInput(ctx, s.sandboxID, s.process, key, piece)
		refusal, refused := errors.AsType[*contract.Error](err)
		if !refused || !refusal.Retryable || time.Now().After(giveUp) {
			return err
		}
		if err := backoff.Wait(ctx); err != nil {
			return err
		}
	}
}

// encode marshals one of the SDK's types, which are made for encoding/json.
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
	_ = json.Unmarshal(encoded, &meta) // If the preset has none, meta stays nil.
	return meta
}
