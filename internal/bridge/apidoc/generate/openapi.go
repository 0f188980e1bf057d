package generate

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

const rules = "A request's objects are closed: an unknown member is refused. " +
	"A client must ignore the members of a reply, and the types of event, that it does not know."

type info struct {
	Title       string `json:"title"`
	Version     string `json:"version"`
	Description string `json:"description"`
}

type httpOperation struct {
	ID         string          `json:"operationId"`
	Summary    string          `json:"summary"`
	Parameters []parameter     `json:"parameters,omitzero"`
	Body       *body           `json:"requestBody,omitzero"`
	Responses  map[string]body `json:"responses"`
}

type parameter struct {
	Name        string  `json:"name"`
	In          string  `json:"in"`
	Description string  `json:"description,omitzero"`
	Required    bool    `json:"required,omitzero"`
	Schema      *schema `json:"schema"`
}

type body struct {
	Description string           `json:"description,omitzero"`
	Required    bool             `json:"required,omitzero"`
	Content     map[string]media `json:"content,omitzero"`
}

type media struct {
	Schema *schema `json:"schema"`
}

func inJSON(s *schema) map[string]media { return map[string]media{"application/json": {s}} }

var failure = body{Description: "An error. Its code decides the status.", Content: inJSON(ref("ErrorBody"))}

func indented[Document any](document Document) []byte {
	var text bytes.Buffer
	_ = json.Indent(&text, jsonx.MarshalStably(document), "", " ") // It is valid.
	return append(text.Bytes(), '\n')
}

// stream is a route that answers with server-sent events.
func stream(id, summary, frames string, pathNames ...string) httpOperation {
	op := httpOperation{ID: id, Summary: summary, Responses: map[string]body{
		"200":     {Description: frames, Content: map[string]media{"text/event-stream": {text()}}},
		"204":     {Description: "There is nothing more to send."},
		"default": failure,
	}}
	for _, name := range pathNames {
		op.Parameters = append(op.Parameters, parameter{Name: name, In: "path", Required: true, Schema: text()})
	}
	op.Parameters = append(op.Parameters,
		parameter{Name: "Last-Event-ID", In: "header", Description: "The id after which to resume.", Schema: text()},
		parameter{Name: "lastEventId", In: "query", Description: "The same, if the header is absent.", Schema: text()})
	return op
}

func streams() map[string]map[string]httpOperation {
	const chunks = "The UI message stream of the Vercel AI SDK."
	get := func(op httpOperation) map[string]httpOperation {
		const description = "The bearer token, for a client that cannot set a header."
		op.Parameters = append(op.Parameters, parameter{Name: "token", In: "query", Description: description, Schema: text()})
		return map[string]httpOperation{"get": op}
	}
	send := stream("chat.send", "Start a turn for a chat's last message, once, and stream its answer", chunks, "environmentId")
	send.Body = &body{Required: true, Content: inJSON(object(
		property{"id", text()},
		property{"messages", &schema{Type: "array", Items: object()}},
		property{"trigger?", text()},
		property{"messageId?", text()},
		property{"replacesRunId?", text()},
		property{"drops?", &schema{Type: "array", Items: text()}},
		property{"turn?", ref("TurnInput")},
		property{"interrupt?", &schema{Type: "boolean"}},
		property{"interactionTimeoutMs?", &schema{Type: "integer"}},
		property{"canAnswer?", &schema{Type: "array", Items: text()}},
	))}
	const entries = "Each event's id is a cursor, and its data a TurnEvent or an UnknownTurnEvent."
	log := stream("turn.stream", "Stream a turn's log", entries, "runId")
	message := stream("turn.ui", "Stream a turn as one message", chunks, "runId")
	resume := stream("chat.resume", "Stream a chat's open turn, or else its last", chunks, "environmentId", "chatId")
	return map[string]map[string]httpOperation{
		"/v1/turns/{runId}/events":                              get(log),
		"/v1/turns/{runId}/ui":                                  get(message),
		"/v1/environments/{environmentId}/chat":                 {"post": send},
		"/v1/environments/{environmentId}/chat/{chatId}/stream": get(resume),
	}
}

// transfers are the routes whose request or reply is a stream of bytes.
func transfers() map[string]map[string]httpOperation {
	binary := &schema{Type: "string", Format: "binary"}
	bytes := &body{Required: true, Content: map[string]media{"application/octet-stream": {binary}}}
	inQuery := func(name, description, kind string) parameter {
		return parameter{Name: name, In: "query", Description: description, Required: name == "path", Schema: &schema{Type: kind}}
	}
	file := []parameter{
		{Name: "environmentId", In: "path", Required: true, Schema: text()},
		inQuery("path", "Relative to the workspace, or absolute in an exact environment.", "string"),
	}
	answer := func(description string, content map[string]media) map[string]body {
		return map[string]body{"200": {Description: description, Content: content}, "default": failure}
	}
	attachment := []parameter{
		file[0],
		{Name: "sha256", In: "path", Description: `What follows "attachment:" in its url.`, Required: true, Schema: text()},
	}
	return map[string]map[string]httpOperation{
		"/v1/environments/{environmentId}/attachments": {
			"put": {
				ID: "attachment.upload", Summary: "Store a file of up to 20 MiB for the environment's turns", Body: bytes,
				Parameters: []parameter{
					file[0],
					inQuery("filename", "The name that the agent is told.", "string"),
					inQuery("mediaType", "By default it is guessed from the content.", "string"),
				},
				Responses: answer("The part to put in a turn.", inJSON(ref("Part"))),
			},
			"get": {
				ID: "attachment.list", Summary: "List the environment's attachments", Parameters: file[:1],
				Responses: answer("All of them, oldest first.", inJSON(ref("ListAttachmentsReply"))),
			},
		},
		"/v1/environments/{environmentId}/attachments/{sha256}": {
			"get": {
				ID: "attachment.download", Summary: "Download an attachment", Parameters: attachment,
				Responses: answer("Its content.", bytes.Content),
			},
			"delete": {
				ID: "attachment.delete", Summary: "Delete an attachment", Parameters: attachment,
				Responses: answer("The environment does not have it any more.", inJSON(ref("Empty"))),
			},
		},
		"/v1/environments/{environmentId}/files": {
			"put": {
				ID: "file.upload", Summary: "Upload a file, or a folder as a tar archive", Body: bytes,
				Responses: answer("It is in the sandbox.", inJSON(ref("Empty"))),
				Parameters: append(slices.Clone(file),
					inQuery("unpack", "Unpack the body, a tar archive, into the folder at the path.", "boolean"),
					inQuery("mode", "A file's permissions, in octal.", "string"),
					inQuery("modTime", "The time of a file's last change, in RFC 3339.", "string")),
			},
			"get": {
				ID: "file.download", Summary: "Download a file, or a folder as a tar archive",
				Parameters: append(slices.Clone(file), inQuery("maxBytes", "Refuse what is larger.", "integer")),
				Responses: answer(
					"A file or a folder, with its permissions in "+contract.ModeHeader+" and its time in "+contract.ModTimeHeader+".",
					map[string]media{"application/octet-stream": {binary}, contract.ArchiveType: {binary}}),
			},
		},
		"/v1/images": {"put": {
			ID: "image.import", Summary: "Import a root file system from a tarball: plain, gzip or zstd", Body: bytes,
			Parameters: []parameter{inQuery("name", "A label for people.", "string")},
			Responses:  answer("The image.", inJSON(ref("Image"))),
		}},
	}
}

// forward is the route that carries a TCP connection.
func forward() httpOperation {
	const messages = "A WebSocket. Binary messages of up to 64 KiB carry the bytes, and an empty one ends its direction. " +
		"An empty text message is a heartbeat. A close before both directions have ended is an abort."
	return httpOperation{
		ID: "port.forward", Summary: "Carry a TCP connection to a port of the sandbox, with the tenant's own token",
		Parameters: []parameter{
			{Name: "environmentId", In: "path", Required: true, Schema: text()},
			{Name: "port", In: "path", Required: true, Schema: &schema{Type: "integer", Minimum: new(1.0), Maximum: new(65535.0)}},
		},
		Responses: map[string]body{"101": {Description: messages}, "default": failure},
	}
}

// OpenAPI returns the document of the bridge's HTTP routes.
func (a *API) OpenAPI() []byte {
	paths := streams()
	maps.Copy(paths, transfers())
	paths["/v1/environments/{environmentId}/ports/{port}"] = map[string]httpOperation{"get": forward()}
	for _, op := range events.Operations() {
		if op.Streamed {
			continue
		}
		post := httpOperation{
			ID: op.Name, Summary: op.Summary, Body: &body{Required: true, Content: inJSON(ref(nameOf(op.Request)))},
			Responses: map[string]body{
				"200":     {Description: "The reply.", Content: inJSON(ref(nameOf(op.Reply)))},
				"default": failure,
			},
		}
		if op.Key.Field != "" && !op.Key.Required {
			post.Parameters = []parameter{
				{Name: "Idempotency-Key", In: "header", Description: "Stands in for the key in the data.", Schema: text()},
			}
		}
		paths["/v1/"+op.Name] = map[string]httpOperation{"post": post}
	}
	type components struct {
		Schemas  map[string]*schema           `json:"schemas"`
		Security map[string]map[string]string `json:"securitySchemes"`
	}
	return indented(struct {
		Version    string                              `json:"openapi"`
		Info       info                                `json:"info"`
		Security   []map[string][]string               `json:"security"`
		Paths      map[string]map[string]httpOperation `json:"paths"`
		Components components                          `json:"components"`
	}{
		Version:    "3.0.3",
		Info:       info{"agentmesh over HTTP", "1", rules + " /v1/asyncapi.json has the WebSocket and NATS."},
		Security:   []map[string][]string{{"bearer": {}}},
		Paths:      paths,
		Components: components{a.schemas, map[string]map[string]string{"bearer": {"type": "http", "scheme": "bearer"}}},
	})
}
