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
	maxThinkingTokens    = "model.maxThinkingTokens"
	modelProvider        = "model.provider"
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

// checkVendor refuses a provider other than the only one whose API an agent speaks.
func checkVendor(model Model, vendor string) error {
	if model.Provider != "" && model.Provider != vendor {
		return Refuse(modelProvider,
			"this agent speaks only the API of "+vendor+"; name that provider, with a baseUrl if need be, or use opencode")
	}
	return nil
}

// wholePrompt returns the profile's system prompt, which must be set, and what
// follows it. It is never empty, since agents would then use their own.
func (s Settings) wholePrompt() string {
	return *s.Profile.Prompt.SystemPrompt + "\n\n" + s.addedPrompt()
}
