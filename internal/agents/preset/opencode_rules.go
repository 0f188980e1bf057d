package preset

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

var (
	opencodePatternTools = []string{bashTool, editTool, "read", "glob", "grep", "task", "skill", "external_directory"}
	opencodeTools        = append([]string{"webfetch", "websearch", "todowrite", "doom_loop"}, opencodePatternTools...)
)

// opencodeRules holds, for each tool, a decision for each pattern. Its methods leave it unchanged.
type opencodeRules map[string]map[string]string

// opencodeDefaults asks before edits and commands. The other entries repeat the cases in
// which opencode asks by default, so that [opencodeRules.unattended] can turn them into denials.
func opencodeDefaults() opencodeRules {
	return opencodeRules{
		bashTool:             {"*": ask},
		editTool:             {"*": ask},
		"read":               {"*": allow, "*.env": ask, "*.env.*": ask, "*.env.example": allow},
		"external_directory": {"*": ask, "/tmp/opencode/*": allow},
		"doom_loop":          {"*": ask},
	}
}

// set returns the rules with one decision changed. A decision for the pattern * replaces all the tool's others.
func (r opencodeRules) set(tool, pattern, decision string) opencodeRules {
	changed := maps.Clone(r)
	changed[tool] = map[string]string{pattern: decision}
	if pattern != "*" {
		maps.Copy(changed[tool], r[tool])
		changed[tool][pattern] = decision
	}
	return changed
}

// with returns the rules as a policy overrides them.
func (r opencodeRules) with(policy toolPolicy, profile contract.Profile) (opencodeRules, error) {
	var prefixes []string
	for server := range profile.MCP {
		prefixes = append(prefixes, notInToolName.ReplaceAllString(server, "_")+"_")
	}
	if err := policy.check(opencodeTools, prefixes); err != nil {
		return nil, err
	}
	if err := policy.checkPatterns(opencodePatternTools...); err != nil {
		return nil, err
	}
	if all, given := policy.permissions[everyTool]; given {
		r = opencodeRules{everyTool: patterns(all)}
	}
	for tool, permission := range policy.permissions {
		decisions := patterns(permission)
		for _, pattern := range byPrecedence(decisions) {
			r = r.set(tool, pattern, decisions[pattern])
		}
	}
	// A tool that is switched on keeps its decision when a wider name is switched off.
	rest := allow
	if all := r[everyTool]; all != nil {
		rest = all["*"]
	}
	for _, tool := range slices.Concat(sortedKeys(r), sortedKeys(policy.tools)) {
		// These two are safeguards and not tools, so a wildcard does not switch them off.
		guard := tool == "external_directory" || tool == "doom_loop"
		_, named := policy.tools[tool]
		switch {
		case policy.off(tool) && (named || !guard):
			r = r.set(tool, "*", deny)
		case named && r[tool]["*"] == "":
			decisions := r[tool]
			r = r.set(tool, "*", rest)
			maps.Copy(r[tool], decisions)
		}
	}
	return r, nil
}

// unattended denies whatever the rules would ask about. opencode does not pass
// on a subagent's question, and would wait for its answer for ever.
func (r opencodeRules) unattended() opencodeRules {
	changed := opencodeRules{}
	for tool, decisions := range r {
		changed[tool] = maps.Clone(decisions)
		for pattern, decision := range decisions {
			if decision == ask {
				changed[tool][pattern] = deny
			}
		}
	}
	return changed
}

// MarshalJSON puts the narrowest rules last, since opencode takes the last that matches.
func (r opencodeRules) MarshalJSON() ([]byte, error) {
	general := map[string]string{}
	for tool, decisions := range r {
		general[tool] = decisions["*"]
	}
	var tools []string
	for _, tool := range byPrecedence(general) {
		var decisions []string
		for _, pattern := range byPrecedence(r[tool]) {
			decisions = append(decisions, fmt.Sprintf("%s:%q", jsonx.MustMarshal(pattern), r[tool][pattern]))
		}
		value := "{" + strings.Join(decisions, ",") + "}"
		if len(decisions) == 1 && general[tool] != "" { // Some tools take no patterns.
			value = `"` + general[tool] + `"`
		}
		tools = append(tools, fmt.Sprintf("%s:%s", jsonx.MustMarshal(tool), value))
	}
	return []byte("{" + strings.Join(tools, ",") + "}"), nil
}
