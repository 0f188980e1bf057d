package install

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/agentmesh/agentmesh/internal/agents/preset"
)

// ScriptBin is the shell word for where Script puts programs. The caller adds it to PATH.
const ScriptBin = `"$HOME/.local/bin"`

// Script returns a POSIX shell script that installs a preset for the user of a
// machine with npm. It may be run again, also several times at once, and
// writes only to standard error. A preset's names and paths need no quoting.
func Script(agent preset.Agent) string {
	var check, link strings.Builder
	for _, name := range slices.Sorted(maps.Keys(agent.Package.Programs)) {
		path := programPath(agent, name, "$platform")
		fmt.Fprintf(&check, `  [ -e "$draft/%s" ] || { echo "npm installed no %s for $platform; try again" >&2; exit 1; }`+"\n",
			path, name)
		fmt.Fprintf(&link, `ln -s "$home/%s" "$bin/.%s.$$"`+"\n"+`mv -f "$bin/.%[2]s.$$" "$bin/%[2]s"`+"\n", path, name)
	}
	return `set -e
bin=` + ScriptBin + `
home="$HOME/.local/share/agentmesh/` + release(agent) + `"
platform=$(uname -sm | tr 'A-Z ' 'a-z-' | sed 's/x86_64/x64/; s/aarch64/arm64/')
mkdir -p "$bin" "$home"
if [ ! -d "$home/node_modules" ]; then
  command -v npm >/dev/null || { echo "installing ` + agent.Name + ` needs npm; use an image that has Node.js" >&2; exit 1; }
  draft=$(mktemp -d "$home/draft.XXXXXX")
  trap 'rm -rf "$draft"' EXIT
  npm ` + strings.Join(npmArguments(agent), " ") + ` --prefix "$draft" >&2
` + check.String() + `  mv "$draft/node_modules" "$home/" 2>/dev/null || [ -d "$home/node_modules" ]
fi
` + link.String()
}
