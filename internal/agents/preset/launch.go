package preset

import (
	"crypto/sha256"
	"fmt"
)

// keep gives the agent a text as a file, and returns the file's path relative
// to HOME. The path depends only on the text: agents put such paths into the
// prompt, where a new one for each turn would defeat the model's cache.
func (l *Launch) keep(name, text string) string {
	path := fmt.Sprintf(".cache/agentmesh/%.8x/%s", sha256.Sum256([]byte(text)), name)
	variable := fmt.Sprintf("AGENTMESH_KEPT_%d", len(l.Files))
	l.addFile(variable, name, text)
	l.Prepare += `kept=$HOME/` + path + `
mkdir -p "${kept%/*}"
cp "$` + variable + `" "$kept.$$"
mv "$kept.$$" "$kept"
`
	return path
}

func (l *Launch) addFile(variable, name, text string) {
	if l.Files == nil {
		l.Files = map[string]File{}
	}
	l.Files[variable] = File{Name: name, Content: text}
}

// seed returns a script that creates a file unless it exists. The path is a
// shell word within double quotes, and the line has no single quote.
func seed(path, line string) string {
	return `seeded="` + path + `"
if [ ! -e "$seeded" ]; then
  mkdir -p "${seeded%/*}"
  echo '` + line + `' >"$seeded.$$"
  mv "$seeded.$$" "$seeded"
fi
`
}

func setIfGiven(env map[string]string, name, value string) {
	if value != "" {
		env[name] = value
	}
}
