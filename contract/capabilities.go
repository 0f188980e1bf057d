package contract

import "slices"

// Capabilities is what a provider claims. An operation is offered if and only if it is claimed.
type Capabilities struct {
	Profile             ProfileCapabilities             `json:"profile" is:"required"`
	Streaming           StreamingCapabilities           `json:"streaming" is:"required"`
	Sessions            SessionCapabilities             `json:"sessions" is:"required"`
	Workspace           WorkspaceCapabilities           `json:"workspace" is:"required"`
	Branching           BranchingCapabilities           `json:"branching" is:"required"`
	Placement           bool                            `json:"placement" is:"required"`
	Usage               bool                            `json:"usage" is:"required"`
	Confidential        bool                            `json:"confidential" is:"required"`
	RetainedControl     *RetainedControlCapabilities    `json:"retainedControl,omitzero"`
	NativeContinuation  *NativeContinuationCapabilities `json:"nativeContinuation,omitzero"`
	Interactions        *InteractionCapabilities        `json:"interactions,omitzero"`
	Create              *CreateCapabilities             `json:"create,omitzero"`
	ExactProcess        *ExactProcessCapabilities       `json:"exactProcess,omitzero"`
	Observation         *ObservationCapabilities        `json:"observation,omitzero"`
	InteractiveTerminal *TerminalCapabilities           `json:"interactiveTerminal,omitzero"`
	InteractiveAgent    *InteractiveAgentCapabilities   `json:"interactiveAgent,omitzero"`
	Lifecycle           *LifecycleCapabilities          `json:"lifecycle,omitzero"`
	Ports               *PortCapabilities               `json:"ports,omitzero"`
	Limits              *LimitCapabilities              `json:"limits,omitzero"`
}

// LimitCapabilities says how a worker holds the sandboxes on its own machine to their resources.
type LimitCapabilities struct {
	// Enforcement is that of the provider's worker which started last.
	Enforcement Enforcement `json:"enforcement" is:"required,oneof=cgroup|sampling"`
}

// Enforcement is a way to hold a sandbox to its limits on CPU, memory and processes.
type Enforcement string

// The ways to enforce limits.
const (
	// ByCgroup means that the kernel enforces them, through cgroup v2.
	ByCgroup Enforcement = "cgroup"
	// BySampling means that the sandbox's supervisor samples its use, which can overshoot between two samples.
	BySampling Enforcement = "sampling"
)

// LifecycleCapabilities says how an environment's work can outlive its sandbox. With neither, the two end together.
type LifecycleCapabilities struct {
	// Stop says that a sandbox can be stopped and woken with its files in place.
	Stop bool `json:"stop" is:"required"`
	// Snapshots says that the mesh can save the files, and put them back. It stands for diff, restore, files, move and templates too.
	Snapshots bool `json:"snapshots" is:"required"`
}

// Stops reports whether sandboxes can be stopped and woken in place.
func (c Capabilities) Stops() bool { return c.Lifecycle != nil && c.Lifecycle.Stop }

// HasSnapshots reports whether the mesh can save a sandbox's files.
func (c Capabilities) HasSnapshots() bool { return c.Lifecycle != nil && c.Lifecycle.Snapshots }

// Check applies the rules that span the document's members.
func (c Capabilities) Check() error {
	retained := c.Streaming.Replay && c.Streaming.Detach && c.Streaming.TurnIdempotency && c.Sessions.Continue
	if r := c.RetainedControl; r != nil && (!retained || *r != RetainedControlCapabilities{true, true, true, true}) {
		return violate("retainedControl", "needs all its members, and replay, detach, turnIdempotency and sessions.continue")
	}
	if n := c.NativeContinuation; n != nil && (!c.Sessions.Continue || *n != NativeContinuationCapabilities{true, true}) {
		return violate("nativeContinuation", "needs both its members, and sessions.continue")
	}
	return nil
}

// ProfileCapabilities lists the members of a profile that are honoured.
type ProfileCapabilities struct {
	NamedProfiles bool                     `json:"namedProfiles" is:"required"`
	SystemPrompt  SystemPromptCapabilities `json:"systemPrompt" is:"required"`
	Instructions  bool                     `json:"instructions" is:"required"`
	Tools         bool                     `json:"tools" is:"required"`
	Permissions   bool                     `json:"permissions" is:"required"`
	MCP           bool                     `json:"mcp" is:"required"`
	Subagents     bool                     `json:"subagents" is:"required"`
	Resources     ResourceCapabilities     `json:"resources" is:"required"`
	Hooks         bool                     `json:"hooks,omitzero"`
	Modes         bool                     `json:"modes,omitzero"`
	RuntimeUpdate bool                     `json:"runtimeUpdate" is:"required"`
	Validation    bool                     `json:"validation" is:"required"`
	Extensions    []string                 `json:"extensions,omitzero" is:"id"`
}

// Check refuses a repeated extension.
func (p ProfileCapabilities) Check() error {
	if len(slices.Compact(slices.Sorted(slices.Values(p.Extensions)))) < len(p.Extensions) {
		return violate("extensions", "must not repeat a name")
	}
	return nil
}

// SystemPromptCapabilities says how the agent's system prompt can be changed.
type SystemPromptCapabilities struct {
	Replace bool `json:"replace" is:"required"`
	Append  bool `json:"append" is:"required"`
}

// ResourceCapabilities lists the kinds of profile resource that are honoured.
type ResourceCapabilities struct {
	Files        bool `json:"files" is:"required"`
	Instructions bool `json:"instructions" is:"required"`
	Tools        bool `json:"tools,omitzero"`
	Skills       bool `json:"skills,omitzero"`
	Agents       bool `json:"agents,omitzero"`
	Commands     bool `json:"commands,omitzero"`
}

// StreamingCapabilities describes how turns can be read and retried.
type StreamingCapabilities struct {
	Live            bool `json:"live" is:"required"`
	Replay          bool `json:"replay" is:"required"`
	Detach          bool `json:"detach" is:"required"`
	TurnIdempotency bool `json:"turnIdempotency" is:"required"`
}

// SessionCapabilities describes what can be done with a session.
type SessionCapabilities struct {
	Continue bool `json:"continue" is:"required"`
	List     bool `json:"list" is:"required"`
	Messages bool `json:"messages" is:"required"`
}

// WorkspaceCapabilities lists the operations on a sandbox's files and processes.
type WorkspaceCapabilities struct {
	Read     bool      `json:"read" is:"required"`
	Write    bool      `json:"write" is:"required"`
	Exec     bool      `json:"exec" is:"required"`
	Git      bool      `json:"git" is:"required"`
	Upload   bool      `json:"upload" is:"required"`
	Download bool      `json:"download" is:"required"`
	CwdBases *CwdBases `json:"cwdBases,omitzero"`
}

// CwdBases lists what a [WorkingDir] may be relative to.
type CwdBases struct {
	Repository bool `json:"repository" is:"required"`
	Host       bool `json:"host" is:"required"`
}

// BranchingCapabilities describes checkpoints and forks.
type BranchingCapabilities struct {
	Checkpoint   bool `json:"checkpoint" is:"required"`
	Fork         bool `json:"fork" is:"required"`
	Confidential bool `json:"confidential,omitzero"`
	RetrySafe    bool `json:"retrySafe,omitzero"`
	Lookup       bool `json:"lookup,omitzero"`
	Cleanup      bool `json:"cleanup,omitzero"`
}

// Check requires durable branching to be claimed whole.
func (b BranchingCapabilities) Check() error {
	whole := b.RetrySafe && b.Lookup && b.Cleanup && b.Checkpoint && b.Fork
	if (b.RetrySafe || b.Lookup || b.Cleanup) && !whole {
		return violate("", "must claim retrySafe, lookup and cleanup together, and with checkpoint and fork")
	}
	return nil
}

// RetainedControlCapabilities says that a run stays addressable by its exact ref.
type RetainedControlCapabilities struct {
	ExactRunIdentity        bool `json:"exactRunIdentity" is:"required"`
	ResultIdentity          bool `json:"resultIdentity" is:"required"`
	EventIdentity           bool `json:"eventIdentity" is:"required"`
	CancellationIdempotency bool `json:"cancellationIdempotency" is:"required"`
}

// NativeContinuationCapabilities says that a session can continue at a checked boundary.
type NativeContinuationCapabilities struct {
	AtomicBoundary     bool `json:"atomicBoundary" is:"required"`
	RequestIdempotency bool `json:"requestIdempotency" is:"required"`
}

// InteractionCapabilities describes the questions that an agent can ask.
type InteractionCapabilities struct {
	Kinds               []string `json:"kinds" is:"required,set,id"`
	AnswerFieldTypes    []string `json:"answerFieldTypes" is:"required,set,oneof=text|number|boolean|select|secret"`
	ResponseScopes      []string `json:"responseScopes" is:"required,set,oneof=interaction|session|persistent"`
	SecretAnswers       bool     `json:"secretAnswers" is:"required"`
	ConcurrentRequests  bool     `json:"concurrentRequests" is:"required"`
	Replay              bool     `json:"replay" is:"required"`
	ResponseIdempotency bool     `json:"responseIdempotency" is:"required"`
}

// Check ties secretAnswers to the secret field type.
func (i InteractionCapabilities) Check() error {
	if i.SecretAnswers != slices.Contains(i.AnswerFieldTypes, "secret") {
		return violate("secretAnswers", `must be true exactly when answerFieldTypes lists "secret"`)
	}
	return nil
}

// CreateCapabilities lists the policies that a create may ask for.
type CreateCapabilities struct {
	Egress       []EgressMode `json:"egress,omitzero" is:"set,oneof=open|strict|blocked"`
	BillingOwner *bool        `json:"billingOwner,omitzero"`
}

// Check requires at least one member.
func (c CreateCapabilities) Check() error {
	if c.Egress == nil && c.BillingOwner == nil {
		return violate("", "must have at least one member")
	}
	return nil
}

// ExactProcessCapabilities describes environments that run one process and no agent.
type ExactProcessCapabilities struct {
	Egress []EgressMode `json:"egress" is:"required,set,oneof=blocked|strict"`
}

// ObservationCapabilities lists what can be observed of an environment.
type ObservationCapabilities struct {
	Identity       bool `json:"identity" is:"required"`
	Lifecycle      bool `json:"lifecycle" is:"required"`
	Endpoint       bool `json:"endpoint" is:"required"`
	Placement      bool `json:"placement" is:"required"`
	Resources      bool `json:"resources" is:"required"`
	ResourceUse    bool `json:"resourceUse" is:"required"`
	ModelUsage     bool `json:"modelUsage" is:"required"`
	ComputeBilling bool `json:"computeBilling" is:"required"`
	AccountUsage   bool `json:"accountUsage" is:"required"`
}

// TerminalCapabilities describes interactive terminals.
type TerminalCapabilities struct {
	Attach   bool `json:"attach" is:"required"`
	Input    bool `json:"input" is:"required"`
	Resize   bool `json:"resize" is:"required"`
	Reattach bool `json:"reattach" is:"required"`
}

// Check requires attach for everything else.
func (t TerminalCapabilities) Check() error {
	if !t.Attach && (t.Input || t.Resize || t.Reattach) {
		return violate("attach", "is needed by input, resize and reattach")
	}
	return nil
}

// InteractiveAgentCapabilities describes an agent's own terminal interface.
type InteractiveAgentCapabilities struct {
	Start      bool `json:"start" is:"required"`
	Control    bool `json:"control" is:"required"`
	Status     bool `json:"status" is:"required"`
	Attach     bool `json:"attach" is:"required"`
	Reattach   bool `json:"reattach" is:"required"`
	SendPrompt bool `json:"sendPrompt" is:"required"`
	Input      bool `json:"input" is:"required"`
	Resize     bool `json:"resize" is:"required"`
	Stop       bool `json:"stop" is:"required"`
}

// Check requires each operation's prerequisites.
func (a InteractiveAgentCapabilities) Check() error {
	needsAttach := a.Reattach || a.Input || a.Resize
	needsControl := a.Attach || a.SendPrompt || a.Stop || needsAttach
	switch {
	case needsAttach && !a.Attach:
		return violate("attach", "is needed by reattach, input and resize")
	case needsControl && !a.Control:
		return violate("control", "is needed by attach, sendPrompt and stop")
	case (needsControl || a.Status) && !a.Start:
		return violate("start", "is needed by everything but control")
	}
	return nil
}

// CreateGuarantee says how many sandboxes one key can lead to on a provider.
type CreateGuarantee string

// The guarantees, strongest first.
const (
	// ExactlyOne means that the provider enforces a token, so a resend is safe.
	ExactlyOne CreateGuarantee = "exactly_one"
	// OneSurvivor means that extra sandboxes can be found and deleted.
	OneSurvivor CreateGuarantee = "one_survivor"
	// AtMostOnce means that a create is never resent, and may end unknown.
	AtMostOnce CreateGuarantee = "at_most_once"
)

// Provider describes a provider that the mesh knows.
type Provider struct {
	Name            string          `json:"name"`
	Capabilities    Capabilities    `json:"capabilities"`
	CreateGuarantee CreateGuarantee `json:"createGuarantee"`
	Backends        []string        `json:"backends"`
	// Reattach says that a turn outlives its worker, and can be killed. Otherwise it ends as interrupted with its worker.
	Reattach bool `json:"reattach"`
	// Gateway says that the mesh's agents reach their models through its gateway, so that budgets and gitPush work.
	Gateway bool `json:"gateway,omitzero"`
	// Workers counts the live workers that serve the provider.
	Workers int `json:"workers"`
	// Machines are the hosts that have a live worker, if the provider's sandboxes are bound to one.
	Machines []string `json:"machines,omitzero"`
}

// ListProvidersReply answers provider.list.
type ListProvidersReply struct {
	Providers []Provider `json:"providers"`
}
