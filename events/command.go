package events

import (
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"maps"
	"mime"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/cloudevents/sdk-go/v2/event"
	"github.com/cloudevents/sdk-go/v2/types"
	"github.com/nats-io/nats.go"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

// Command is a request for an operation, whichever way it was wrapped.
type Command struct {
	// Tenant and Op come from the subject, never from the event.
	Tenant, Op string
	// ID and Source are empty for bare JSON.
	ID, Source string
	// TraceParent is a W3C trace context, or empty if none or a malformed one was sent.
	TraceParent string
	// IdempotencyKey is the extension "idempotencykey". It stands in for a
	// create's key, a turn's id or an exec's operation id.
	IdempotencyKey string
	// Data is the operation's JSON, not yet validated.
	Data []byte
}

const (
	headerPrefix      = "ce-"
	maxAttributeBytes = 2048
)

// Message encodes c in binary mode, so that Data travels untouched. A missing ID is made up.
func (c Command) Message() *nats.Msg {
	if c.ID == "" {
		c.ID = rand.Text()
	}
	msg := nats.NewMsg(CommandSubject(c.Tenant, c.Op))
	msg.Data = c.Data
	for name, value := range map[string]string{
		"specversion": "1.0", "type": CommandType(c.Op), "id": c.ID, "source": c.Source,
		"traceparent": c.TraceParent, "idempotencykey": c.IdempotencyKey,
	} {
		if value != "" {
			msg.Header.Set(headerPrefix+name, url.PathEscape(value))
		}
	}
	return msg
}

// DecodeCommand unwraps a command sent as a structured CloudEvent, a binary
// one or bare JSON. With an error it still returns what it could read, so that
// the refusal can name the command.
func DecodeCommand(subject string, header nats.Header, body []byte) (Command, error) {
	var c Command
	c.Tenant, c.Op = SplitSubject(subject)
	attributes, data, err := unwrap(header, body)
	if attributes.check() == nil {
		c.ID, c.Source, c.IdempotencyKey = attributes["id"], attributes["source"], attributes["idempotencykey"]
		if traceParentPattern.MatchString(attributes["traceparent"]) {
			c.TraceParent = attributes["traceparent"]
		}
	}
	if _, isEvent := attributes["specversion"]; err == nil && isEvent {
		err = attributes.validate(c.Op)
	}
	c.Data = data
	if len(jsonx.TrimSpace(data)) == 0 {
		c.Data = []byte("{}")
	}
	return c, contract.Refusal(err)
}

var traceParentPattern = regexp.MustCompile(`^[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}$`)

// attributes are a CloudEvent's context attributes, as text, by lowercase name.
type attributes map[string]string

// unwrap returns a message's attributes and the operation's data, for any of the three ways to send a command.
func unwrap(header nats.Header, body []byte) (attributes, []byte, error) {
	headers, err := foldHeaders(header)
	if err != nil {
		return nil, nil, err
	}
	found := attributes{"traceparent": headers["traceparent"]}
	_, binary := headers[headerPrefix+"specversion"]
	structured := strings.HasPrefix(strings.ToLower(headers["content-type"]), "application/cloudevents")
	if !structured {
		found.readHeaders(headers)
	}
	switch {
	case len(body) > contract.MaxMessageBytes:
		return found, nil, jsonx.Oversize("", contract.MaxMessageBytes)
	case binary && !structured, len(body) == 0 && !structured && found["type"] == "":
		return found, body, nil
	case found["type"] != "":
		return found, nil, jsonx.Violate("specversion", "is required: the message has a ce-type header but no ce-specversion")
	}

	document, err := jsonx.Parse(body)
	if err != nil {
		return found, nil, err
	}
	if !document.Get("specversion").Present() {
		if structured {
			return found, nil, jsonx.Violate("specversion", "is required in a structured CloudEvent")
		}
		return found, body, nil
	}
	found = attributes{"traceparent": headers["traceparent"]}
	data, err := found.readStructured(document)
	return found, data, err
}

// foldHeaders returns the headers that matter by lowercase name; NATS itself keeps their case.
func foldHeaders(header nats.Header) (map[string]string, error) {
	folded := make(map[string]string, len(header))
	for name, values := range header {
		name = strings.ToLower(name)
		if !strings.HasPrefix(name, headerPrefix) && name != "content-type" && name != "traceparent" {
			continue
		}
		for _, value := range values {
			if earlier, repeated := folded[name]; repeated && earlier != value {
				return nil, jsonx.Violate(fmt.Sprintf("%.64s", name), "is a header that was sent twice, with different values")
			}
			folded[name] = value
		}
	}
	return folded, nil
}

func (a attributes) readHeaders(headers map[string]string) {
	if contentType := headers["content-type"]; contentType != "" {
		a["datacontenttype"] = contentType
	}
	for name, value := range headers {
		if name, ok := strings.CutPrefix(name, headerPrefix); ok {
			a[name] = decodeHeaderValue(value)
		}
	}
}

// decodeHeaderValue decodes a value only if all of it is valid percent-encoded UTF-8. The NATS binding of CloudEvents
// says to percent-encode values, but the Go SDK does not, and both must work.
func decodeHeaderValue(value string) string {
	if strings.HasPrefix(value, `"`) {
		if unquoted, err := strconv.Unquote(value); err == nil {
			value = unquoted
		}
	}
	if decoded, err := url.PathUnescape(value); err == nil && utf8.ValidString(decoded) {
		return decoded
	}
	return value
}

var stringAttributes = []string{
	"specversion", "id", "source", "type", "subject", "time", "datacontenttype", "dataschema", "idempotencykey", "data_base64",
}

// readStructured fills a from a structured event and returns the event's data.
func (a attributes) readStructured(document jsonx.Value) (data []byte, err error) {
	a["specversion"] = ""
	for _, m := range document.Members {
		switch kind := m.Value.Kind; {
		case kind == jsonx.Null:
		case m.Name == "data" && kind == jsonx.Object:
			data = m.Value.JSON()
		case m.Name == "data":
			err = jsonx.Violate("data", "must be an object, not %s", kind)
		case kind != jsonx.String && slices.Contains(stringAttributes, m.Name):
			err = jsonx.Violate(m.Name, "must be a string, not %s", kind)
		case kind == jsonx.Object || kind == jsonx.Array:
			err = jsonx.Violate(fmt.Sprintf("%.64s", m.Name),
				"is not a CloudEvents attribute; the operation's members belong in data")
		default:
			a[m.Name] = m.Value.Text
		}
	}
	encoded, hasEncoded := a["data_base64"]
	delete(a, "data_base64")
	if err != nil || !hasEncoded {
		return data, err
	}
	if data != nil {
		return nil, jsonx.Violate("data_base64", "cannot be combined with data")
	}
	if data, err = base64.StdEncoding.DecodeString(encoded); err != nil {
		return nil, jsonx.Violate("data_base64", "must be standard base64, with padding")
	}
	return data, nil
}

var attributeNamePattern = regexp.MustCompile(`^[a-z0-9]{1,64}$`)

// check bounds the attributes, since replies repeat some of them.
func (a attributes) check() error {
	for name, value := range a {
		if len(value) > maxAttributeBytes {
			return jsonx.Oversize(fmt.Sprintf("%.64s", name), maxAttributeBytes)
		}
		if !utf8.ValidString(value) {
			return jsonx.Violate(fmt.Sprintf("%.64s", name), "is not valid UTF-8")
		}
	}
	return nil
}

func (a attributes) validate(op string) error {
	if err := a.check(); err != nil {
		return err
	}
	for name := range a {
		if !attributeNamePattern.MatchString(name) {
			return jsonx.Violate(fmt.Sprintf("%.64s", name),
				"is not a CloudEvents attribute name (lowercase letters and digits); the operation's members belong in data")
		}
	}
	if a["specversion"] != event.CloudEventsVersionV1 {
		return jsonx.Violate("specversion", `must be "1.0"`)
	}
	if a["type"] != CommandType(op) {
		return jsonx.Violate("type", "must be %.100q, to agree with the subject", CommandType(op))
	}
	if contentType := a["datacontenttype"]; contentType != "" && !isJSON(contentType) {
		return jsonx.Violate("datacontenttype", `must be "application/json"`)
	}
	if _, err := types.ParseTimestamp(a["time"]); err != nil {
		return jsonx.Violate("time", "must be an RFC 3339 timestamp")
	}

	e := event.New()
	e.SetType(a["type"])
	e.SetID(a["id"])
	e.SetSource(a["source"])
	e.SetSubject(a["subject"])
	e.SetDataSchema(a["dataschema"])
	//nolint:errorlint // The SDK returns this map type as it is, never wrapped.
	if problems, invalid := e.Validate().(event.ValidationError); invalid {
		field := slices.Min(slices.Collect(maps.Keys(problems)))
		return jsonx.Violate(field, "is missing, or is not valid by CloudEvents 1.0")
	}
	return nil
}

func isJSON(contentType string) bool {
	mediaType, _, err := mime.ParseMediaType(contentType)
	if err != nil {
		return false
	}
	return mediaType == event.ApplicationJSON || mediaType == event.TextJSON || strings.HasSuffix(mediaType, "+json")
}
