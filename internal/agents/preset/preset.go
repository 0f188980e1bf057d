// Package preset knows how to install and configure coding agents that speak
// the Agent Client Protocol (ACP). A preset only translates settings. Package acp
// handles the protocol, the model's key and the sandbox.
package preset

import (
	"encoding/json"
	"regexp"
	"slices"

	"github.com/agentmesh/agentmesh/contract"
)

// Agent is a program that speaks ACP on its standard input and output.
type Agent struct {
	// Name is the backend's name.
	Name string
	// Command is the shell command that starts the agent.
	Command string
	// Needs are the programs that must be on a sandbox's PATH for Command to work.
	Needs []string
	// Package says how a preset is installed. An agent that the operator configured has none.
	Package *Package
	// Vendor, if set, is the model provider that a turn gets when it names none.
	Vendor string
	// NeedsModel says that a turn must name a model, since the agent has no safe default.
	NeedsModel bool
	// Honours lists the members that Configure carries out, by the paths that [providers.Backend] uses.
	Honours []string
	// Configure does no I/O. It is also called before a request is accepted, to
	// find values that the agent cannot honour: see [Refuse].
	Configure func(Settings) (Launch, error)
	// SessionUsage is for an agent that does not report a whole turn's usage.
	// It is a shell script that runs after each turn, with the ACP
	// session's id in $1, and prints the session's total so far as a [contract.Usage].
	SessionUsage string
	// Relocate is for an agent that ties its sessions to paths. It is a shell script that runs before the agent if the home or
	// the working directory has another path than in the last turn, as after a move. It gets the old working directory
	// in $1, and the new one in $2.
	Relocate string
	// CommandEnd is for an agent that says only in the text of a tool call how its command ended.
	// It gets that text, and whether the agent counts the call as failed.
	CommandEnd func(report string, failed bool) CommandEnd
	// TodoTool is for an agent that sends its list of things to do only as a tool call. It is that tool's name.
	// The call's input must be {"todos": [...]}, with the members of an entry of an ACP plan in each.
	TodoTool string
	// PlanFile is for an agent that asks for a plan's approval as for any other tool's, and does not send the plan.
	// It gets the title of a request for permission, and returns the path of the plan's file, or "" for any other request.
	PlanFile func(title string) string
	// FirstMode is the mode in which a process starts. A warm one is put back in it for a turn whose Launch has no Mode.
	FirstMode string
	// ModeNotice is for an agent that announces a change of its mode as if its model had said that. It matches such a chunk of text.
	ModeNotice *regexp.Regexp
}

// Package is a pinned npm package.
type Package struct {
	Name, Version string
	// With are packages to install beside it, each as NAME@VERSION.
	With []string
	// Programs holds, by name, the path under node_modules of each program to
	// put on PATH. {platform} stands for Node's name for the machine, such as linux-x64.
	Programs map[string]string
	// Node is the oldest major version of Node that runs the agent, or 0 if it needs none.
	Node int
}

// Settings configure an agent for one turn.
type Settings struct {
	Profile contract.Profile
	Model   Model
	// Interactions says which kinds of request somebody will answer.
	Interactions contract.BackendInteractions
}

// Model is the model of one turn. Any of its members may be empty.
type Model struct {
	// Provider is one of the constants below, or any other name for an endpoint that speaks OpenAI's API.
	Provider string
	// Name is the model's id at its provider.
	Name string
	// URL is where the agent reaches the provider, in the form that the vendor's
	// own SDK takes: with /v1 for OpenAI's API, and with no version for the others.
	// If it is empty the agent signs in by its own files, and uses its own endpoint.
	URL string
	// OwnEndpoint says that the caller gave the URL's destination, which may offer only the plainest API.
	OwnEndpoint       bool
	MaxThinkingTokens *int64
}

// The model providers whose endpoints are known.
const (
	Anthropic  = "anthropic"
	OpenAI     = "openai"
	Google     = "google"
	OpenRouter = "openrouter"
)

// Launch is how an agent is started. The same settings must give the same Launch, because a warm agent serves
// only a turn whose Launch equals its own in all but the Mode.
type Launch struct {
	// Args follow the agent's command.
	Args []string
	// Env is added to the sandbox's variables. A value may have up to 100 KiB: put long text in Files.
	Env map[string]string
	// Passwords are variables that get a random value in each process.
	Passwords []string
	// KeyVariable receives the model's key, or a placeholder, whenever the model has a URL.
	KeyVariable string
	// Files holds text by the variable that receives its path. They are removed when the agent ends.
	Files map[string]File
	// Prepare is a shell script that runs first, with all those variables set.
	Prepare string
	// AuthMethod, if set, is sent in ACP's authenticate, with AuthMeta as its _meta.
	AuthMethod string
	AuthMeta   json.RawMessage
	// SessionMeta is the _meta of the request that opens the session.
	SessionMeta json.RawMessage
	// Mode, if set, is sent in session/set_mode before each prompt.
	Mode string
}

// File is a file that exists while an agent runs.
type File struct {
	// Name is a plain file name, unique within the launch.
	Name    string
	Content string
}

// Refuse is Configure's error for a value that it cannot honour. The member is
// spelt as in Honours, and why completes "cannot honour the member: ".
func Refuse(member, why string) error {
	return contract.Errorf(contract.Unsupported, "%s", why).WithField(member)
}

// Instructions returns the texts that a profile adds to the agent's instructions, in order.
func (s Settings) Instructions() []string {
	texts := slices.Clone(s.Profile.Prompt.Instructions)
	if given := s.Profile.Resources.Instructions; given.Resource != nil {
		texts = append(texts, given.Resource.Content)
	} else if given.Text != "" {
		texts = append(texts, given.Text)
	}
	return texts
}
