package preset

import (
	"reflect"
	"strings"
	"testing"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

// A launch that differs restarts a warm agent.
func TestOnlyTheKindsThatAnAgentNeedsChangeItsLaunch(t *testing.T) {
	kinds := map[string]contract.BackendInteractions{"permission": {Permission: true}, "question": {Question: true}, "plan": {Plan: true}}
	for name, want := range map[string][]string{
		"opencode": {"plan", "question"}, "claude-code": {"question"}, "codex": {"plan", "question"}, "gemini": {"plan"}, "custom": nil,
	} {
		var changing []string
		for _, kind := range sortedKeys(kinds) {
			plain, enabled := settings(t, "", `{}`), settings(t, "", `{}`)
			enabled.Interactions = kinds[kind]
			if !reflect.DeepEqual(launchOf(t, name, plain), launchOf(t, name, enabled)) {
				changing = append(changing, kind)
			}
		}
		testkit.Equal(t, name, changing, want)
	}
}

func TestSubagentsOfOpencodeDoNotAsk(t *testing.T) {
	s := settings(t, "", `{"permissions":{"*":"allow"},"subagents":{"helper":{}}}`)
	s.Interactions.Question = true
	config := launchOf(t, "opencode", s).Files["OPENCODE_CONFIG"].Content
	testkit.Equal(t, "denials, for general, explore and helper", strings.Count(config, `"agentmesh_question":"deny"`), 3)
}
