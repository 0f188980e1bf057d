package preset

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/agentmesh/agentmesh/contract"
)

// The decisions of a permission, from the most lenient.
const (
	allow = "allow"
	ask   = "ask"
	deny  = "deny"
)

// The tools that every preset calls by the same name.
const (
	everyTool = "*"
	bashTool  = "bash"
	editTool  = "edit"
)

// notInToolName matches what agents replace when they name an MCP server's tools.
var notInToolName = regexp.MustCompile(`[^\w-]`)

// toolPolicy is what a profile, or one of its subagents, says about tools.
type toolPolicy struct {
	// member is the path of the object that holds the two maps.
	member      string
	tools       map[string]bool
	permissions map[string]contract.Permission
}

func (s Settings) toolPolicy() toolPolicy {
	return toolPolicy{"profile", s.Profile.Tools, s.Profile.Permissions}
}

// check refuses a name that is not among the agent's own, and has none of the
// prefixes of its MCP tools. A misspelt denial would otherwise deny nothing.
func (p toolPolicy) check(own, mcpPrefixes []string) error {
	unknown := func(name string) bool {
		return name != everyTool && !slices.Contains(own, name) &&
			!slices.ContainsFunc(mcpPrefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
	}
	why := "it names a tool that the agent does not have; use *, " + strings.Join(own, ", ")
	if len(mcpPrefixes) > 0 {
		why += ", or SERVER_TOOL for a tool of an MCP server"
	}
	switch {
	case slices.ContainsFunc(sortedKeys(p.tools), unknown):
		return Refuse(p.member+".tools", why)
	case slices.ContainsFunc(sortedKeys(p.permissions), unknown):
		return Refuse(p.member+".permissions", why)
	}
	return nil
}

// off reports whether the policy takes a tool away. Of the names that match it, the longest decides.
func (p toolPolicy) off(tool string) bool {
	if on, named := p.tools[tool]; named {
		return !on
	}
	for length := len(tool); length >= 0; length-- {
		if on, named := p.tools[tool[:length]+"*"]; named {
			return !on
		}
	}
	return false
}

// checkPatterns refuses patterns for any tool but those given.
func (p toolPolicy) checkPatterns(tools ...string) error {
	for tool, permission := range p.permissions {
		if permission.Decision == "" && !slices.Contains(tools, tool) {
			allowed := cmp.Or(strings.Join(tools, ", "), "no tool")
			return Refuse(p.member+".permissions", "give one decision instead of patterns, which this agent takes for "+allowed)
		}
	}
	return nil
}

// decisions returns a tool's decision for each pattern. Without one for the pattern *, the agent decides the rest.
func (p toolPolicy) decisions(tool string) map[string]string {
	if p.off(tool) {
		return map[string]string{"*": deny}
	}
	decisions := map[string]string{}
	maps.Copy(decisions, patterns(p.permissions[everyTool]))
	maps.Copy(decisions, patterns(p.permissions[tool]))
	return decisions
}

// patterns returns a permission as a decision for each pattern.
func patterns(p contract.Permission) map[string]string {
	if p.Decision != "" {
		return map[string]string{"*": p.Decision}
	}
	return p.ByPattern
}

// byPrecedence orders patterns so that each overrides those before it.
// A longer pattern wins, and of two with the same length the stricter wins.
func byPrecedence(decisions map[string]string) []string {
	return slices.SortedStableFunc(slices.Values(sortedKeys(decisions)), func(a, b string) int {
		return cmp.Or(literalLength(a)-literalLength(b), strictness(decisions[a])-strictness(decisions[b]))
	})
}

func strictness(decision string) int { return slices.Index([]string{allow, ask, deny}, decision) }

func literalLength(pattern string) int { return len(pattern) - strings.Count(pattern, "*") }

func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }
