package remote

import (
	"testing"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/standin"
	"github.com/agentmesh/agentmesh/internal/standin/vendors"
	"github.com/agentmesh/agentmesh/internal/testkit"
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
