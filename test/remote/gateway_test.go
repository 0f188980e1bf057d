//go:build integration || e2e

package remote

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/standin"
	"github.com/agentmesh/agentmesh/internal/testutil/standin/vendors"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/providers/clibridge"
	"github.com/agentmesh/agentmesh/providers/daytona"
)

func TestLoneBadGatewayHarmsNothing(t *testing.T) {
	vendors.Each(t, withSpool, func(t *testing.T, name string) {
		w := start(t, vendors.Start(t, name, standin.Settle))
		id := w.NewEnvironment(t)
		for file, trap := range map[string]func(*standin.Traps){
			"refused": func(traps *standin.Traps) { traps.BadGateways = 1 },
			"lost":    func(traps *standin.Traps) { traps.LoseCommandReplies = 1 },
		} {
			command := "echo ran >> " + file + "; cat " + file
			w.Set(trap)
			testkit.Equal(t, "an exec whose call was "+file, w.Shell(t, id, command), "ran\n")
			w.Set(trap)
			transcript, result := w.Finish(t, w.Start(t, id, contract.TurnInput{Prompt: command}))
			testkit.Equal(t, "a turn whose call was "+file, result.Text, "ran\nran\n")
			testkit.Equal(t, "its warnings", len(transcript.Warnings()), 0)
		}
		testkit.Equal(t, "status", w.status(t, id), contract.EnvironmentRunning)
	})
}

func TestDaytonaThatIsStartedButAnswersOnlyBadGateway(t *testing.T) {
	t.Parallel()
	w := start(t, vendors.Start(t, daytona.Name, standin.Settle))
	id := w.NewEnvironment(t)
	// The turns keep printing, so that the calls in flight end when the outage begins.
	const prompt = "echo kept > file; while echo begun; do sleep 0.2; done"
	cancelled := w.Start(t, id, contract.TurnInput{SessionID: "a", Prompt: prompt})
	w.ReadUntil(t, cancelled, "begun")
	w.Set(func(traps *standin.Traps) { traps.BadGateways = forever })
	timed := w.Start(t, id, contract.TurnInput{SessionID: "b", Prompt: prompt, Timeout: 2000})
	_, err := w.Cancel(testkit.Context(t), contract.CancelRequest{RunID: cancelled})
	testkit.Must(t, err)

	for run, want := range map[string]string{cancelled: "cancelled requested", timed: "failed timeout"} {
		transcript, result := w.Finish(t, run)
		testkit.Equal(t, "result", fmt.Sprint(result.Status, " ", result.Reason), want)
		warned := slices.ContainsFunc(transcript.Warnings(), func(w contract.Warning) bool { return w.Code == "sandbox_unreachable" })
		testkit.Equal(t, "a warning before "+want, warned, true)
	}
	w.AwaitStatus(t, id, contract.EnvironmentUnknown)

	w.Set(func(traps *standin.Traps) { traps.BadGateways = 0 })
	w.AwaitStatus(t, id, contract.EnvironmentRunning)
	testkit.Equal(t, "the file after the outage", w.Shell(t, id, "cat file"), "kept\n")
}

func TestAccountKeyIsMaskedInATurnsLog(t *testing.T) {
	vendors.Each(t, append([]string{clibridge.Name}, vendors.Hosted...), func(t *testing.T, name string) {
		w := start(t, vendors.Start(t, name, standin.Settle))
		_, text := w.Ran(t, w.NewEnvironment(t), "echo key "+standin.APIKey)
		if !strings.HasPrefix(text, "key ") || strings.Contains(text, standin.APIKey) {
			t.Errorf("the turn's text is %q", text)
		}
	})
}
