package bridge

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

// maxChatBytes is above the limit of a command, since the AI SDK sends the whole chat each time.
const maxChatBytes = 8 << 20

// chatRequest is what the AI SDK's default transport posts. A chat is a session, which has its own history, so only the
// last message counts.
type chatRequest struct {
	ID       string        `json:"id"`
	Trigger  string        `json:"trigger"`
	Messages []chatMessage `json:"messages"`
	// MessageID is the message that is edited or sent again, or the answer that is regenerated.
	MessageID string `json:"messageId"`

	// The other members are the mesh's own. Turn holds further members of the turn, and the next three go beside it.
	Turn               json.RawMessage `json:"turn"`
	Interrupt          json.RawMessage `json:"interrupt"`
	InteractionTimeout json.RawMessage `json:"interactionTimeoutMs"`
	Budget             json.RawMessage `json:"budget"`
	// CanAnswer has the kinds of interaction that the page can show.
	CanAnswer []string `json:"canAnswer"`
	// ReplacesRunID is the message's latest turn. Requests that name the same one are tries of one edit or regenerate.
	ReplacesRunID string `json:"replacesRunId"`
	// Drops, unless it is nil, has the ids of the later messages that the page has dropped. No others may be undone.
	Drops []string `json:"drops"`
}

type chatMessage struct {
	ID    string `json:"id"`
	Role  string `json:"role"`
	Parts []struct {
		Type      string `json:"type"`
		Text      string `json:"text"`
		URL       string `json:"url"`
		Filename  string `json:"filename"`
		MediaType string `json:"mediaType"`
	} `json:"parts"`
}

func (r chatRequest) message() chatMessage { return r.Messages[len(r.Messages)-1] }

func (r chatRequest) regenerates() bool { return r.Trigger == "regenerate-message" }

// mayRedo reports whether the request may be for a message that has had its turn.
func (r chatRequest) mayRedo() bool { return r.regenerates() || r.MessageID == r.message().ID }

// parseChat returns a request, and the turn that follows from its last message.
func parseChat(body []byte) (request chatRequest, turn contract.TurnInput, _ error) {
	if jsonx.Unmarshal(jsonx.TrimSpace(body), &request) != nil || request.ID == "" || len(request.Messages) == 0 {
		return request, turn, contract.Errorf(contract.InvalidArgument,
			"the body must be JSON with a chat's id and its messages, as the AI SDK sends it")
	}
	message := request.message()
	if message.Role != "user" || message.ID == "" || len(message.Parts) == 0 {
		const advice = "the last message must be a user's, with an id and parts; answer an approval with interaction.respond"
		return request, turn, contract.Errorf(contract.InvalidArgument, advice).WithField("messages")
	}
	kinds := []string{contract.InteractionPermission, contract.InteractionQuestion, contract.InteractionPlan}
	if slices.ContainsFunc(request.CanAnswer, func(kind string) bool { return !slices.Contains(kinds, kind) }) {
		return request, turn, contract.Errorf(contract.InvalidArgument, "canAnswer takes only %s", strings.Join(kinds, ", ")).
			WithField("canAnswer")
	}
	if request.CanAnswer == nil {
		request.CanAnswer = []string{contract.InteractionPermission} // The AI SDK has parts of its own for these only.
	}
	turn = contract.TurnInput{SessionID: request.ID, TurnID: request.ID + "/" + message.ID}
	for _, part := range message.Parts {
		switch part.Type {
		case "text":
			turn.Parts = append(turn.Parts, contract.Part{Type: "text", Text: part.Text})
		case "file":
			file := contract.Part{Type: "file", URL: part.URL, Filename: part.Filename, MediaType: part.MediaType}
			if strings.HasPrefix(part.MediaType, "image/") {
				file.Type = "image"
			}
			turn.Parts = append(turn.Parts, file)
		default:
			return request, turn, contract.Errorf(contract.Unsupported, "a message can have only text and file parts").WithField("messages")
		}
	}
	return request, turn, nil
}

// startData returns the data of the turn.start. The turn lets the agent ask what it can ask and the page can answer,
// unless the request has its own word on that.
func (r chatRequest) startData(environmentID string, input contract.TurnInput, honours []string) ([]byte, error) {
	turn, err := withOptions(valueOf(input), r.Turn)
	if err != nil {
		return nil, err
	}
	interactions := map[string]bool{}
	for _, kind := range r.CanAnswer {
		if slices.Contains(honours, "interactions."+kind) {
			interactions[kind] = true
		}
	}
	if len(interactions) > 0 && !given(turn.Get("interactions")) && !given(turn.Get("providerOptions")) {
		turn = turn.With("interactions", valueOf(interactions))
	}
	start := jsonx.NewObject().With("environmentId", valueOf(environmentID)).With("turn", turn)
	beside := map[string]json.RawMessage{"interrupt": r.Interrupt, "interactionTimeoutMs": r.InteractionTimeout, "budget": r.Budget}
	for name, text := range beside {
		if value, _ := jsonx.Parse(text); given(value) {
			start = start.With(name, value)
		}
	}
	data := start.JSON()
	if len(data) > contract.MaxMessageBytes {
		return nil, contract.Refusal(jsonx.Oversize("messages", contract.MaxMessageBytes))
	}
	return data, nil
}

func valueOf[T any](v T) jsonx.Value {
	value, _ := jsonx.Parse(jsonx.MustMarshal(v))
	return value
}

// withOptions adds the members of a chat request's "turn" to the turn that follows from the chat.
func withOptions(turn jsonx.Value, text json.RawMessage) (jsonx.Value, error) {
	if len(text) == 0 {
		return turn, nil
	}
	options, err := jsonx.Parse(text)
	if err != nil || (given(options) && options.Kind != jsonx.Object) {
		return turn, contract.Errorf(contract.InvalidArgument, "turn must be an object").WithField("turn")
	}
	for _, member := range options.Members {
		if turn.Get(member.Name).Present() || member.Name == "prompt" {
			return turn, contract.Errorf(contract.InvalidArgument, "turn.%s follows from the chat; leave it out", member.Name).
				WithField("turn." + member.Name)
		}
		turn = turn.With(member.Name, member.Value)
	}
	return turn, nil
}
