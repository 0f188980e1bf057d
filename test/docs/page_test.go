// Package docs tests the manual: that its links resolve, and that the commands
// in the README, the tutorial and the guide to work that lasts do what those pages say.
package docs

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

// root is the top of the repository.
const root = "../.."

// page is a Markdown file, divided into its fenced code blocks and the rest.
type page struct {
	prose  string
	blocks []block
}

// block is a fenced code block.
type block struct {
	// kind is what follows the opening fence, such as "sh".
	kind string
	text string
}

var fencedBlock = regexp.MustCompile("(?ms)^ *```([^\n]*)\n(.*?)^ *```$")

// readPage reads a Markdown file, whose path is relative to the repository.
func readPage(t *testing.T, path string) page {
	t.Helper()
	content, err := os.ReadFile(filepath.Join(root, path))
	testkit.Must(t, err)
	return parsePage(string(content))
}

func parsePage(markdown string) page {
	p := page{prose: fencedBlock.ReplaceAllString(markdown, "")}
	for _, match := range fencedBlock.FindAllStringSubmatch(markdown, -1) {
		p.blocks = append(p.blocks, block{kind: match[1], text: strings.TrimSpace(match[2])})
	}
	return p
}
