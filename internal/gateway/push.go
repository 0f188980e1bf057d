package gateway

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// maxCommandBytes bounds the commands of a push, which is room for some thousands of refs.
const maxCommandBytes = 1 << 20

// push is the beginning of a request to git-receive-pack. Its pack follows.
type push struct {
	refs, capabilities []string
}

// admitPush reads the refs that a push would change. If it may change them all, the request's body is as it was.
// Otherwise admitPush answers the request, of which nothing has been sent on.
func admitPush(w http.ResponseWriter, r *http.Request, branches []string) (admitted bool) {
	var head bytes.Buffer
	p, err := readPush(io.TeeReader(io.LimitReader(r.Body, maxCommandBytes), &head))
	// A server decodes the body first, and would then not see the commands that were checked.
	if err != nil || r.Header.Get("Content-Encoding") != "" {
		http.Error(w, "agentmesh: the gateway cannot read this push; send it neither signed nor compressed", http.StatusForbidden)
		return false
	}
	reasons := p.refusals(branches)
	if len(reasons) == 0 {
		r.Body = io.NopCloser(io.MultiReader(&head, r.Body))
		return true
	}
	_, _ = io.Copy(io.Discard, r.Body) // Git reads no reply before it has sent its pack.
	w.Header().Set("Content-Type", "application/x-git-receive-pack-result")
	_, _ = io.WriteString(w, p.report(reasons)) // Nobody is left to tell if this fails.
	return false
}

var (
	pushCommand = regexp.MustCompile(`^[0-9a-f]+ [0-9a-f]+ ([^\x00-\x20]+)(?:\x00([^\x00\n]*))?\n?$`)
	shallowLine = regexp.MustCompile(`^shallow [0-9a-f]+\n?$`)

	errNoCommand = errors.New("a line of the push is no command")
)

// readPush reads packet lines up to the first flush. Each begins with its own length, in four hex digits.
func readPush(from io.Reader) (p push, _ error) {
	for {
		var prefix [4]byte
		if _, err := io.ReadFull(from, prefix[:]); err != nil {
			return p, err
		}
		length, err := strconv.ParseUint(string(prefix[:]), 16, 16)
		if err != nil || length == 0 {
			return p, err
		}
		line := make([]byte, max(int(length)-len(prefix), 0))
		if _, err := io.ReadFull(from, line); err != nil {
			return p, err
		}
		if shallowLine.Match(line) {
			continue
		}
		command := pushCommand.FindStringSubmatch(string(line))
		if command == nil {
			return p, errNoCommand
		}
		p.refs, p.capabilities = append(p.refs, command[1]), append(p.capabilities, strings.Fields(command[2])...)
	}
}

// refusals returns the reason for each ref that may not be pushed.
func (p push) refusals(branches []string) map[string]string {
	reasons, allowed := map[string]string{}, cmp.Or(strings.Join(branches, ", "), "none")
	listed := anyOf(branches)
	for _, ref := range p.refs {
		branch, isBranch := strings.CutPrefix(ref, "refs/heads/")
		switch {
		case !isBranch || !ValidBranch(branch) || !listed.MatchString(branch):
			reasons[ref] = "agentmesh: gitPush lets this environment push only to these branches: " + allowed
		case slices.Contains(p.capabilities, "push-options"): // With those, some servers merge a branch into another.
			reasons[ref] = "agentmesh: push options are not passed on; push without them"
		}
	}
	return reasons
}

// report returns a server's answer to a push of which no ref was accepted.
func (p push) report(reasons map[string]string) string {
	const flush = "0000"
	lines := []string{packet("unpack ok\n")}
	for _, ref := range p.refs {
		reason := cmp.Or(reasons[ref], "agentmesh: another ref of this push is refused, so nothing was pushed")
		lines = append(lines, packet(fmt.Sprintf("ng %.4096s %.4096s\n", ref, reason)))
	}
	lines = append(lines, flush)
	if !slices.Contains(p.capabilities, "side-band-64k") {
		return strings.Join(lines, "")
	}
	for i, line := range lines {
		lines[i] = packet("\x01" + line) // The first band carries the report.
	}
	return strings.Join(lines, "") + flush
}

func packet(line string) string { return fmt.Sprintf("%04x%s", len(line)+4, line) }

// badBranch matches what git allows in no ref, and the % after which Gerrit takes options.
var badBranch = regexp.MustCompile(`[\x00-\x20\x7f~^:?*[\\%]|\.\.|@\{|(^|/)(\.|/|$)|\.$|\.lock(/|$)`)

// ValidBranch reports whether a branch with this name can be pushed through the gateway.
func ValidBranch(name string) bool { return !badBranch.MatchString(name) }

// anyOf matches the names that fit one of the patterns, in which * stands for any text, slashes too, as it does in a refspec.
func anyOf(patterns []string) *regexp.Regexp {
	choices := make([]string, len(patterns))
	for i, pattern := range patterns {
		choices[i] = strings.ReplaceAll(regexp.QuoteMeta(pattern), `\*`, ".*")
	}
	return regexp.MustCompile("^(?:" + strings.Join(choices, "|") + ")$") // Patterns come from JSON, and quoted UTF-8 always compiles.
}
