package events_test

import (
	"encoding/json"
	"errors"
	"strings"
	"testing"

	"github.com/cloudevents/sdk-go/v2/event"
	"github.com/nats-io/nats.go"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

const subject = "mesh.acme.cmd.env.get"

func binary(extra ...string) nats.Header {
	header := nats.Header{"ce-specversion": {"1.0"}, "ce-type": {"agentmesh.env.get.v1"}, "ce-source": {"/app"}, "ce-id": {"1"}}
	for i := 0; i < len(extra); i += 2 {
		header[extra[i]] = []string{extra[i+1]}
	}
	return header
}

func structured(extra string) string {
	return `{"specversion":"1.0","type":"agentmesh.env.get.v1","source":"/app","id":"1"` + extra + `}`
}

func TestHeaderValuesAreDecodedOnlyWhenWhollyEncoded(t *testing.T) {
	for sent, want := range map[string]string{
		"caf%C3%A9%20%25": "café %",
		"café":            "café",
		"100%":            "100%",
		"a%20b 100%":      "a%20b 100%",
		"%FF":             "%FF",
		"a+b":             "a+b",
		"%2541":           "%41",
		`"quoted id"`:     "quoted id",
	} {
		command, err := events.DecodeCommand(subject, binary("ce-id", sent), nil)
		testkit.Must(t, err)
		testkit.Equal(t, sent, command.ID, want)
	}
}

func TestMessageRoundTrips(t *testing.T) {
	want := events.Command{
		Tenant: "acme", Op: "env.get", ID: `"50% é"`, Source: "/app", IdempotencyKey: "line\r\nbreak %41",
		TraceParent: "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01", Data: []byte(`{"specversion":"not an envelope"}`),
	}
	msg := want.Message()
	got, err := events.DecodeCommand(msg.Subject, msg.Header, msg.Data)
	testkit.Must(t, err)
	testkit.Equal(t, "command", got, want)
}

func TestMalformedEnvelopesNameTheAttribute(t *testing.T) {
	for name, c := range map[string]struct {
		header      nats.Header
		body, field string
	}{
		"another version":      {nil, strings.Replace(structured(""), "1.0", "0.3", 1), "specversion"},
		"numeric version":      {nil, `{"specversion":1.0}`, "specversion"},
		"null version":         {nil, `{"specversion":null}`, "specversion"},
		"no id":                {nil, strings.Replace(structured(""), `,"id":"1"`, "", 1), "id"},
		"no source":            {binary("ce-source", ""), "{}", "source"},
		"another type":         {binary("ce-type", "agentmesh.env.destroy.v1"), "{}", "type"},
		"duplicate attribute":  {nil, structured(`,"id":"2"`), "id"},
		"conflicting headers":  {binary("CE-ID", "2"), "{}", "ce-id"},
		"bad time":             {nil, structured(`,"time":"yesterday"`), "time"},
		"data as a string":     {nil, structured(`,"data":"{}"`), "data"},
		"two kinds of data":    {nil, structured(`,"data":{},"data_base64":"e30="`), "data_base64"},
		"bad base64":           {nil, structured(`,"data_base64":"!"`), "data_base64"},
		"data outside data":    {nil, structured(`,"environmentId":"e"`), "environmentId"},
		"object extension":     {nil, structured(`,"input":{}`), "input"},
		"not JSON data":        {binary("content-type", "text/xml"), "<a/>", "datacontenttype"},
		"type without version": {nats.Header{"ce-type": {"agentmesh.env.get.v1"}}, "{}", "specversion"},
		"structured but bare":  {nats.Header{"Content-Type": {"application/cloudevents+json"}}, "{}", "specversion"},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := events.DecodeCommand(subject, c.header, []byte(c.body))
			testkit.Equal(t, "field", testkit.Refused(t, err, contract.InvalidArgument).Field, c.field)
		})
	}
}

func TestRepliesAreValidToTheSDK(t *testing.T) {
	command := events.Command{Op: "env.get", ID: "1", TraceParent: "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"}
	for wantType, reply := range map[string]events.Envelope{
		"agentmesh.env.get.reply.v1": command.Reply([]byte(`{"a":1}`), nil),
		"agentmesh.error.v1":         command.Reply(nil, errors.New("secret detail")),
	} {
		var parsed event.Event
		testkit.Must(t, json.Unmarshal(reply.Encode(), &parsed))
		testkit.Must(t, parsed.Validate())
		testkit.Equal(t, "type", parsed.Type(), wantType)
		testkit.Equal(t, "traceparent", parsed.Extensions()["traceparent"], any(command.TraceParent))
		if strings.Contains(string(parsed.Data()), "secret") {
			t.Errorf("an untyped error's text reached the caller: %s", parsed.Data())
		}
	}
}

func FuzzDecodeCommand(f *testing.F) {
	f.Add("ce-id", "a%20b", []byte(`{}`))
	f.Add("content-type", "application/cloudevents+json", []byte(structured(`,"data_base64":"e30="`)))
	f.Fuzz(func(t *testing.T, name, value string, body []byte) {
		for _, header := range []nats.Header{{name: {value}}, binary(name, value)} {
			command, err := events.DecodeCommand(subject, header, body)
			if err != nil && contract.CodeOf(err) == "" {
				t.Fatalf("untyped error: %v", err)
			}
			if reply := command.Reply(nil, err).Encode(); len(reply) > 32<<10 {
				t.Fatalf("a refusal of %d bytes", len(reply))
			}
		}
	})
}
