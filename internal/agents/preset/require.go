package preset

import (
	"fmt"
	"strings"

	"github.com/agentmesh/agentmesh/internal/shellword"
)

// Require returns a shell script that fails, with the remedy, where a program that the agent needs is missing.
func (a Agent) Require() string {
	var script strings.Builder
	for _, program := range a.Needs {
		remedy := fmt.Sprintf("backend %s needs the program %s, which the sandbox lacks; on the worker's machine run: agentmesh agent install %[1]s, and then: agentmesh doctor", a.Name, program)
		fmt.Fprintf(&script, "command -v %s >/dev/null || %s\n", shellword.Quote(program), shellword.Fail(remedy))
	}
	return script.String()
}
