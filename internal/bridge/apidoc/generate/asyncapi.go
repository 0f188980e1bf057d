package generate

import (
	"maps"
	"regexp"
	"slices"

	"github.com/agentmesh/agentmesh/events"
)

type link struct {
	Ref string `json:"$ref"`
}

type server struct {
	Host     string `json:"host"`
	Protocol string `json:"protocol"`
}

type channel struct {
	// Address is null for a requester's own inbox.
	Address    *string             `json:"address"`
	Servers    []link              `json:"servers"`
	Parameters map[string]struct{} `json:"parameters,omitempty"`
	Messages   map[string]message  `json:"messages"`
}

type message struct {
	Payload *schema `json:"payload"`
}

type route struct {
	Channel  link   `json:"channel"`
	Messages []link `json:"messages"`
}

type asyncOperation struct {
	Action   string `json:"action"`
	Summary  string `json:"summary"`
	Channel  link   `json:"channel"`
	Messages []link `json:"messages"`
	Reply    *route `json:"reply,omitzero"`
}

type asyncDocument struct {
	Version     string                    `json:"asyncapi"`
	Info        info                      `json:"info"`
	ContentType string                    `json:"defaultContentType"`
	Servers     map[string]server         `json:"servers"`
	Channels    map[string]channel        `json:"channels"`
	Operations  map[string]asyncOperation `json:"operations"`
	Components  struct {
		Schemas map[string]*schema `json:"schemas"`
	} `json:"components"`
}

type payloads = map[string]*schema

var placeholder = regexp.MustCompile(`\{(\w+)\}`)

// add puts messages on a channel, which it makes if need be.
func (d *asyncDocument) add(name, serverName, address string, messages payloads) route {
	c, exists := d.Channels[name]
	if !exists {
		c = channel{Servers: []link{{"#/servers/" + serverName}}, Parameters: map[string]struct{}{}, Messages: map[string]message{}}
		if address != "" {
			c.Address = &address
		}
		for _, match := range placeholder.FindAllStringSubmatch(address, -1) {
			c.Parameters[match[1]] = struct{}{}
		}
		d.Channels[name] = c
	}
	r := route{Channel: link{"#/channels/" + name}}
	for _, key := range slices.Sorted(maps.Keys(messages)) {
		c.Messages[key] = message{messages[key]}
		r.Messages = append(r.Messages, link{r.Channel.Ref + "/messages/" + key})
	}
	return r
}

func (d *asyncDocument) operate(name, action, summary string, on route, reply *route) {
	d.Operations[name] = asyncOperation{action, summary, on.Channel, on.Messages, reply}
}

func cloudEvent(name string, data *schema) *schema {
	members := object(property{"type", constant("agentmesh." + name + ".v1")}, property{"data", data})
	return &schema{AllOf: []*schema{ref("CloudEvent"), members}}
}

// AsyncAPI returns the document of the NATS subjects and the WebSocket, from the mesh's side.
func (a *API) AsyncAPI() []byte {
	d := &asyncDocument{
		Version: "3.0.0", ContentType: "application/json", Channels: map[string]channel{}, Operations: map[string]asyncOperation{},
		Info: info{
			"agentmesh over NATS and WebSocket",
			"1",
			rules + " A command may also be a binary CloudEvent, or its bare data.",
		},
		Servers: map[string]server{"nats": {"127.0.0.1:4222", "nats"}, "bridge": {"127.0.0.1:8080", "ws"}},
	}
	d.Components.Schemas = map[string]*schema{}
	for name, s := range a.schemas {
		plain := *s
		plain.Discriminator = nil // AsyncAPI's has another form and meaning. The variants' types tell them apart without it.
		d.Components.Schemas[name] = &plain
	}
	const tenant = "{tenant}"
	refusal := cloudEvent("error", ref("ErrorInfo"))
	unattended := payloads{"error": refusal}
	for _, op := range events.Operations() {
		command := payloads{op.Name: cloudEvent(op.Name, ref(nameOf(op.Request)))}
		reply := cloudEvent(op.Name+".reply", ref(nameOf(op.Reply)))
		replies := d.add("inbox", "nats", "", payloads{op.Name + ".reply": reply, "error": refusal})
		d.operate(op.Name, "receive", op.Summary, d.add(op.Name, "nats", events.CommandSubject(tenant, op.Name), command), &replies)
		if op.Durable {
			unattended[op.Name+".reply"] = reply
			submit := d.add("submit."+op.Name, "nats", events.SubmitSubject(tenant, op.Name), command)
			d.operate("submit."+op.Name, "receive", op.Summary+"; stored first", submit, nil)
		}
	}
	publish := func(name, summary, address string, messages payloads) {
		d.operate(name, "send", summary, d.add(name, "nats", address, messages), nil)
	}
	log := &schema{Type: "array", Items: orUnknown("TurnEvent")}
	publish("event.env", "An environment's status", events.LifecycleSubject(tenant, "env.{environmentId}"),
		payloads{"env.status": ref("EnvStatusEvent")})
	publish("event.turn", "A turn's status", events.LifecycleSubject(tenant, "turn.{runId}"),
		payloads{"turn.status": ref("TurnStatusEvent")})
	publish("event.interaction", "An agent's request", events.LifecycleSubject(tenant, "interaction.{runId}"),
		payloads{"interaction.requested": ref("InteractionRequestedEvent")})
	publish("event.reply", "The reply to a command that nobody waited for", events.LifecycleSubject(tenant, "reply"), unattended)
	publish("turn.log", "A turn's log, live and at best effort", events.TurnSubject(tenant, "{runId}"),
		payloads{"turn.log": cloudEvent("turn.log", object(property{"events", log}))})
	d.addSocket(log)
	return indented(d)
}

func (d *asyncDocument) addSocket(log *schema) {
	frames := func(members map[string][]property) route {
		messages := payloads{}
		for kind, each := range members {
			messages[kind] = object(append([]property{{"type", constant(kind)}}, each...)...)
		}
		return d.add("socket", "bridge", "/v1/ws", messages)
	}
	var commands []string
	for _, op := range events.Operations() {
		if !op.Streamed {
			commands = append(commands, op.Name)
		}
	}
	anyID, millis := &schema{OneOf: []*schema{text(), {Type: "number"}}}, &schema{Type: "integer"}
	id, cursor := property{"id", anyID}, property{"lastEventId?", text()}
	const clientFrames = "A client's frames. The first is auth, which may be sent again to renew"
	d.operate("socket.receive", "receive", clientFrames, frames(map[string][]property{
		"auth":    {{"token", text()}},
		"follow":  {id, {"runId", text()}, cursor},
		"watch":   {id, cursor, {"maxAgeMs?", millis}},
		"stop":    {id},
		"command": {id, {"op", &schema{Type: "string", Enum: commands}}, {"data?", object()}},
	}), nil)
	page := &schema{Type: "array", Items: &schema{AnyOf: []*schema{log.Items, orUnknown("LifecycleEvent")}}}
	d.operate("socket.send", "send", "The bridge's frames", frames(map[string][]property{
		"ready":     {{"expiresAt?", text()}, {"heartbeatMs", millis}},
		"events":    {id, {"events", page}, {"done", &schema{Type: "boolean"}}},
		"reply":     {id, {"data", object()}},
		"error":     {{"id?", anyID}, {"error", ref("ErrorInfo")}},
		"heartbeat": nil,
	}), nil)
}
