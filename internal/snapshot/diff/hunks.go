package diff

import (
	"fmt"
	"slices"
	"sort"
	"strings"

	"github.com/aymanbagabas/go-udiff/lcs"
)

// contextLines is how many unchanged lines are shown on each side of a change.
const contextLines = 3

// hunks returns the body of a unified diff, or ErrTooMuch if the changed lines alone take more than room bytes.
// The library's own formatter takes quadratic time on a large file with many changes.
func hunks(beforeText, afterText string, room int) (string, error) {
	before, after := slices.Collect(strings.Lines(beforeText)), slices.Collect(strings.Lines(afterText))
	edits := lineEdits(before, after)
	for _, edit := range edits {
		room -= bytesIn(before[edit.Start:edit.End]) + bytesIn(after[edit.ReplStart:edit.ReplEnd])
	}
	if room < 0 {
		return "", ErrTooMuch
	}
	var out strings.Builder
	for len(edits) > 0 {
		n := 1
		for n < len(edits) && edits[n].Start-edits[n-1].End <= 2*contextLines {
			n++
		}
		writeHunk(&out, before, after, edits[:n])
		edits = edits[n:]
	}
	return out.String(), nil
}

func bytesIn(lines []string) (total int) {
	for _, line := range lines {
		total += len(line)
	}
	return total
}

func writeHunk(out *strings.Builder, before, after []string, edits []lcs.Diff) {
	first, last := edits[0], edits[len(edits)-1]
	leading, trailing := min(contextLines, first.Start), min(contextLines, len(before)-last.End)
	fmt.Fprintf(out, "@@ -%s +%s @@\n",
		lineRange(first.Start-leading, last.End+trailing), lineRange(first.ReplStart-leading, last.ReplEnd+trailing))
	at := first.Start - leading
	for _, edit := range edits {
		writeLines(out, ' ', before[at:edit.Start])
		writeLines(out, '-', before[edit.Start:edit.End])
		writeLines(out, '+', after[edit.ReplStart:edit.ReplEnd])
		at = edit.End
	}
	writeLines(out, ' ', before[at:at+trailing])
}

// lineRange writes the lines from start to before end, counted from 0, as a hunk's header does.
func lineRange(start, end int) string {
	switch end - start {
	case 0:
		return fmt.Sprintf("%d,0", start)
	case 1:
		return fmt.Sprint(start + 1)
	default:
		return fmt.Sprintf("%d,%d", start+1, end-start)
	}
}

func writeLines(out *strings.Builder, mark byte, lines []string) {
	for _, line := range lines {
		out.WriteByte(mark)
		out.WriteString(line)
		if !strings.HasSuffix(line, "\n") {
			out.WriteString("\n\\ No newline at end of file\n")
		}
	}
}

// match is a line that both versions have, by its index in each.
type match struct{ before, after int }

// lineEdits returns the edits that turn one version into the other.
//
// The library stays fast by giving up after 100 changed lines, and then replaces all that lies between them.
// So it gets only the stretches between anchors, as in a patience diff.
func lineEdits(before, after []string) (edits []lcs.Diff) {
	var at match
	for _, anchor := range append(longestInOrder(uniqueMatches(before, after)), match{len(before), len(after)}) {
		if removed, added := before[at.before:anchor.before], after[at.after:anchor.after]; !slices.Equal(removed, added) {
			for _, edit := range lcs.DiffLines(removed, added) {
				edit.Start, edit.End = at.before+edit.Start, at.before+edit.End
				edit.ReplStart, edit.ReplEnd = at.after+edit.ReplStart, at.after+edit.ReplEnd
				edits = append(edits, edit)
			}
		}
		at = match{anchor.before + 1, anchor.after + 1}
	}
	return edits
}

// uniqueMatches returns the lines that each version has exactly once, in the order of the first version.
func uniqueMatches(before, after []string) (matches []match) {
	type occurrences struct{ before, after, lastAfter int32 }
	seen := map[string]occurrences{}
	for _, line := range before {
		seen[line] = occurrences{before: seen[line].before + 1}
	}
	for i, line := range after {
		if o, inBefore := seen[line]; inBefore {
			seen[line] = occurrences{o.before, o.after + 1, int32(i)}
		}
	}
	for i, line := range before {
		if o := seen[line]; o.before == 1 && o.after == 1 {
			matches = append(matches, match{i, int(o.lastAfter)})
		}
	}
	return matches
}

// longestInOrder returns the longest subsequence of matches that is also in the order of the second version.
func longestInOrder(matches []match) []match {
	// ends[n] is the match that ends the best subsequence of n+1 so far, and previous links each match to the one before it.
	var ends []int
	previous := make([]int, len(matches))
	for i, m := range matches {
		n := sort.Search(len(ends), func(n int) bool { return matches[ends[n]].after > m.after })
		if n > 0 {
			previous[i] = ends[n-1]
		}
		if n == len(ends) {
			ends = append(ends, i)
		}
		ends[n] = i
	}
	if len(ends) == 0 {
		return nil
	}
	longest := make([]match, len(ends))
	for n, i := len(ends)-1, ends[len(ends)-1]; n >= 0; n, i = n-1, previous[i] {
		longest[n] = matches[i]
	}
	return longest
}
