package bridge

import (
	"context"
	"encoding/json"
	"net/http"
	"slices"
	"strings"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/model/token"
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
	// Turn holds further members of the turn.
	Turn json.RawMessage `json:"turn"`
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

// serveChat starts a turn for a chat's last message, and streams the answer. Sending the message again starts no second
// turn.
func (b *bridge) serveChat(w http.ResponseWriter, r *http.Request) error {
	grant, err := b.authenticate(r.Context(), bearer(r))
	if err != nil {
		return err
	}
	body, err := readBody(w, r, maxChatBytes)
	if err != nil {
		return err
	}
	turn, err := parseChat(body)
	if err != nil {
		return err
	}
	environmentID := r.PathValue("environmentId")
	if !given(turn.Get("interactions")) {
		mayAsk, err := b.mayAsk(r.Context(), grant, environmentID)
		if err != nil {
			return err
		}
		if mayAsk && !given(turn.Get("providerOptions")) {
			turn = turn.With("interactions", valueOf(map[string]bool{contract.InteractionPermission: true}))
		}
	}
	data := jsonx.NewObject().With("environmentId", valueOf(environmentID)).With("turn", turn).JSON()
	if len(data) > contract.MaxMessageBytes {
		return contract.Refusal(jsonx.Oversize("messages", contract.MaxMessageBytes))
	}
	started, err := ask[contract.StartTurnReply](r.Context(), b, grant, events.TurnStart, data)
	if err != nil {
		return err
	}
	return b.streamUI(w, r, grant, started.ControlRef.RunID)
}

func valueOf[T any](v T) jsonx.Value {
	value, _ := jsonx.Parse(jsonx.MustMarshal(v))
	return value
}

func parseChat(body []byte) (turn jsonx.Value, _ error) {
	var request chatRequest
	if jsonx.Unmarshal(jsonx.TrimSpace(body), &request) != nil || request.ID == "" || len(request.Messages) == 0 {
		return turn, contract.Errorf(contract.InvalidArgument,
			"the body must be JSON with a chat's id and its messages, as the AI SDK sends it")
	}
	message := request.Messages[len(request.Messages)-1]
	switch {
	case request.Trigger == "regenerate-message":
		const advice = "an agent's work cannot be taken back and done again; send a new message"
		return turn, contract.Errorf(contract.Unsupported, advice).WithField("trigger")
	case message.Role != "user" || message.ID == "" || len(message.Parts) == 0:
		const advice = "the last message must be a user's, with an id and parts; answer an approval with interaction.respond"
		return turn, contract.Errorf(contract.InvalidArgument, advice).WithField("messages")
	}
	input := contract.TurnInput{SessionID: request.ID, TurnID: request.ID + "/" + message.ID}
	for _, part := range message.Parts {
		switch part.Type {
		case "text":
			input.Parts = append(input.Parts, contract.Part{Type: "text", Text: part.Text})
		case "file":
			file := contract.Part{Type: "file", URL: part.URL, Filename: part.Filename, MediaType: part.MediaType}
			if strings.HasPrefix(part.MediaType, "image/") {
				file.Type = "image"
			}
			input.Parts = append(input.Parts, file)
		default:
			return turn, contract.Errorf(contract.Unsupported, "a message can have only text and file parts").WithField("messages")
		}
	}
	return withOptions(valueOf(input), request.Turn)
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

// mayAsk reports whether an environment's agent can ask for permission. For an environment that does not exist it
// reports false, and leaves the refusal to turn.start.
func (b *bridge) mayAsk(ctx context.Context, grant token.Grant, environmentID string) (bool, error) {
	env, err := b.db.Environments.Get(ctx, grant.Tenant, environmentID)
	if contract.CodeOf(err) == contract.NotFound {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	provider, _, err := b.db.Providers.Get(ctx, env.Value.Provider)
	backend, _ := provider.Backend(env.Value.Input.Backend, "")
	return slices.Contains(backend.Honours, "interactions."+contract.InteractionPermission), err
}

// resumeChat replays a chat's open turn, or else its last: that may have ended while the page was loading.
func (b *bridge) resumeChat(w http.ResponseWriter, r *http.Request) error {
	grant, err := b.streamGrant(r)
	if err != nil {
		return err
	}
	var runID string
	request := contract.ListTurnsRequest{EnvironmentID: r.PathValue("environmentId"), SessionID: r.PathValue("chatId")}
	for {
		page, err := ask[contract.ListTurnsReply](r.Context(), b, grant, events.TurnList, jsonx.MustMarshal(request))
		if err != nil {
			return err
		}
		for _, turn := range page.Turns {
			runID = turn.ControlRef.RunID
			if !turn.Status.Ended() {
				return b.streamUI(w, r, grant, runID)
			}
		}
		if page.NextCursor == "" {
			break
		}
		request.Cursor = page.NextCursor
	}
	if runID == "" {
		writeStatus(w, http.StatusNoContent)
		return nil
	}
	return b.streamUI(w, r, grant, runID)
}
