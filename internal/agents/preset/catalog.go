package preset

import (
	"fmt"
	"slices"
	"strings"

	"github.com/agentmesh/agentmesh/providers"
)

// All returns the presets.
func All() []Agent { return []Agent{opencode(), claudeCode(), codex(), gemini()} }

// Named returns the preset with a name. For any other name it returns an
// agent that has no command yet, and is configured as an operator's own agents are.
func Named(name string) Agent {
	presets := All()
	if i := slices.IndexFunc(presets, func(a Agent) bool { return a.Name == name }); i >= 0 {
		return presets[i]
	}
	return Agent{Name: name, Configure: configureCustom}
}

// Catalog returns the presets, and the agents that an operator gave as
// NAME=COMMAND. A preset's name keeps its configuration and replaces its command.
func Catalog(custom []string) ([]Agent, error) {
	agents := All()
	for _, entry := range custom {
		name, command, _ := strings.Cut(entry, "=")
		if !providers.ValidName(name) || name == providers.ShellBackend || strings.TrimSpace(command) == "" {
			return nil, fmt.Errorf("an agent is given as NAME=COMMAND, "+
				"with a name of lowercase letters, digits and hyphens other than %s", providers.ShellBackend)
		}
		agent := Named(name)
		agent.Command, agent.Needs, agent.Package = command, nil, nil
		agents = append(slices.DeleteFunc(agents, func(a Agent) bool { return a.Name == name }), agent)
	}
	return agents, nil
}

// ServesItself reports whether a process of that name is a preset's, and listens on a port only in order to call itself.
func ServesItself(program string) bool { return program == "opencode" }

// modelKey is the variable for the model's key, for agents that can be told which variable to read.
const modelKey = "AGENTMESH_MODEL_KEY"

// configureCustom passes only the model to an operator's own agent, since nothing else is known about it.
func configureCustom(s Settings) (Launch, error) {
	return Launch{
		Env: map[string]string{
			"AGENTMESH_MODEL":          s.Model.Name,
			"AGENTMESH_MODEL_PROVIDER": s.Model.Provider,
			"AGENTMESH_MODEL_URL":      s.Model.URL,
		},
		KeyVariable: modelKey,
	}, nil
}
