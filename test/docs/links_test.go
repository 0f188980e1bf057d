package docs

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

var (
	heading     = regexp.MustCompile(`(?m)^#+ (.+)$`)
	notInAnchor = regexp.MustCompile(`[^\pL\pN_ -]`)
	codeSpan    = regexp.MustCompile("`[^`\n]*`")
	linkTarget  = regexp.MustCompile(`\]\(([^)]*)\)`)
	urlScheme   = regexp.MustCompile(`^[a-z]+:`)
)

// anchors returns the anchors that GitHub gives to the page's headings.
func (p page) anchors() []string {
	var anchors []string
	seen := map[string]int{}
	for _, match := range heading.FindAllStringSubmatch(p.prose, -1) {
		name := strings.ReplaceAll(notInAnchor.ReplaceAllString(strings.ToLower(match[1]), ""), " ", "-")
		if seen[name] == 0 {
			anchors = append(anchors, name)
		} else {
			anchors = append(anchors, fmt.Sprint(name, "-", seen[name]))
		}
		seen[name]++
	}
	return anchors
}

// relativeLinks returns the targets of the page's links and images, except those that are URLs.
func (p page) relativeLinks() []string {
	var targets []string
	for _, match := range linkTarget.FindAllStringSubmatch(codeSpan.ReplaceAllString(p.prose, ""), -1) {
		if !urlScheme.MatchString(match[1]) {
			targets = append(targets, match[1])
		}
	}
	return targets
}

// readPages reads the Markdown files of a tree, by path. It leaves out hidden folders, installed packages and test data.
func readPages(t *testing.T, tree fs.FS) map[string]page {
	pages := map[string]page{}
	testkit.Must(t, fs.WalkDir(tree, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		hidden := name != "." && strings.HasPrefix(entry.Name(), ".")
		if entry.IsDir() && (hidden || slices.Contains([]string{"node_modules", "testdata", "dist", "data"}, entry.Name())) {
			return fs.SkipDir
		}
		if path.Ext(name) != ".md" {
			return nil
		}
		content, err := fs.ReadFile(tree, name)
		pages[name] = parsePage(string(content))
		return err
	}))
	return pages
}

// brokenLinks returns, in order, each relative link of a tree whose file or heading is missing.
func brokenLinks(t *testing.T, tree fs.FS) []string {
	var broken []string
	pages := readPages(t, tree)
	for name, p := range pages {
		for _, link := range p.relativeLinks() {
			file, anchor, _ := strings.Cut(link, "#")
			target := name
			if file != "" {
				target = path.Join(path.Dir(name), file)
			}
			_, err := fs.Stat(tree, target)
			if err != nil || anchor != "" && !slices.Contains(pages[target].anchors(), anchor) {
				broken = append(broken, name+": "+link)
			}
		}
	}
	slices.Sort(broken)
	return broken
}

func TestLinksResolve(t *testing.T) {
	for _, link := range brokenLinks(t, os.DirFS(root)) {
		t.Errorf("broken link in %s", link)
	}
}

func TestBrokenLinksAreFound(t *testing.T) {
	tree := fstest.MapFS{
		"a.md": {Data: []byte("# Top\n[ok](#top) [ok](docs/b.md#2-the-users-key) [ok](https://example.com/x) `f[T](x)` [no](c.md)\n")},
		"docs/b.md": {Data: []byte("## 2. The user's `key`\n## Again\n## Again\n```sh\n# Comment [ok](x)\n```\n" +
			"[ok](../a.md) [ok](#again-1) [no](#comment) [no](../a.md#bottom) ![no](b.png)\n")},
	}
	want := []string{"a.md: c.md", "docs/b.md: #comment", "docs/b.md: ../a.md#bottom", "docs/b.md: b.png"}
	testkit.Equal(t, "broken links", brokenLinks(t, tree), want)
}

func TestIndexListsEveryPage(t *testing.T) {
	listed := readPage(t, "docs/README.md").relativeLinks()
	for name := range readPages(t, os.DirFS(root+"/docs")) {
		if name != "README.md" && !slices.Contains(listed, name) {
			t.Errorf("docs/README.md does not link to %s", name)
		}
	}
}
