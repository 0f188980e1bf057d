package main

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/agenttest"
	"github.com/agentmesh/agentmesh/internal/util/shellword"
	"github.com/agentmesh/agentmesh/providers/local"
)

const (
	// modelPause lies between a reply's first event and its last. A gateway that held the stream back would add it to the first byte.
	modelPause    = 10 * time.Millisecond
	callsPerRound = 200
	directCall    = "First byte of a model: direct"
)

// benchGateway times the first byte of a model that answers at once, from an agent's side of each gateway.
// The bridge's is used from a sandbox of the provider host, so that no vendor's network is measured.
func benchGateway(l *lab) error {
	model := httptest.NewServer(http.HandlerFunc(serveModel))
	l.onClose(model.Close)
	err := l.measure(directCall, "ms", func() (float64, int, error) {
		median, err := firstByte(l.ctx, model.URL, "")
		return median, callsPerRound, err
	})
	if err != nil {
		return err
	}
	m, self, err := l.startGateways(model.Listener.Addr().String())
	if err != nil {
		return err
	}
	for _, gateway := range []struct{ name, provider string }{{"local's proxy", local.Name}, {"a bridge", local.HostName}} {
		created, err := m.Create(l.ctx, contract.CreateRequest{Provider: gateway.provider, Input: contract.CreateInput{
			Backend: "scripted", ProviderOptions: fmt.Appendf(nil, `{"backend":{"model":{"model":"m","baseUrl":%q}}}`, model.URL),
		}})
		if err != nil {
			return err
		}
		id := created.Environment.ID
		l.onClose(func() { _, _ = m.Destroy(l.ctx, id) }) // A sandbox that stays ends with its directory.
		turn := contract.StartTurnRequest{EnvironmentID: id, Turn: contract.TurnInput{Prompt: "sh " + shellword.Join(self, "caller")}}
		name := "First byte of a model: through " + gateway.name
		if err := m.measureCalls(name, turn); err != nil {
			return err
		}
		l.judge("Time that the gateway adds to a first byte, in "+gateway.name, l.median(name)-l.median(directCall), atMost, 2, " ms")
		turn.Budget.MaxModelCalls = callsPerRound
		if err := m.measureCalls(name+", under a budget", turn); err != nil {
			return err
		}
	}
	return nil
}

// startGateways returns a mesh whose agent "scripted" is this program, and this program's path.
func (l *lab) startGateways(modelAddress string) (_ *mesh, self string, _ error) {
	self, err := os.Executable()
	if err != nil {
		return nil, "", err
	}
	m, err := l.startMesh(syncAlways)
	if err != nil {
		return nil, "", err
	}
	_, bridgeURL, err := m.startBridgeWith("--egress-allow-private", modelAddress)
	if err != nil {
		return nil, "", err
	}
	agent := "scripted=" + shellword.Join("bash", "-c", `exec -a "$0" "$1"`, agenttest.Name, self)
	for _, provider := range []string{local.Name, local.HostName} {
		_, err := m.startRole("adapter-worker", m.program("adapter-worker", "--provider", provider,
			"--data", filepath.Join(l.dir, provider), "--share", filepath.Dir(self), "--agent", agent,
			"--egress-allow-private", modelAddress, "--public-url", bridgeURL))
		if err != nil {
			return nil, "", err
		}
	}
	return m, self, nil
}

// measureCalls runs one turn for each round, and requires all its calls to have been counted.
func (m *mesh) measureCalls(name string, turn contract.StartTurnRequest) error {
	return m.measure(name, "ms", func() (float64, int, error) {
		started, err := m.Start(m.ctx, turn)
		if err != nil {
			return 0, 0, err
		}
		var result contract.Result
		for event, err := range m.Events(m.ctx, started.ControlRef.RunID, "") {
			if err != nil {
				return 0, 0, err
			}
			result, _ = event.Result() // The last event has it.
		}
		median, err := strconv.ParseFloat(strings.TrimSpace(result.Text), 64)
		if err != nil || result.ModelCalls != callsPerRound || result.UsageIncomplete {
			return 0, 0, fmt.Errorf("a turn ended without its time, or without all its calls: %+v", result)
		}
		return median, callsPerRound, nil
	})
}

func serveModel(w http.ResponseWriter, r *http.Request) {
	_, _ = io.Copy(io.Discard, r.Body) // The caller notices a failure.
	w.Header().Set("Content-Type", "text/event-stream")
	fmt.Fprint(w, `data: {"type":"message_start","message":{"usage":{"input_tokens":25000}}}`+"\n\n")
	_ = http.NewResponseController(w).Flush()
	time.Sleep(modelPause)
	fmt.Fprint(w, `data: {"type":"message_stop"}`+"\n\n")
}

// callModel is the role that runs in a sandbox.
func callModel([]string) error {
	median, err := firstByte(context.Background(), os.Getenv("AGENTMESH_MODEL_URL"), os.Getenv("AGENTMESH_MODEL_KEY"))
	fmt.Println(median)
	return err
}

// firstByte returns the median time from sending a conversation of 100 kB until the first byte of the reply's body, in ms.
func firstByte(ctx context.Context, url, key string) (float64, error) {
	message := `{"role":"user","content":"` + strings.Repeat(`a line of \"code\"\n`, 50) + `"}`
	body := []byte(`{"model":"m","stream":true,"messages":[` + strings.Repeat(message+",", 96) + message + `]}`)
	times := make([]float64, callsPerRound)
	for i := range times {
		request, err := http.NewRequestWithContext(ctx, http.MethodPost, url+"/v1/messages", bytes.NewReader(body))
		if err != nil {
			return 0, err
		}
		request.Header.Set("X-Api-Key", key)
		if times[i], err = timeFirstByte(request); err != nil {
			return 0, err
		}
	}
	return quantile(times, 0.5), nil
}

func timeFirstByte(request *http.Request) (float64, error) {
	began := time.Now()
	response, err := web.Do(request)
	if err != nil {
		return 0, err
	}
	defer response.Body.Close()
	reply := bufio.NewReader(response.Body)
	_, _ = reply.Peek(1) // The next read returns its error.
	took := time.Since(began)
	text, err := io.ReadAll(reply)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("the model answered %s: %s", response.Status, text)
	}
	return millis(took), err
}
