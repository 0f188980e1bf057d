package preset

import (
	_ "embed"
	"strings"

	"github.com/agentmesh/agentmesh/contract"
)

// opencodeAskingTools is the source of the tools by which opencode asks a question or offers a plan.
//
//go:embed opencode_tools.js
var opencodeAskingTools string

// opencodeInstallTools puts that source where opencode finds it. The file outlasts the
// process, but has no tools in one whose AGENTMESH_INTERACTIONS names no kind.
const opencodeInstallTools = `mkdir -p "$config/tools"
cp "$AGENTMESH_TOOLS" "$config/tools/agentmesh.$$"
mv "$config/tools/agentmesh.$$" "$config/tools/agentmesh.js"
`

// opencodeKinds returns those of a turn's kinds of interaction for which opencode needs a tool.
func opencodeKinds(s Settings) (kinds []string) {
	if s.Interactions.Question {
		kinds = append(kinds, contract.InteractionQuestion)
	}
	if s.Interactions.Plan {
		kinds = append(kinds, contract.InteractionPlan)
	}
	return kinds
}

// addOpencodeTools gives the main agent a tool for each of those kinds. It needs [opencodePrepare] to have run first.
func (l *Launch) addOpencodeTools(kinds []string, agents map[string]opencodeAgent) {
	if len(kinds) == 0 {
		return
	}
	l.Env["AGENTMESH_INTERACTIONS"] = strings.Join(kinds, ",")
	l.addFile("AGENTMESH_TOOLS", "agentmesh.js", opencodeAskingTools)
	l.Prepare += opencodeInstallTools
	for name, agent := range agents {
		if name == "build" || name == "title" {
			continue
		}
		for _, kind := range kinds { // A subagent reports to the main agent, and not to the user.
			agent.Permission = agent.Permission.set("agentmesh_"+kind, "*", deny)
		}
		agents[name] = agent
	}
}
