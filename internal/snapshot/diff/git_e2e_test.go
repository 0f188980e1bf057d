//go:build e2e

package diff_test

import (
	"flag"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

var seeds = flag.Uint64("seeds", 8, "how many random workspaces to check against git")

// Each workspace has many independent folders, so that one run of git checks many cases.
const casesPerSeed = 25

func TestE2EGitAppliesThePatches(t *testing.T) {
	t.Parallel()
	names := []string{"a", "a.b", "b c", " d ", "é", "q\"\\", "t\tn\n", "\xff", "-", "b/x"}
	for seed := range *seeds {
		random := generator{rand.New(rand.NewPCG(seed, 0)), names}
		before := random.workspace(random.content)
		after := random.changed(before)
		dir := write(t, before)
		git(t, dir, patchOf(between(t, before, after)), "apply", "--whitespace=nowarn")
		testkit.Equal(t, fmt.Sprint("the patched files of seed ", seed), read(t, dir), after)
	}
}

func TestE2EGitIgnoresTheSameFiles(t *testing.T) {
	t.Parallel()
	names := []string{"a", "b", "ab", "a.log", "b.log", "#c", "!d", "e ", "[a]", "é"}
	for seed := range *seeds {
		random := generator{rand.New(rand.NewPCG(seed, 1)), names}
		workspace := random.workspace(func() string { return "" })
		for _, path := range slices.Sorted(maps.Keys(workspace)) {
			if random.IntN(3) == 0 {
				workspace[filepath.Dir(path)+"/.gitignore"] = random.rules()
			}
		}
		dir := write(t, workspace)
		git(t, dir, "", "init", "--quiet")
		want := strings.Split(strings.TrimSuffix(git(t, dir, "", "ls-files", "-z", "--others", "--exclude-standard"), "\x00"), "\x00")
		var got []string
		for _, file := range between(t, nil, workspace).Files {
			got = append(got, file.Path)
		}
		testkit.Equal(t, fmt.Sprint("the files of seed ", seed), got, want)
	}
}

type generator struct {
	*rand.Rand
	names []string
}

func (g generator) oneOf(choices ...string) string { return choices[g.IntN(len(choices))] }

func (g generator) workspace(content func() string) files {
	workspace := files{}
	for range casesPerSeed * 8 {
		workspace.put(g.path(), content())
	}
	return workspace
}

func (g generator) path() string {
	path := fmt.Sprint(g.IntN(casesPerSeed))
	for range 1 + g.IntN(3) {
		path += "/" + g.oneOf(g.names...)
	}
	return path
}

// put adds a file in the place of whatever is in its way.
func (f files) put(path, content string) {
	maps.DeleteFunc(f, func(other, _ string) bool {
		return strings.HasPrefix(other, path+"/") || strings.HasPrefix(path, other+"/")
	})
	f[path] = content
}

func (g generator) lines(most int) string {
	var text strings.Builder
	for range g.IntN(most + 1) {
		number := fmt.Sprint(g.IntN(300))
		text.WriteString(g.oneOf("", "x", "x", " ", "-- a", "++ b", "@@ -1 +1 @@", `\ No newline`, "é\r", "\ufeff", number))
		text.WriteString(g.oneOf("\n", "\n", "\n", "\r\n"))
	}
	return text.String()
}

func (g generator) content() string {
	if g.IntN(6) == 0 {
		return link + g.oneOf("target", "../no such", "/no/where", "two\nlines")
	}
	return g.oneOf("", "", executable) + g.lines([]int{0, 3, 40, 400}[g.IntN(4)]) + g.oneOf("", "", "no newline")
}

func (g generator) changed(before files) files {
	after := maps.Clone(before)
	for _, path := range slices.Sorted(maps.Keys(before)) {
		switch g.IntN(8) {
		case 0:
			delete(after, path)
		case 1:
			after.put(g.oneOf(path, path+"/"+g.oneOf(g.names...), g.path(), filepath.Dir(path)), g.content())
		case 2, 3, 4, 5:
			if !strings.HasPrefix(before[path], link) {
				after.put(path, g.oneOf("", "", executable)+g.edited(strings.TrimPrefix(before[path], executable)))
			}
		}
	}
	return after
}

func (g generator) edited(text string) string {
	var edited strings.Builder
	rarity := 2 + g.IntN(30)
	for line := range strings.Lines(text) {
		if g.IntN(rarity) == 0 {
			line = g.oneOf("", line) + g.lines(2)
		}
		edited.WriteString(line)
	}
	return edited.String()
}

func (g generator) rules() string {
	text, newline := g.oneOf("", "\ufeff"), g.oneOf("\n", "\r\n")
	for range 1 + g.IntN(4) {
		text += g.oneOf("", "", "!", "/", "!/", "**/")
		for range g.IntN(3) / 2 {
			text += g.oneOf("a/", "b/", "*/", "**/")
		}
		text += g.oneOf("a", "b", "*", "**", "*.log", "a*", "?", "??", "[ab]", "[!a]*", "#c", `\#c`, `\!d`, "e ", `e\ `, `\[a]`, "é", "[a")
		text += g.oneOf("", "", "/", "  ") + newline
	}
	return strings.TrimSuffix(text, g.oneOf("", newline))
}

func git(t *testing.T, dir, input string, arguments ...string) string {
	t.Helper()
	command := exec.CommandContext(t.Context(), "git", arguments...)
	command.Dir, command.Stdin = dir, strings.NewReader(input)
	command.Env = []string{"HOME=" + t.TempDir(), "GIT_CONFIG_NOSYSTEM=1", "GIT_CEILING_DIRECTORIES=" + filepath.Dir(dir)}
	output, err := command.CombinedOutput()
	if err != nil {
		t.Fatalf("git %v: %v: %s", arguments, err, output)
	}
	return string(output)
}

func write(t *testing.T, workspace files) (dir string) {
	dir = t.TempDir()
	for path, content := range workspace {
		path = filepath.Join(dir, path)
		testkit.Must(t, os.MkdirAll(filepath.Dir(path), 0o755))
		if target, isLink := strings.CutPrefix(content, link); isLink {
			testkit.Must(t, os.Symlink(target, path))
		} else if text, isExecutable := strings.CutPrefix(content, executable); isExecutable {
			testkit.Must(t, os.WriteFile(path, []byte(text), 0o755))
		} else {
			testkit.Must(t, os.WriteFile(path, []byte(text), 0o644))
		}
	}
	return dir
}

func read(t *testing.T, dir string) files {
	workspace := files{}
	testkit.Must(t, filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if err != nil || info.IsDir() {
			return err
		}
		name := strings.TrimPrefix(path, dir+"/")
		if !info.Mode().IsRegular() {
			target, err := os.Readlink(path)
			workspace[name] = link + target
			return err
		}
		content, err := os.ReadFile(path)
		workspace[name] = string(content)
		if info.Mode()&0o100 != 0 {
			workspace[name] = executable + workspace[name]
		}
		return err
	}))
	return workspace
}
