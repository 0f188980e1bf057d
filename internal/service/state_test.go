package service

import (
	"strings"
	"testing"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

func TestStatus(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		state     State
		port      int
		listening bool
		want      contract.ServiceStatus
	}{
		"up, without a port":            {State{Up: true}, 0, false, contract.ServiceRunning},
		"up, and not listening":         {State{Up: true}, 80, false, contract.ServiceStarting},
		"listening after many ends":     {State{Up: true, QuickEnds: 9}, 80, true, contract.ServiceRunning},
		"between two runs":              {State{QuickEnds: 2}, 80, true, contract.ServiceStarting},
		"three quick ends":              {State{QuickEnds: 3, Age: time.Minute}, 0, false, contract.ServiceFailing},
		"a short while after those":     {State{Up: true, QuickEnds: 3, Age: time.Second}, 0, false, contract.ServiceFailing},
		"a long while after those":      {State{Up: true, QuickEnds: 3, Age: time.Minute}, 0, false, contract.ServiceRunning},
		"dying beside another listener": {State{Up: true, QuickEnds: 3, PortTaken: true}, 80, true, contract.ServiceFailing},
		"without a keeper":              {State{Unstarted: true}, 0, false, contract.ServiceFailing},
	} {
		testkit.Equal(t, name, c.state.Status(model.Service{Port: c.port}, c.listening), c.want)
	}
}

func TestPresentableOutput(t *testing.T) {
	t.Parallel()
	const secret = "a-secret-that-is-rather-long"
	show := func(output string) string { return presentable([]byte(output), []string{secret}) }
	testkit.Equal(t, "a secret, and one that is being printed", show("é\xff "+secret+" "+secret[:24]), "é\uFFFD [secret] [secret]")

	cut := strings.Repeat(secret, readBytes/len(secret)+1)
	testkit.Equal(t, "what shows of a log that begins within a secret", strings.Contains(show(cut[len(cut)-readBytes:]), "long"), false)

	escapes := show(strings.Repeat("\x1b", readBytes-3) + "end")
	fits := len(jsonx.MustMarshal(escapes)) <= contract.MaxPayloadBytes+len(`""`)
	testkit.Equal(t, "control characters fit, and the end is kept", fits && strings.HasSuffix(escapes, "\x1bend"), true)
}
