//go:build integration || e2e

package programs

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/testutil/agenttest"
	"github.com/agentmesh/agentmesh/internal/testutil/sandboxtest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

func (d *devMesh) putSecret(t *testing.T, name, value string) {
	t.Helper()
	testkit.Equal(t, "secret put", d.cli(t, value+"\r\n", "secret", "put", name).wait(t), 0)
}

// streamContents returns every message of every stream as the server gives it, which is without its encryption at rest.
func (d *devMesh) streamContents(t *testing.T) (contents []string) {
	ctx, js := testkit.Context(t), d.jetStream(t)
	streams := js.ListStreams(ctx)
	for info := range streams.Info() {
		stream, err := js.Stream(ctx, info.Config.Name)
		testkit.Must(t, err)
		for sequence := info.State.FirstSeq; sequence <= info.State.LastSeq && info.State.Msgs > 0; sequence++ {
			if message, err := stream.GetMsg(ctx, sequence); err == nil { // Replaced records leave gaps.
				contents = append(contents, fmt.Sprint(message.Subject, message.Header, string(message.Data)))
			}
		}
	}
	testkit.Must(t, streams.Err())
	return contents
}

// traces returns where a marker shows, plainly or in base64: in the decrypted
// streams, in the files of the data directory, in dev's log, or in further texts.
func (d *devMesh) traces(t *testing.T, marker string, texts ...string) (places []string) {
	t.Helper()
	forms := []string{marker}
	for shift := range 3 {
		encoded := base64.RawStdEncoding.EncodeToString([]byte(strings.Repeat(" ", shift) + marker))
		forms = append(forms, encoded[(shift*4+2)/3:len(encoded)-1]) // Only the characters that its neighbours cannot change.
	}
	search := func(place string, content []byte) {
		for _, form := range forms {
			if at := bytes.Index(content, []byte(form)); at >= 0 {
				places = append(places, fmt.Sprintf("%s: %q", place, content[max(0, at-80):min(len(content), at+80)]))
			}
		}
	}
	testkit.Must(t, filepath.WalkDir(d.dir, func(path string, entry fs.DirEntry, _ error) error {
		if path == filepath.Join(d.dir, "agents") {
			return fs.SkipDir // The test's own executable is there.
		}
		if entry != nil && entry.Type().IsRegular() {
			content, _ := os.ReadFile(path) // The server removes files meanwhile.
			search(path, content)
		}
		return nil
	}))
	for _, message := range d.streamContents(t) {
		search("a stream", []byte(message))
	}
	search("the log", []byte(d.stdout.String()+d.stderr.String()))
	for i, text := range texts {
		search(fmt.Sprint("text ", i), []byte(text))
	}
	return places
}

func (d *devMesh) requireNoTrace(t *testing.T, texts ...string) {
	t.Helper()
	testkit.Equal(t, "traces of a secret", d.traces(t, "planted", texts...), nil)
}

func TestSecretsLeaveNoTrace(t *testing.T) {
	t.Parallel()
	model := sandboxtest.NewServer(t)
	d := startDev(t, "--log-level", "debug", "--agent", "scripted="+agenttest.Name+" resume", "--egress-allow-private", model.Address)
	sandboxtest.InstallSelf(t, d.dir, agenttest.Name)
	live, err := d.Conn.SubscribeSync(events.LifecycleSubject(d.Tenant, ">"))
	testkit.Must(t, err)

	var said []string
	for name, transport := range map[string]func(op, data string) string{
		"cmd": func(op, data string) string {
			reply, err := d.Conn.RequestWithContext(testkit.Context(t), events.CommandSubject(d.Tenant, op), []byte(data))
			testkit.Must(t, err)
			return string(reply.Data)
		},
		"http": func(op, data string) string {
			_, reply := d.HTTP(t, "POST", "/v1/"+op, data)
			return reply
		},
	} {
		send := func(op, data, want string) {
			reply := transport(op, data)
			said = append(said, reply)
			if !strings.Contains(reply, want) {
				t.Fatalf("%s over %s: want %s in %s", op, name, want, reply)
			}
		}
		send("secret.put", `{"name":"STORED","value":"planted-stored"}`, "updatedAt")
		send("secret.put", `{"name":"BAD","value":"planted-\u0000"}`, "invalid_argument")
		send("secret.put", `{"name":"BAD","value":planted}`, "invalid_argument")
		send("secret.list", `{}`, "STORED")
		create := `{"input":{"idempotencyKey":"` + name + `","backend":"scripted","secrets":{"INLINE":"planted-inline"}`
		send("env.create", create+`}}`, "running")
		send("env.create", create+`,"name":"other"}}`, "idempotency_conflict")
		send("env.create", `{"input":{"secrets":["STORED"]}}`, "running")
		send("env.create", `{"input":{"workspace":{"repoUrl":"https://me:planted-url@example.com/a"}}}`, "invalid_argument")
		send("profile.put", `{"name":"p","profile":{"mcp":{"s":{"command":"s",
			"env":{"API_KEY":{"kind":"public","value":"planted-public"}}}}}}`, "invalid_argument")
		env, err := d.EnvironmentByKey(t.Context(), name)
		testkit.Must(t, err)

		turn := func(id, prompt, members string) string {
			return `{"environmentId":"` + env.ID + `","turn":{"turnId":"` + id + `","prompt":"` + prompt + `","providerOptions":{"backend":{
				"profile":{"mcp":{"s":{"command":"s","env":{"API_KEY":{"kind":"secret-ref","key":"STORED"}}}}},
				"model":{"baseUrl":"` + model.URL + `","apiKey":"planted-key",
					"authFiles":[{"path":"` + id + `","content":"planted-file"}]` + members + `}}}}}`
		}
		send("turn.start", turn("good", "sh test -n $INLINE -a -s ~/good && echo canary-in-the-log", ""), "created")
		send("turn.start", turn("good", "say other", ""), "idempotency_conflict")
		send("turn.start", turn("bad", "say x", `,"surprise":"planted-member"`), "invalid_argument")
		send("turn.start", turn("failing", `sh cat ~/failing >&2\ncrash $AGENTMESH_MODEL_KEY`, ""), "created")
		for turn, err := range d.Turns(t.Context(), contract.ListTurnsRequest{EnvironmentID: env.ID}) {
			testkit.Must(t, err)
			d.Finish(t, turn.ControlRef.RunID)
			send("turn.events", `{"runId":"`+turn.ControlRef.RunID+`"}`, `"done":true`)
		}
		send("turn.list", `{"environmentId":"`+env.ID+`"}`, "agent_failed")
		send("env.list", `{}`, env.ID)
		send("usage.list", `{}`, env.ID)
		send("event.list", `{}`, env.ID)
	}
	for msg, err := live.NextMsg(0); err == nil; msg, err = live.NextMsg(0) {
		said = append(said, string(msg.Data))
	}

	d.requireNoTrace(t, said...)
	// The streams have the turn's output, and the store's files have it only encrypted.
	places := strings.Join(d.traces(t, "canary-in-the-log"), "\n")
	if !strings.Contains(places, "a stream: ") || strings.Contains(places, filepath.Join(d.dir, "jetstream")) {
		t.Errorf("a plain word of a turn's output is in: %s", places)
	}
}
