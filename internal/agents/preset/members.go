package preset

import (
	"slices"
	"strings"
)

// The members that a preset may honour.
const (
	systemPrompt         = "profile.prompt.systemPrompt"
	appendSystemPrompt   = "profile.prompt.appendSystemPrompt"
	promptInstructions   = "profile.prompt.instructions"
	resourceInstructions = "profile.resources.instructions"
	smallModel           = "profile.model.small"
	reasoningEffort      = "profile.model.reasoningEffort"
	maxTotalOutputTokens = "profile.model.maxTotalOutputTokens"
	profileTools         = "profile.tools"
	profilePermissions   = "profile.permissions"
	profileSubagents     = "profile.subagents"
)

// addedPrompt returns all the text that follows the system prompt.
func (s Settings) addedPrompt() string {
	texts := append([]string{s.Profile.Prompt.AppendSystemPrompt}, s.Instructions()...)
	return strings.Join(slices.DeleteFunc(texts, func(text string) bool { return text == "" }), "\n\n")
}

// checkEffort refuses an effort that is given and is not one of the levels.
func checkEffort(effort string, levels ...string) error {
	if effort != "" && !slices.Contains(levels, effort) {
		return Refuse(reasoningEffort, "with this agent and provider it must be one of "+strings.Join(levels, ", "))
	}
	return nil
}
