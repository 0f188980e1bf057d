package diff

import (
	"bytes"
	"context"
	"io"
	"strings"

	"github.com/git-pkgs/gitignore"

	"github.com/agentmesh/agentmesh/internal/snapshot"
)

const (
	// maxRuleBytes and maxRuleParts bound the memory of one snapshot's rules. Each line is a part, and so is each slash.
	maxRuleBytes = 1 << 20
	maxRuleParts = 50_000
	// maxMatchSteps bounds the matching of one path, which cannot be interrupted, to about a second.
	maxMatchSteps = 1 << 30
)

// side is one of the two snapshots, with the rules of those .gitignore files that the search has come across.
type side struct {
	tree                 Tree
	rules                *gitignore.Matcher
	ruleBytes, ruleParts int64
}

func newSide(tree Tree) *side {
	return &side{tree: tree, rules: gitignore.New("")} // Without a root, it reads nothing from this machine.
}

// addRules takes in the .gitignore of a folder.
func (s *side) addRules(ctx context.Context, folder string, file snapshot.Entry) error {
	if s.ruleBytes+file.Size > maxRuleBytes {
		return ErrTooMuch
	}
	text, err := io.ReadAll(s.tree.Open(ctx, file))
	if err != nil {
		return err
	}
	parts := int64(bytes.Count(text, []byte("\n")) + bytes.Count(text, []byte("/")) + strings.Count(folder, "/") + 1)
	if s.ruleParts+parts > maxRuleParts {
		return ErrTooMuch
	}
	s.ruleBytes, s.ruleParts = s.ruleBytes+file.Size, s.ruleParts+parts
	s.rules.AddPatterns(text, strings.TrimSuffix(folder, "/"))
	return nil
}

// ignores reports whether the rules name a path. That of a folder ends in a slash.
func (s *side) ignores(path string) (bool, error) {
	// At worst, each byte of the rules meets each byte of the path, once for the path and once for each folder above it.
	if s.ruleBytes*int64(len(path))*int64(strings.Count(path, "/")+1) > maxMatchSteps {
		return false, ErrTooMuch
	}
	return s.rules.Match(path), nil
}
