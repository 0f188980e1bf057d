package diff

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode/utf8"
)

const (
	// maxFileBytes and maxFileLines bound the files that get a patch, since both versions are held in memory.
	maxFileBytes = 8 << 20
	maxFileLines = 200_000
	// sniffBytes is how much of a file is read to tell whether it is binary, if it is too large for a patch.
	sniffBytes = 8000
)

// errBinary says that a file holds NUL, or is not UTF-8, so that its patch could not travel in JSON.
var errBinary = errors.New("the file is binary")

// patch returns the change in git's format. It may give up on a patch of more than room bytes, with ErrTooMuch.
func (c change) patch(ctx context.Context, room int) (string, error) {
	both := c.before.exists() && c.after.exists()
	if both && !c.before.isLink() && !c.after.isLink() && c.before.Sum == c.after.Sum {
		return c.header(), nil // Only the mode has changed.
	}
	if max(c.before.Size, c.after.Size) > maxFileBytes || max(c.before.Size-c.after.Size, c.after.Size-c.before.Size) > int64(room) {
		return "", c.whyNoPatch(ctx)
	}
	before, err := c.before.text(ctx, maxFileBytes)
	if err != nil {
		return "", err
	}
	after, err := c.after.text(ctx, maxFileBytes)
	if err != nil {
		return "", err
	}
	if max(strings.Count(before, "\n"), strings.Count(after, "\n")) > maxFileLines {
		return "", ErrTooMuch
	}
	if !both || c.before.isLink() == c.after.isLink() {
		return c.format(before, after, room)
	}
	// Git has no patch that turns a file into a link, or back.
	deletion, err := change{path: c.path, before: c.before}.format(before, "", room)
	if err != nil {
		return "", err
	}
	addition, err := change{path: c.path, after: c.after}.format("", after, room)
	return deletion + addition, err
}

// whyNoPatch tells a binary file, which never has a patch, from a text whose patch is left out.
func (c change) whyNoPatch(ctx context.Context) error {
	for _, version := range []node{c.before, c.after} {
		if _, err := version.text(ctx, sniffBytes); err != nil {
			return err
		}
	}
	return ErrTooMuch
}

// text returns up to limit bytes of a file, or the target of a link.
func (n node) text(ctx context.Context, limit int64) (string, error) {
	text := n.Target
	if n.exists() && !n.isLink() {
		var content strings.Builder
		content.Grow(int(min(n.Size, limit)))
		if _, err := io.Copy(&content, io.LimitReader(n.side.tree.Open(ctx, n.Entry), limit)); err != nil {
			return "", err
		}
		text = content.String()
	}
	if n.Size > limit {
		text = withoutLastCharacter(text) // The limit may have cut it in two.
	}
	if strings.Contains(text, "\x00") || !utf8.ValidString(text) {
		return "", errBinary
	}
	return text, nil
}

func withoutLastCharacter(text string) string {
	end := max(0, len(text)-1)
	for end > max(0, len(text)-utf8.UTFMax) && !utf8.RuneStart(text[end]) {
		end--
	}
	return text[:end]
}

func (c change) format(before, after string, room int) (string, error) {
	if before == after { // An empty file that comes or goes has no hunk.
		return c.header(), nil
	}
	body, err := hunks(before, after, room)
	return c.header() + "--- " + c.before.label("a/"+c.path) + "\n+++ " + c.after.label("b/"+c.path) + "\n" + body, err
}

func (c change) header() string {
	header := "diff --git " + quote("a/"+c.path) + " " + quote("b/"+c.path) + "\n"
	switch {
	case !c.before.exists():
		return header + "new file mode " + c.after.gitMode() + "\n"
	case !c.after.exists():
		return header + "deleted file mode " + c.before.gitMode() + "\n"
	case c.before.gitMode() != c.after.gitMode():
		return header + "old mode " + c.before.gitMode() + "\nnew mode " + c.after.gitMode() + "\n"
	default:
		return header
	}
}

// label returns the name of a version in the lines "---" and "+++". A tab marks the end of a name with spaces.
func (n node) label(name string) string {
	switch {
	case !n.exists():
		return "/dev/null"
	case strings.Contains(name, " "):
		return quote(name) + "\t"
	default:
		return quote(name)
	}
}

// quote writes a name as git does: as it is if it is plain ASCII, and otherwise as a string in C.
func quote(name string) string {
	const special, letters = "\a\b\t\n\v\f\r\"\\", `abtnvfr"\`
	var quoted strings.Builder
	for _, b := range []byte(name) {
		switch i := strings.IndexByte(special, b); {
		case i >= 0:
			quoted.WriteString(`\` + letters[i:i+1])
		case b < ' ' || b > '~':
			fmt.Fprintf(&quoted, `\%03o`, b)
		default:
			quoted.WriteByte(b)
		}
	}
	// Git leaves a folder's name that ends in a space without quotes, but not all of its versions can then read the header.
	if quoted.Len() == len(name) && !strings.Contains(name, " /") {
		return name
	}
	return `"` + quoted.String() + `"`
}
