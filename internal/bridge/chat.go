package bridge

import (
	"bytes"
	"context"
	"net/http"
	"slices"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/bridge/uistream"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/model/token"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
	"github.com/agentmesh/agentmesh/providers"
)

// chatSend is one POST to a chat.
type chatSend struct {
	bridge   *bridge
	grant    token.Grant
	env      model.Environment
	provider providers.Descriptor
	request  chatRequest
	turn     contract.TurnInput
}

// serveChat starts a turn for a chat's last message, and streams the answer. Sending the message again starts no second
// turn, unless it is edited or regenerated.
func (b *bridge) serveChat(w http.ResponseWriter, r *http.Request) error {
	send, err := readChat(b, w, r)
	if err != nil {
		return err
	}
	if err := send.attachFiles(r.Context()); err != nil {
		return err
	}
	start := send.start
	if send.request.mayRedo() {
		start = send.redo
	}
	runID, err := start(r.Context())
	if err != nil {
		return err
	}
	return b.streamUI(w, r, send.grant, uistream.Metadata{RunID: runID})
}

// readChat reads a request whose token may start turns in its environment.
func readChat(b *bridge, w http.ResponseWriter, r *http.Request) (_ *chatSend, err error) {
	ctx, environmentID, send := r.Context(), r.PathValue("environmentId"), &chatSend{bridge: b}
	if send.grant, err = b.authenticate(ctx, bearer(r)); err != nil {
		return nil, err
	}
	if err := send.authorize(ctx, jsonx.NewObject().With("environmentId", valueOf(environmentID)).JSON()); err != nil {
		return nil, err
	}
	body, err := readBody(w, r, maxChatBytes)
	if contract.CodeOf(err) == contract.TooLarge {
		return nil, contract.Errorf(contract.TooLarge, "the chat is larger than the limit of %d MiB; use MeshChatTransport, "+
			"or send only the last message and upload its files as attachments", maxChatBytes>>20).WithField("messages")
	}
	if err != nil {
		return nil, err
	}
	if send.request, send.turn, err = parseChat(body); err != nil {
		return nil, err
	}
	row, err := b.db.Environments.Get(ctx, send.grant.Tenant, environmentID)
	if err != nil {
		return nil, err
	}
	send.env = row.Value
	send.provider, _, err = b.db.Providers.Get(ctx, send.env.Provider)
	return send, err
}

// authorize refuses the data of a turn.start that the token does not allow.
func (c *chatSend) authorize(ctx context.Context, data []byte) error {
	op, _ := events.Lookup(events.TurnStart)
	return c.bridge.authorize(ctx, c.grant, op, data)
}

// attachFiles makes attachments of the files that the message carries, if they do not fit in a turn.start.
func (c *chatSend) attachFiles(ctx context.Context) error {
	if c.turn.PartsFit() {
		return nil
	}
	for i, part := range c.turn.Parts {
		content, mediaType, carried := part.Data()
		if !carried {
			continue
		}
		file := bytes.NewReader(content)
		url, err := c.bridge.steps.Attachments.Upload(ctx, c.env.Tenant, c.env.ID, part.Filename, file, file.Size())
		if err != nil {
			return err
		}
		c.turn.Parts[i].URL, c.turn.Parts[i].MediaType = url, mediaType
	}
	return nil
}

func (c *chatSend) startData() ([]byte, error) {
	backend, _ := c.provider.Backend(c.env.Input.Backend, "") // Without one, turn.start refuses the turn.
	return c.request.startData(c.env.ID, c.turn, backend.Honours)
}

func (c *chatSend) start(ctx context.Context) (runID string, _ error) {
	data, err := c.startData()
	if err != nil {
		return "", err
	}
	started, err := ask[contract.StartTurnReply](ctx, c.bridge, c.grant, events.TurnStart, data)
	return started.ControlRef.RunID, err
}

// resumeChat replays a chat's open turn, or else its last that is not undone: that may have ended while the page was loading.
func (b *bridge) resumeChat(w http.ResponseWriter, r *http.Request) error {
	grant, err := b.streamGrant(r)
	if err != nil {
		return err
	}
	var ended []string
	request := contract.ListTurnsRequest{EnvironmentID: r.PathValue("environmentId"), SessionID: r.PathValue("chatId")}
	for {
		page, err := ask[contract.ListTurnsReply](r.Context(), b, grant, events.TurnList, jsonx.MustMarshal(request))
		if err != nil {
			return err
		}
		for _, turn := range page.Turns {
			if !turn.Status.Ended() {
				return b.streamUI(w, r, grant, uistream.Metadata{RunID: turn.ControlRef.RunID})
			}
			ended = append(ended, turn.ControlRef.RunID)
		}
		if page.NextCursor == "" {
			break
		}
		request.Cursor = page.NextCursor
	}
	for _, runID := range slices.Backward(ended) {
		undone, err := isUndone(r.Context(), b.db, grant.Tenant, runID)
		if err != nil {
			return err
		}
		if !undone {
			return b.streamUI(w, r, grant, uistream.Metadata{RunID: runID})
		}
	}
	writeStatus(w, http.StatusNoContent)
	return nil
}
