package events

import (
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/jsonx"
)

// The names of the operations.
const (
	ProviderList = "provider.list"
	EventList    = "event.list"
	EnvCreate    = "env.create"
	EnvGet       = "env.get"
	EnvList      = "env.list"
	EnvExtend    = "env.extend"
	EnvDestroy   = "env.destroy"
	EnvExec      = "env.exec"
	EnvRead      = "env.read"
	EnvWrite     = "env.write"
	TurnStart    = "turn.start"
	TurnGet      = "turn.get"
	TurnList     = "turn.list"
	TurnEvents   = "turn.events"
	TurnFollow   = "turn.follow"
	TurnCancel   = "turn.cancel"
	SecretPut    = "secret.put"
	SecretList   = "secret.list"
	SecretDelete = "secret.delete"

	InteractionRespond = "interaction.respond"
	ProfilePut         = "profile.put"
	ProfileGet         = "profile.get"
	ProfileList        = "profile.list"
	ProfileDelete      = "profile.delete"
	ProfileValidate    = "profile.validate"
	UsageList          = "usage.list"
	TokenCreate        = "token.create"
	QueueList          = "queue.list"

	HeldOutPut    = "heldout.put"
	HeldOutGet    = "heldout.get"
	HeldOutList   = "heldout.list"
	HeldOutDelete = "heldout.delete"
	ProfileCheck  = "profile.check"
)

// Operation is a row of the table that drives every transport.
type Operation struct {
	Name    string
	Summary string
	// Durable operations may be submitted, and publish their reply as a
	// lifecycle event when nobody waits for it.
	Durable bool
	// Streamed operations send several replies, and so exist on NATS only.
	Streamed bool
	// MaxWait is how long the operation may hold its reply on purpose.
	MaxWait time.Duration
	// Request and Reply are the types of its data.
	Request, Reply reflect.Type
}

func typed[Request, Reply any](op Operation) Operation {
	op.Request, op.Reply = reflect.TypeFor[Request](), reflect.TypeFor[Reply]()
	return op
}

// Waits that operations impose on themselves.
const (
	// DestroyWait is how long env.destroy waits for the sandbox to be gone.
	DestroyWait = 10 * time.Second
	// FollowWindow is how long one turn.follow sends pages.
	FollowWindow = 30 * time.Second
	// FollowHeartbeat is the longest silence between two pages of a turn.follow.
	FollowHeartbeat = 5 * time.Second
	// HandlingTime is how long an operation may take besides its MaxWait. It
	// outlasts the election of a JetStream leader.
	HandlingTime = 20 * time.Second
)

var operations = []Operation{
	typed[contract.Empty, contract.ListProvidersReply](Operation{
		Name: ProviderList, Summary: "List the providers, their capabilities and their workers",
	}),
	typed[contract.ListEventsRequest, contract.ListEventsReply](Operation{
		Name: EventList, Summary: "Read lifecycle events after a cursor", MaxWait: contract.MaxPollWait,
	}),
	typed[contract.CreateRequest, contract.CreateReply](Operation{
		Name: EnvCreate, Summary: "Create an environment, once for each key", Durable: true, MaxWait: contract.MaxCreateWait,
	}),
	typed[contract.GetEnvironmentRequest, contract.EnvironmentReply](Operation{
		Name: EnvGet, Summary: "Get an environment by id or key", MaxWait: contract.MaxPollWait,
	}),
	typed[contract.ListEnvironmentsRequest, contract.ListEnvironmentsReply](Operation{
		Name: EnvList, Summary: "List environments",
	}),
	typed[contract.ExtendRequest, contract.EnvironmentReply](Operation{
		Name: EnvExtend, Summary: "Extend an environment's lifetime",
	}),
	typed[contract.DestroyRequest, contract.EnvironmentReply](Operation{
		Name: EnvDestroy, Summary: "Destroy an environment", Durable: true, MaxWait: DestroyWait,
	}),
	typed[contract.ExecRequest, contract.ExecReply](Operation{
		Name: EnvExec, Summary: "Run a short command and return its output", MaxWait: contract.MaxExecTimeout,
	}),
	typed[contract.ReadRequest, contract.ReadReply](Operation{
		Name: EnvRead, Summary: "Read a file from the workspace",
	}),
	typed[contract.WriteRequest, contract.Empty](Operation{
		Name: EnvWrite, Summary: "Write a file to the workspace",
	}),
	typed[contract.StartTurnRequest, contract.StartTurnReply](Operation{
		Name: TurnStart, Summary: "Start a turn, once for each turn id", Durable: true,
	}),
	typed[contract.GetTurnRequest, contract.Turn](Operation{
		Name: TurnGet, Summary: "Get a turn's status and result",
	}),
	typed[contract.ListTurnsRequest, contract.ListTurnsReply](Operation{
		Name: TurnList, Summary: "List an environment's turns",
	}),
	typed[contract.TurnEventsRequest, contract.EventPage](Operation{
		Name: TurnEvents, Summary: "Read a page of a turn's log after a cursor", MaxWait: contract.MaxPollWait,
	}),
	typed[contract.FollowRequest, contract.EventPage](Operation{
		Name: TurnFollow, Summary: "Stream pages of a turn's log after a cursor", Streamed: true, MaxWait: FollowWindow,
	}),
	typed[contract.CancelRequest, contract.CancelReply](Operation{
		Name: TurnCancel, Summary: "Cancel a turn",
	}),
	typed[contract.RespondRequest, contract.RespondReply](Operation{
		Name: InteractionRespond, Summary: "Answer an agent's request",
	}),
	typed[contract.ListUsageRequest, contract.ListUsageReply](Operation{
		Name: UsageList, Summary: "List what turns have spent, by billing owner and environment",
	}),
	typed[contract.PutProfileRequest, contract.StoredProfile](Operation{
		Name: ProfilePut, Summary: "Store a profile that a create can name",
	}),
	typed[contract.ProfileNameRequest, contract.StoredProfile](Operation{
		Name: ProfileGet, Summary: "Get a stored profile",
	}),
	typed[contract.Empty, contract.ListProfilesReply](Operation{
		Name: ProfileList, Summary: "List the names of profiles",
	}),
	typed[contract.ProfileNameRequest, contract.Empty](Operation{
		Name: ProfileDelete, Summary: "Delete a profile",
	}),
	typed[contract.ValidateProfileRequest, contract.ValidateProfileReply](Operation{
		Name: ProfileValidate, Summary: "Check a profile against a provider and backend",
	}),
	typed[contract.CheckProfileRequest, contract.CheckProfileReply](Operation{
		Name: ProfileCheck, Summary: "Say whether a profile was trained on a held-out set",
	}),
	typed[contract.PutHeldOutRequest, contract.HeldOutSet](Operation{
		Name: HeldOutPut, Summary: "Store the digests of an evaluation's held-out scenarios",
	}),
	typed[contract.HeldOutNameRequest, contract.HeldOutSet](Operation{
		Name: HeldOutGet, Summary: "Get a held-out set's digests",
	}),
	typed[contract.Empty, contract.ListHeldOutReply](Operation{
		Name: HeldOutList, Summary: "List the held-out sets",
	}),
	typed[contract.HeldOutNameRequest, contract.Empty](Operation{
		Name: HeldOutDelete, Summary: "Delete a held-out set",
	}),
	typed[contract.PutSecretRequest, contract.SecretReply](Operation{
		Name: SecretPut, Summary: "Store a secret that a create can name",
	}),
	typed[contract.Empty, contract.ListSecretsReply](Operation{
		Name: SecretList, Summary: "List the names of secrets",
	}),
	typed[contract.DeleteSecretRequest, contract.Empty](Operation{
		Name: SecretDelete, Summary: "Delete a secret",
	}),
	typed[contract.CreateTokenRequest, contract.CreateTokenReply](Operation{
		Name: TokenCreate, Summary: "Make a short-lived token for one turn or one environment",
	}),
	typed[contract.Empty, contract.ListQueuesReply](Operation{
		Name: QueueList, Summary: "Count the jobs that wait for a worker, and those in progress",
	}),
}

// Operations returns the table of operations.
func Operations() []Operation { return slices.Clone(operations) }

// Lookup returns the named operation, or a not_found error that lists them all.
func Lookup(name string) (Operation, error) {
	if i := slices.IndexFunc(operations, func(op Operation) bool { return op.Name == name }); i >= 0 {
		return operations[i], nil
	}
	names := make([]string, len(operations))
	for i, op := range operations {
		names[i] = op.Name
	}
	return Operation{}, contract.Errorf(contract.NotFound, "there is no operation %.64q; the operations are: %s", name, strings.Join(names, ", "))
}

// Deadline is the longest that the operation may take.
func (op Operation) Deadline() time.Duration { return op.MaxWait + HandlingTime }

// ReplyTimeout is how long a caller should wait for the reply to one request,
// given its data and the deployment's wait for a create.
func (op Operation) ReplyTimeout(data []byte, createWait time.Duration) time.Duration {
	var asked struct {
		Wait    *bool           `json:"wait"`
		Poll    contract.Millis `json:"waitMs"`
		Timeout contract.Millis `json:"timeoutMs"`
	}
	_ = jsonx.Unmarshal(jsonx.TrimSpace(data), &asked) // Malformed data is refused at once.
	wait := asked.Poll.Duration()
	switch {
	case op.Name == EnvCreate && (asked.Wait == nil || *asked.Wait):
		wait = createWait
	case op.Name == EnvExec:
		wait = contract.ExecRequest{Timeout: asked.Timeout}.TimeLimit()
	case op.Name == EnvDestroy:
		wait = op.MaxWait
	}
	const transit = 2 * time.Second
	return max(0, min(wait, op.MaxWait)) + HandlingTime + transit
}
