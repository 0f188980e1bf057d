package diff_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/snapshot"
	"github.com/agentmesh/agentmesh/internal/snapshot/diff"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

// summary has a line for each file: its change, its path, and why it has no patch.
func summary(reply contract.DiffReply) (lines []string) {
	for _, file := range reply.Files {
		line := string(file.Change) + " " + file.Path
		if file.Binary {
			line += " (binary)"
		} else if file.Patch == "" {
			line += " (left out)"
		}
		lines = append(lines, line)
	}
	return lines
}

func numbered(count int, line func(i int) string) string {
	var text strings.Builder
	for i := range count {
		text.WriteString(line(i) + "\n")
	}
	return text.String()
}

func TestPatchesAreInGitsFormat(t *testing.T) {
	t.Parallel()
	reply := between(t,
		files{"a": "file\n", "a.txt": "1\n2\n3\n4\n5\n6", "image": "\x00", "latin": "caf\xe9", "run": "x\n", "same": "x"},
		files{
			"a/é b": "", "a.txt": "1\n2\n3\n4\n5\nsix\r\n", "image": "\x00\x00",
			"run": executable + "x\n", "same": "x", "\xff": link + "a",
		},
	)
	testkit.Equal(t, "files", summary(reply), []string{
		"deleted a", "modified a.txt", "added a/é b", "modified image (binary)", "deleted latin (binary)", "modified run", `added "\377"`,
	})
	testkit.Equal(t, "truncated", reply.Truncated, false)
	testkit.Equal(t, "the patch", patchOf(reply), `diff --git a/a b/a
deleted file mode 100644
--- a/a
+++ /dev/null
@@ -1 +0,0 @@
-file
diff --git a/a.txt b/a.txt
--- a/a.txt
+++ b/a.txt
@@ -3,4 +3,4 @@
 3
 4
 5
-6
\ No newline at end of file
+six`+"\r"+`
diff --git "a/a/\303\251 b" "b/a/\303\251 b"
new file mode 100644
diff --git a/run b/run
old mode 100644
new mode 100755
diff --git "a/\377" "b/\377"
new file mode 120000
--- /dev/null
+++ "b/\377"
@@ -0,0 +1 @@
+a
\ No newline at end of file
`)
}

func TestEqualAndIgnoredFoldersAreNotOpened(t *testing.T) {
	t.Parallel()
	before := treeOf(files{
		".gitignore": "old\n", "old": "1", "same/a": "1", "hidden": "1", "gone/.gitignore": "*.o\n", "gone/a.o": "1", ".git/HEAD": "1",
	})
	after := treeOf(files{
		".gitignore": "\ufeffmodules/\r\n*.log\r\nhidden\r\nold\r\n", "old": "2", "same/a": "1", "hidden": "2", ".git/HEAD": "2",
		"modules/a": "1", "a.log": "1", "app/.gitignore": "!*.log\n", "app/b.log": "1", "app/.git": "gitdir: elsewhere",
	})
	reply, err := diff.Between(t.Context(), before, after)
	testkit.Must(t, err)
	testkit.Equal(t, "files", summary(reply),
		[]string{"modified .gitignore", "added app/.gitignore", "added app/b.log", "deleted gone/.gitignore", "modified hidden"})
	testkit.Equal(t, "folders that were opened", after.listed, []string{"workspace", "app"})
}

func TestManyScatteredChangesStaySmall(t *testing.T) {
	t.Parallel()
	version := func(word string) files {
		return files{"code": numbered(20_000, func(i int) string {
			if i%20 == 0 {
				return fmt.Sprint(word, i)
			}
			return []string{"}", fmt.Sprint("line", i)}[i%2]
		})}
	}
	patch := patchOf(between(t, version("old"), version("new")))
	testkit.Equal(t, "removed lines", strings.Count(patch, "\n-")-strings.Count(patch, "\n--- "), 1000)
}

func TestWhatPassesABoundIsLeftOut(t *testing.T) {
	t.Parallel()
	unrelated := func(word string) string { return numbered(100_000, func(i int) string { return fmt.Sprint(word, i) }) }
	many := files{}
	for i := range 5000 {
		many[fmt.Sprintf("%0100d", i)] = strings.Repeat("\x1b\"", 100) // These grow in JSON.
	}
	deep, longRule := strings.Repeat("d/", 2100)+"a", strings.Repeat("x", 1<<19)
	for name, c := range map[string]struct {
		before, after files
		want          []string
	}{
		"nothing in common": {
			files{"a": unrelated("old")}, files{"a": unrelated("new"), "z": "1"}, []string{"modified a (left out)", "added z"},
		},
		"large files": {
			nil, files{"text": strings.Repeat("€", 3<<20), "zeros": strings.Repeat("\x00", 9<<20)},
			[]string{"added text (left out)", "added zeros (binary)"},
		},
		"many lines": {
			files{"a": strings.Repeat("\n", 300_000)}, files{"a": strings.Repeat("\n", 300_001)}, []string{"modified a (left out)"},
		},
		"many rules": {nil, files{"a/.gitignore": strings.Repeat("x\n", 60_000), "z": "1"}, []string{"added z"}},
		"costly rules": {
			files{".gitignore": longRule}, files{".gitignore": longRule, deep[4000:]: "1", "z": "1"}, []string{"added z"},
		},
		"a long path": {nil, files{deep: "1", "z": "1"}, []string{"added z"}},
		"many files":  {nil, many, nil},
	} {
		reply := between(t, c.before, c.after)
		testkit.Equal(t, name+": truncated", reply.Truncated, true)
		size := len(jsonx.MustMarshal(reply))
		testkit.Equal(t, name+": it fits", size <= contract.MaxPayloadBytes, true)
		if c.want == nil {
			testkit.Equal(t, name+": it fills the reply", size > contract.MaxPayloadBytes*9/10, true)
		} else {
			testkit.Equal(t, name, summary(reply), c.want)
		}
	}
}

// failingTree cannot read its files. Without an error of its own, it waits for the context's.
type failingTree struct {
	*memoryTree
	err error
}

func (t failingTree) Open(ctx context.Context, _ snapshot.Entry) io.Reader {
	if t.err != nil {
		return iotest.ErrReader(t.err)
	}
	<-ctx.Done()
	return iotest.ErrReader(ctx.Err())
}

func TestASlowStoreTruncatesAndABrokenOneFails(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		empty, added := treeOf(nil), treeOf(files{"a": "1"})
		reply, err := diff.Between(t.Context(), empty, failingTree{added, nil})
		testkit.Must(t, err)
		testkit.Equal(t, "files", summary(reply), []string{"added a (left out)"})
		testkit.Equal(t, "truncated", reply.Truncated, true)

		damaged := errors.New("damaged")
		_, err = diff.Between(t.Context(), empty, failingTree{added, damaged})
		testkit.Equal(t, "the store's error is returned", errors.Is(err, damaged), true)
	})
}
