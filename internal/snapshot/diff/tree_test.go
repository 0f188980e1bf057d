package diff_test

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strings"
	"testing"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/snapshot"
	"github.com/agentmesh/agentmesh/internal/snapshot/diff"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

// files holds a workspace's contents by path. These prefixes of a content make the entry a link, or executable.
type files map[string]string

const link, executable = "link:", "executable:"

// memoryTree is a [diff.Tree] whose folders and contents are found by their sums.
type memoryTree struct {
	root     snapshot.Entry
	folders  map[[32]byte][]snapshot.Entry
	contents map[[32]byte]string
	listed   []string
}

func treeOf(workspace files) *memoryTree {
	tree := &memoryTree{folders: map[[32]byte][]snapshot.Entry{}, contents: map[[32]byte]string{}}
	tree.root = tree.addFolder("workspace", workspace)
	return tree
}

func (t *memoryTree) addFolder(name string, content files) snapshot.Entry {
	var entries []snapshot.Entry
	below := map[string]files{}
	for path, text := range content {
		first, rest, nested := strings.Cut(path, "/")
		if !nested {
			entries = append(entries, t.addFile(path, text))
			continue
		}
		if below[first] == nil {
			below[first] = files{}
		}
		below[first][rest] = text
	}
	for folder, inside := range below {
		entries = append(entries, t.addFolder(folder, inside))
	}
	slices.SortFunc(entries, func(a, b snapshot.Entry) int { return strings.Compare(a.Name, b.Name) })
	sum := sha256.Sum256(fmt.Append(nil, entries))
	t.folders[sum] = entries
	return snapshot.Entry{Name: name, Mode: fs.ModeDir | 0o755, Sum: sum}
}

func (t *memoryTree) addFile(name, text string) snapshot.Entry {
	if target, isLink := strings.CutPrefix(text, link); isLink {
		return snapshot.Entry{Name: name, Mode: fs.ModeSymlink | 0o777, Target: target}
	}
	text, isExecutable := strings.CutPrefix(text, executable)
	entry := snapshot.Entry{Name: name, Mode: 0o644, Size: int64(len(text)), Sum: sha256.Sum256([]byte(text))}
	if isExecutable {
		entry.Mode = 0o755
	}
	t.contents[entry.Sum] = text
	return entry
}

func (t *memoryTree) Workspace() snapshot.Entry { return t.root }

func (t *memoryTree) List(_ context.Context, folder snapshot.Entry) ([]snapshot.Entry, error) {
	t.listed = append(t.listed, folder.Name)
	return t.folders[folder.Sum], nil
}

func (t *memoryTree) Open(_ context.Context, file snapshot.Entry) io.Reader {
	return strings.NewReader(t.contents[file.Sum])
}

func between(t *testing.T, before, after files) contract.DiffReply {
	t.Helper()
	reply, err := diff.Between(t.Context(), treeOf(before), treeOf(after))
	testkit.Must(t, err)
	return reply
}

func patchOf(reply contract.DiffReply) string {
	var patch strings.Builder
	for _, file := range reply.Files {
		patch.WriteString(file.Patch)
	}
	return patch.String()
}
