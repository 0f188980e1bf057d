package model

import (
	"os"
	"testing"

	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

// The files were encoded by the first release, with every field of its records set.
func TestRecordsOfTheFirstFormatLoseNothing(t *testing.T) {
	var env Environment
	var turn Turn
	var checkpoint Checkpoint
	for name, record := range map[string]any{
		"environment": &env, "turn": &turn, "checkpoint": &checkpoint, "exec": new(Operation), "cancel": new(Operation),
	} {
		stored, err := os.ReadFile("testdata/format-1/" + name + ".json")
		testkit.Must(t, err)
		testkit.Must(t, jsonx.Unmarshal(stored, record))
		var before, after map[string]any
		testkit.Must(t, jsonx.Unmarshal(stored, &before))
		testkit.Must(t, jsonx.Unmarshal(jsonx.MustMarshal(record), &after))
		delete(before, "budget") // This was a checkpoint's share of its tenant's limit, which a snapshot works out when it is taken.
		testkit.Equal(t, name+", written again", after, before)
	}
	testkit.Equal(t, "the environment's instance", env.Instance.Binding(), Binding{Generation: 2, Host: "h1", SandboxID: "sb"})
	testkit.Equal(t, "the turn's instance", turn.Binding, Binding{Host: "h1", SandboxID: "sb"})
	testkit.Equal(t, "the checkpoint's instance", checkpoint.Binding, turn.Binding)
}
