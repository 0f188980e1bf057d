package acp

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/agents"
	"github.com/agentmesh/agentmesh/internal/agents/install"
	"github.com/agentmesh/agentmesh/internal/util/shellword"
)

// memory is what one turn of a session leaves for the next. It lies in the
// agent's home, beside the agent's own history, so that the two travel together.
type memory struct {
	Version int    `json:"version"`
	Session string `json:"session"`
	// Grants are the keys of the tools that are allowed for the whole session.
	Grants []string `json:"grants,omitzero"`
	// Usage is the session's total so far, for an agent that reports only that.
	Usage contract.Usage `json:"usage,omitzero"`
}

const memoryVersion = 1

// processDir returns the shell word for the directory of a process's own files. Its name needs no quoting.
func processDir(process string) string { return `"$HOME"/` + agents.TurnsFolder + "/" + process }

// memoryFile returns the shell word for the file that holds a session's memory.
func (b Backend) memoryFile(turn agents.Turn) string {
	return fmt.Sprintf(`"$HOME"/.agentmesh/sessions/%s-%x`, b.Agent.Name, sha256.Sum256([]byte(turn.Ref.SessionID)))
}

// Provide returns a script that makes the agent's programs available, or fails with the remedy.
func (b Backend) Provide() string {
	var script strings.Builder
	remedy := "on the worker's machine run: agentmesh agent install " + b.Agent.Name + ", and then: agentmesh doctor"
	if b.Remote {
		remedy = "use a template that has it, or set installAgents in the provider's config"
	}
	if b.Install && b.Agent.Package != nil {
		remedy = "use a template that has it"
		fmt.Fprintf(&script, "export PATH=\"$PATH\":%s\n", install.ScriptBin)
		program := strings.Fields(b.Agent.Command)[0]
		fmt.Fprintf(&script, "command -v %s >/dev/null || sh -c %s </dev/null >&2\n",
			shellword.Quote(program), shellword.Quote(install.Script(b.Agent)))
	}
	for _, program := range b.Agent.Needs {
		missing := fmt.Sprintf("backend %s needs the program %s, which the sandbox lacks; %s", b.Agent.Name, program, remedy)
		fmt.Fprintf(&script, "command -v %s >/dev/null || %s\n", shellword.Quote(program), shellword.Fail(missing))
	}
	return script.String()
}

// launchScript prepares the turn and runs the agent. Its first two lines of
// output are the working directory and the session's memory, which may be empty.
func (b Backend) launchScript(turn agents.Turn, plan Plan, process string) string {
	var script strings.Builder
	line := func(format string, args ...any) { fmt.Fprintf(&script, format+"\n", args...) }
	dir, launch := processDir(process), plan.launch
	line("set -e")
	line(`mkdir -p %s "$HOME"/.agentmesh/sessions`, dir)
	line(`trap 'rm -f %s/%s' EXIT; echo $$ >%[1]s/%[2]s`, dir, pidFile)
	script.WriteString(b.Provide())
	if launch.KeyVariable != "" && plan.settings.Model.URL != "" {
		line("export %s=%s", launch.KeyVariable, plan.key.word())
	}
	for _, name := range slices.Sorted(maps.Keys(launch.Env)) {
		line("export %s=%s", name, shellword.Quote(launch.Env[name]))
	}
	for _, name := range launch.Passwords {
		line("export %s=%s", name, rand.Text())
	}
	for _, name := range slices.Sorted(maps.Keys(launch.Files)) {
		file := launch.Files[name]
		line("export %s=%s/%s", name, dir, shellword.Quote(file.Name))
		line(`%s >"$%s"`, shellword.Print(file.Content), name)
	}
	for _, file := range plan.authFiles {
		script.WriteString(authFileScript(file, dir))
	}
	line("{ :\n%s\n%s} </dev/null >&2", launch.Prepare, b.relocateScript())
	line(`printf '%%s\n%%s\n' "$PWD" "$(head -n 1 %s 2>/dev/null)"`, b.memoryFile(turn))
	line("set +e\n%s %s", b.Agent.Command, shellword.Join(launch.Args...))
	return script.String()
}

// relocateScript returns a script that runs the preset's Relocate if the path of the home or the working directory has changed.
// If that fails the turn goes on, and the next one tries again.
func (b Backend) relocateScript() string {
	if b.Agent.Relocate == "" {
		return ""
	}
	const script = `(
record="$HOME"/.agentmesh/sessions/%s.paths
paths=$(printf '%%s\n' "$HOME"; pwd -P)
if [ -s "$record" ]; then
  [ "$(cat "$record")" != "$paths" ] || exit 0
  set -- "$(tail -n +2 "$record")" "$(pwd -P)"
  { %s
  } || exit
fi
printf '%%s\n' "$paths" >"$record"
) || :
`
	return fmt.Sprintf(script, b.Agent.Name, b.Agent.Relocate)
}

// word returns the shell word for what the agent gets as its key.
func (k modelKey) word() string {
	switch {
	case k.variable != "":
		return `"$` + k.variable + `"`
	case k.routed:
		return shellword.Quote(cmp.Or(k.standIn, placeholderKey))
	default:
		return shellword.Quote(cmp.Or(k.value, placeholderKey))
	}
}

// authList is the file, in a process's directory, that lists what must be removed from the home.
const authList = ".auth-files"

// authFileScript returns a script that writes an auth file, and lists it for removal after the turn.
// The script fails if the file exists, or if its path goes through a symbolic link.
func authFileScript(file contract.AuthFile, dir string) string {
	var script strings.Builder
	relative := file.HomePath()
	inHome := func(name string) string { return `"$HOME"/` + shellword.Quote(name) }
	for step := relative; step != "."; step = path.Dir(step) {
		fmt.Fprintf(&script, "[ ! -L %s ] || %s\n", inHome(step),
			shellword.Fail("the path of the auth file "+relative+" goes through a symbolic link"))
	}
	target, mode := inHome(relative), 0o600
	if file.Mode != nil {
		mode = *file.Mode
	}
	fmt.Fprintf(&script, "mkdir -p %s\n", inHome(path.Dir(relative)))
	fmt.Fprintf(&script, "[ ! -e %s ] && (umask 077; set -C; true >%[1]s) || %s\n", target,
		shellword.Fail("the auth file "+relative+" already exists, perhaps for a turn of another session, and is never replaced"))
	fmt.Fprintf(&script, "%s >>%s/%s\n", shellword.Print(relative+"\n"), dir, authList)
	fmt.Fprintf(&script, "%s >%s\nchmod %o %[2]s\n", shellword.Print(file.Content), target, mode)
	return script.String()
}

// rememberScript returns a script that saves the session's memory. It has no effect once the turn has marked that as saved,
// or its process's directory is gone. A worker that resumes late thus cannot overwrite a later turn's memory.
func (c *conversation) rememberScript() string {
	m := c.memory
	m.Version = memoryVersion
	content := shellword.Print(string(encode(m)) + "\n")
	return fmt.Sprintf("[ -e %s ] || { %s >%s/.memory.$$ && mv -f %[3]s/.memory.$$ %s; }\n",
		savedMark(c.process.Name, c.turn), content, processDir(c.process.Name), c.backend.memoryFile(c.turn))
}

func savedMark(process string, turn agents.Turn) string {
	return processDir(process) + "/.saved-" + turn.Ref.RunID
}

// ScrubScript removes the credentials of any turn whose own clean-up failed. No turn may be running.
func ScrubScript() string {
	return `for turn in "$HOME"/` + agents.TurnsFolder + `/*; do ` + cleanUp(`"$turn"`) + `; done`
}

// cleanUp returns a script that removes a process's auth files and its directory.
func cleanUp(dir string) string {
	const script = `if [ -f %s/%s ]; then while IFS= read -r file; do rm -rf "$HOME/$file"; done <%[1]s/%[2]s; fi; rm -rf %[1]s`
	return fmt.Sprintf(script, dir, authList)
}
