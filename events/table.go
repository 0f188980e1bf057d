package events

import "github.com/agentmesh/agentmesh/contract"

// The names of the operations.
const (
	ProviderList = "provider.list"
	EventList    = "event.list"
	EnvCreate    = "env.create"
	EnvGet       = "env.get"
	EnvList      = "env.list"
	EnvSettings  = "env.settings"
	EnvRetry     = "env.retry"
	EnvExtend    = "env.extend"
	EnvBudget    = "env.budget"
	EnvDestroy   = "env.destroy"
	EnvStop      = "env.stop"
	EnvWake      = "env.wake"
	EnvMove      = "env.move"
	EnvDiff      = "env.diff"
	EnvRestore   = "env.restore"
	EnvFiles     = "env.files"
	SnapshotList = "snapshot.list"
	EnvExec      = "env.exec"
	EnvRead      = "env.read"
	EnvWrite     = "env.write"
	TurnStart    = "turn.start"
	TurnGet      = "turn.get"
	TurnList     = "turn.list"
	TurnEvents   = "turn.events"
	TurnFollow   = "turn.follow"
	TurnCancel   = "turn.cancel"
	SessionList  = "session.list"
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
	UsageSummary       = "usage.summary"
	TokenCreate        = "token.create"
	QueueList          = "queue.list"

	WebhookPut        = "webhook.put"
	WebhookList       = "webhook.list"
	WebhookDelete     = "webhook.delete"
	WebhookDeliveries = "webhook.deliveries"
	WebhookRedeliver  = "webhook.redeliver"

	HeldOutPut    = "heldout.put"
	HeldOutGet    = "heldout.get"
	HeldOutList   = "heldout.list"
	HeldOutDelete = "heldout.delete"
	ProfileCheck  = "profile.check"

	CheckpointCreate  = "checkpoint.create"
	CheckpointLookup  = "checkpoint.lookup"
	CheckpointGet     = "checkpoint.get"
	CheckpointList    = "checkpoint.list"
	CheckpointDelete  = "checkpoint.delete"
	ForkCreate        = "fork.create"
	ForkLookup        = "fork.lookup"
	ForkDestroy       = "fork.destroy"
	AttestationVerify = "attestation.verify"

	EnvObserve   = "env.observe"
	EnvPlacement = "env.placement"

	ImageList     = "image.list"
	ImageDelete   = "image.delete"
	ExactCreate   = "exact.create"
	ExactGet      = "exact.get"
	ExactList     = "exact.list"
	ExactRead     = "exact.read"
	ExactWrite    = "exact.write"
	ProcessSpawn  = "process.spawn"
	ProcessList   = "process.list"
	ProcessGet    = "process.get"
	ProcessOutput = "process.output"
	ProcessKill   = "process.kill"

	TerminalAttach = "terminal.attach"
	TerminalList   = "terminal.list"
	TerminalEvents = "terminal.events"
	TerminalInput  = "terminal.input"
	TerminalResize = "terminal.resize"
	TerminalDetach = "terminal.detach"
	TerminalClose  = "terminal.close"

	ServicePut    = "service.put"
	ServiceList   = "service.list"
	ServiceLogs   = "service.logs"
	ServiceDelete = "service.delete"
	PortList      = "port.list"
	PortExpose    = "port.expose"
	PortClose     = "port.close"
)

// operations is the table from which every transport, the API documents and the policies of all roles follow.
var operations = []Operation{
	typed[contract.Empty, contract.ListProvidersReply](Operation{
		Name: ProviderList, Summary: "List the providers, their capabilities and their workers",
	}),
	typed[contract.ListEventsRequest, contract.ListEventsReply](Operation{
		Name: EventList, Summary: "Read lifecycle events after a cursor",
		MaxWait: contract.MaxPollWait,
	}),
	typed[contract.CreateRequest, contract.CreateReply](Operation{
		Name: EnvCreate, Summary: "Create an environment, once for each key",
		Durable: true, MaxWait: contract.MaxCreateWait, Wait: WaitForCreate,
		Key: Key{Field: "input.idempotencyKey"},
	}),
	typed[contract.GetEnvironmentRequest, contract.EnvironmentReply](Operation{
		Name: EnvGet, Summary: "Get an environment by id or key",
		MaxWait: contract.MaxPollWait,
		Scope:   Scope{Access: contract.AccessRead},
	}),
	typed[contract.ListEnvironmentsRequest, contract.ListEnvironmentsReply](Operation{
		Name: EnvList, Summary: "List environments",
	}),
	typed[contract.EnvironmentRequest, contract.EnvironmentSettings](Operation{
		Name: EnvSettings, Summary: "Say what an environment was created with, without the values of its variables and secrets",
	}),
	typed[contract.EnvironmentRequest, contract.EnvironmentReply](Operation{
		Name: EnvRetry, Summary: "Make a new attempt at a create that has failed",
	}),
	typed[contract.ExtendRequest, contract.EnvironmentReply](Operation{
		Name: EnvExtend, Summary: "Extend an environment's lifetime",
	}),
	typed[contract.BudgetRequest, contract.BudgetReply](Operation{
		Name: EnvBudget, Summary: "Get or replace an environment's budget, with what has been spent of it",
	}),
	typed[contract.DestroyRequest, contract.EnvironmentReply](Operation{
		Name: EnvDestroy, Summary: "Destroy an environment",
		Durable: true, MaxWait: DestroyWait, Wait: WaitLongest, Rate: RateStopping,
	}),
	typed[contract.EnvironmentRequest, contract.EnvironmentReply](Operation{
		Name: EnvStop, Summary: "Stop an environment, and keep its files",
		Durable: true, MaxWait: contract.MaxCreateWait, Wait: WaitForCreate, Rate: RateStopping,
	}),
	typed[contract.EnvironmentRequest, contract.EnvironmentReply](Operation{
		Name: EnvWake, Summary: "Wake an environment that is stopped",
		Durable: true, MaxWait: contract.MaxCreateWait, Wait: WaitForCreate,
	}),
	typed[contract.MoveRequest, contract.EnvironmentReply](Operation{
		Name: EnvMove, Summary: "Move an environment, with its files, to another provider or host",
		Durable: true, MaxWait: contract.MaxCreateWait, Wait: WaitForCreate,
	}),
	typed[contract.ListSnapshotsRequest, contract.ListSnapshotsReply](Operation{
		Name: SnapshotList, Summary: "List an environment's snapshots",
	}),
	typed[contract.DiffRequest, contract.DiffReply](Operation{
		Name: EnvDiff, Summary: "Show what a turn changed, or what changed between two snapshots",
		MaxWait: DiffWait, Wait: WaitLongest, Wakes: true,
		Scope: Scope{Access: contract.AccessControl},
	}),
	typed[contract.RestoreRequest, contract.RestoreReply](Operation{
		Name: EnvRestore, Summary: "Put the files and the agent's memory back to a snapshot, or to before a turn",
		MaxWait: contract.MaxCreateWait, Wait: WaitForCreate,
		Key:   Key{Field: "operationId", UnsafeWithout: true},
		Scope: Scope{Access: contract.AccessControl},
	}),
	typed[contract.FilesRequest, contract.FilesReply](Operation{
		Name: EnvFiles, Summary: "List a folder of the workspace",
		InSandbox: true, Wakes: true,
		Scope: Scope{Access: contract.AccessControl},
	}),
	typed[contract.ExecRequest, contract.ExecReply](Operation{
		Name: EnvExec, Summary: "Run a short command and return its output",
		MaxWait: contract.MaxExecTimeout, Wait: WaitForCommand, InSandbox: true, Wakes: true, Pool: PoolLasting,
		Key: Key{Field: "operationId", UnsafeWithout: true},
	}),
	typed[contract.ReadRequest, contract.ReadReply](Operation{
		Name: EnvRead, Summary: "Read a file from the workspace",
		InSandbox: true, Wakes: true,
	}),
	typed[contract.WriteRequest, contract.Empty](Operation{
		Name: EnvWrite, Summary: "Write a file to the workspace",
		InSandbox: true, Wakes: true,
	}),
	typed[contract.StartTurnRequest, contract.StartTurnReply](Operation{
		Name: TurnStart, Summary: "Start a turn, once for each turn id",
		Durable: true,
		Key:     Key{Field: "turn.turnId"},
		Scope:   Scope{Access: contract.AccessControl},
	}),
	typed[contract.GetTurnRequest, contract.Turn](Operation{
		Name: TurnGet, Summary: "Get a turn's status and result",
		Scope: Scope{Access: contract.AccessRead, RunFields: []string{"runId"}},
	}),
	typed[contract.ListTurnsRequest, contract.ListTurnsReply](Operation{
		Name: TurnList, Summary: "List the turns of an environment, or of the tenant",
		Scope: Scope{Access: contract.AccessRead},
	}),
	typed[contract.ListSessionsRequest, contract.ListSessionsReply](Operation{
		Name: SessionList, Summary: "List an environment's sessions",
		Scope: Scope{Access: contract.AccessRead},
	}),
	typed[contract.TurnEventsRequest, contract.EventPage](Operation{
		Name: TurnEvents, Summary: "Read a page of a turn's log after a cursor",
		MaxWait: contract.MaxPollWait,
		Scope:   Scope{Access: contract.AccessRead, RunFields: []string{"runId"}},
	}),
	typed[contract.FollowRequest, contract.EventPage](Operation{
		Name: TurnFollow, Summary: "Stream pages of a turn's log after a cursor",
		Streamed: true, MaxWait: FollowWindow,
	}),
	typed[contract.CancelRequest, contract.CancelReply](Operation{
		Name: TurnCancel, Summary: "Cancel a turn",
		Rate:  RateStopping,
		Scope: Scope{Access: contract.AccessControl, RunFields: []string{"runId", "run.runId"}},
	}),
	typed[contract.RespondRequest, contract.RespondReply](Operation{
		Name: InteractionRespond, Summary: "Answer an agent's request",
		Scope: Scope{Access: contract.AccessControl, RunFields: []string{"runId", "binding.runId"}},
	}),
	typed[contract.ListUsageRequest, contract.ListUsageReply](Operation{
		Name: UsageList, Summary: "List what turns have spent, by billing owner and environment",
	}),
	typed[contract.UsageSummaryRequest, contract.UsageSummary](Operation{
		Name: UsageSummary, Summary: "Total tokens, cost, turns and awake seconds by day, model, environment or billing owner",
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
	typed[contract.PutWebhookRequest, contract.PutWebhookReply](Operation{
		Name: WebhookPut, Summary: "Have lifecycle events sent to a URL",
	}),
	typed[contract.Empty, contract.ListWebhooksReply](Operation{
		Name: WebhookList, Summary: "List the webhooks, without their secrets",
	}),
	typed[contract.DeleteWebhookRequest, contract.Empty](Operation{
		Name: WebhookDelete, Summary: "Delete a webhook and its deliveries",
		Rate: RateStopping,
	}),
	typed[contract.ListDeliveriesRequest, contract.ListDeliveriesReply](Operation{
		Name: WebhookDeliveries, Summary: "List what has been sent to a webhook, and what is yet to be",
	}),
	typed[contract.RedeliverRequest, contract.Delivery](Operation{
		Name: WebhookRedeliver, Summary: "Send a delivery again, now",
	}),
	typed[contract.CreateTokenRequest, contract.CreateTokenReply](Operation{
		Name: TokenCreate, Summary: "Make a short-lived token for one turn or one environment",
	}),
	typed[contract.Empty, contract.ListQueuesReply](Operation{
		Name: QueueList, Summary: "Count the jobs that wait for a worker, and those in progress",
	}),
	typed[contract.EnvironmentRequest, contract.Observation](Operation{
		Name: EnvObserve, Summary: "Say what is known of an environment, and what is not",
	}),
	typed[contract.EnvironmentRequest, contract.Placement](Operation{
		Name: EnvPlacement, Summary: "Say where an environment runs",
	}),
	typed[contract.CheckpointRequest, contract.BranchReply](Operation{
		Name: CheckpointCreate, Summary: "Capture an environment after a turn, once for each key",
		Durable: true, MaxWait: contract.MaxCreateWait, Wait: WaitForBranch, Wakes: true,
		Key: Key{Field: "idempotencyKey"},
	}),
	typed[contract.LookupRequest, contract.BranchReply](Operation{
		Name: CheckpointLookup, Summary: "Find the checkpoint that a key stands for",
		MaxWait: contract.MaxPollWait,
	}),
	typed[contract.GetCheckpointRequest, contract.StoredCheckpoint](Operation{
		Name: CheckpointGet, Summary: "Get a checkpoint by id",
	}),
	typed[contract.ListCheckpointsRequest, contract.ListCheckpointsReply](Operation{
		Name: CheckpointList, Summary: "List checkpoints",
	}),
	typed[contract.CleanupRequest, contract.CleanupReply](Operation{
		Name: CheckpointDelete, Summary: "Delete a checkpoint that has no live fork",
		Durable: true, MaxWait: DestroyWait, Wait: WaitLongest,
		Key: Key{Field: "operationId"},
	}),
	typed[contract.ForkRequest, contract.BranchReply](Operation{
		Name: ForkCreate, Summary: "Create an environment from a checkpoint, once for each key",
		Durable: true, MaxWait: contract.MaxCreateWait, Wait: WaitForBranch,
		Key: Key{Field: "idempotencyKey"},
	}),
	typed[contract.LookupRequest, contract.BranchReply](Operation{
		Name: ForkLookup, Summary: "Find the fork that a key stands for",
		MaxWait: contract.MaxPollWait,
	}),
	typed[contract.CleanupRequest, contract.CleanupReply](Operation{
		Name: ForkDestroy, Summary: "Destroy a fork",
		Durable: true, MaxWait: DestroyWait, Wait: WaitLongest, Rate: RateStopping,
		Key: Key{Field: "operationId"},
	}),
	typed[contract.VerifyRequest, contract.VerifyReply](Operation{
		Name: AttestationVerify, Summary: "Say whether a fork is proven to be confidential",
	}),
	typed[contract.Empty, contract.ListImagesReply](Operation{
		Name: ImageList, Summary: "List the imported images",
	}),
	typed[contract.DeleteImageRequest, contract.Empty](Operation{
		Name: ImageDelete, Summary: "Delete an image",
	}),
	typed[contract.CreateExactRequest, contract.CreateReply](Operation{
		Name: ExactCreate, Summary: "Create an environment for exact processes, once for each key",
		Durable: true, MaxWait: contract.MaxCreateWait, Wait: WaitForCreate,
		Key: Key{Field: "input.idempotencyKey", Required: true},
	}),
	typed[contract.EnvironmentRequest, contract.ExactReply](Operation{
		Name: ExactGet, Summary: "Get an exact environment, if it is live",
	}),
	typed[contract.ListExactRequest, contract.ListEnvironmentsReply](Operation{
		Name: ExactList, Summary: "List the live exact environments",
	}),
	typed[contract.ExactReadRequest, contract.ReadReply](Operation{
		Name: ExactRead, Summary: "Read a file from an exact environment",
		InSandbox: true,
	}),
	typed[contract.ExactWriteRequest, contract.Empty](Operation{
		Name: ExactWrite, Summary: "Write a file to an exact environment",
		InSandbox: true,
	}),
	typed[contract.SpawnRequest, contract.Process](Operation{
		Name: ProcessSpawn, Summary: "Start a program in an exact environment, without a shell",
		InSandbox: true,
		Key:       Key{Field: "operationId", UnsafeWithout: true},
	}),
	typed[contract.EnvironmentRequest, contract.ListProcessesReply](Operation{
		Name: ProcessList, Summary: "List an exact environment's processes",
		InSandbox: true,
	}),
	typed[contract.GetProcessRequest, contract.Process](Operation{
		Name: ProcessGet, Summary: "Get a process's status",
		MaxWait: contract.MaxPollWait, InSandbox: true,
	}),
	typed[contract.OutputRequest, contract.OutputReply](Operation{
		Name: ProcessOutput, Summary: "Read a process's output after an offset",
		MaxWait: contract.MaxPollWait, InSandbox: true,
	}),
	typed[contract.KillRequest, contract.Empty](Operation{
		Name: ProcessKill, Summary: "End a process and all that it started",
		InSandbox: true, Rate: RateStopping,
	}),
	typed[contract.AttachRequest, contract.TerminalReply](Operation{
		Name: TerminalAttach, Summary: "Open a terminal, or join one",
		InSandbox: true, Wakes: true,
	}),
	typed[contract.EnvironmentRequest, contract.ListTerminalsReply](Operation{
		Name: TerminalList, Summary: "List an environment's terminals",
		InSandbox: true,
	}),
	typed[contract.TerminalEventsRequest, contract.TerminalEventsReply](Operation{
		Name: TerminalEvents, Summary: "Read a terminal's frames after a cursor",
		MaxWait: contract.MaxPollWait, InSandbox: true,
	}),
	typed[contract.TerminalInputRequest, contract.Empty](Operation{
		Name: TerminalInput, Summary: "Type into a terminal",
		InSandbox: true,
	}),
	typed[contract.ResizeRequest, contract.Empty](Operation{
		Name: TerminalResize, Summary: "Resize a terminal",
		InSandbox: true,
	}),
	typed[contract.TerminalRequest, contract.TerminalReply](Operation{
		Name: TerminalDetach, Summary: "Leave a terminal running",
		InSandbox: true,
	}),
	typed[contract.TerminalRequest, contract.TerminalReply](Operation{
		Name: TerminalClose, Summary: "End a terminal",
		InSandbox: true,
	}),
	typed[contract.PutServiceRequest, contract.ServiceReply](Operation{
		Name: ServicePut, Summary: "Keep a command running, also after a wake or a restore",
		MaxWait: contract.ServiceWait, Wait: WaitLongest, InSandbox: true, Wakes: true,
	}),
	typed[contract.EnvironmentRequest, contract.ListServicesReply](Operation{
		Name: ServiceList, Summary: "List an environment's services, and how they are doing",
	}),
	typed[contract.ServiceRequest, contract.ServiceLogsReply](Operation{
		Name: ServiceLogs, Summary: "Get the latest output of a service",
	}),
	typed[contract.ServiceRequest, contract.Empty](Operation{
		Name: ServiceDelete, Summary: "End a service, and forget it",
		MaxWait: WakeWait, Wait: WaitLongest, Rate: RateStopping,
	}),
	typed[contract.EnvironmentRequest, contract.ListPortsReply](Operation{
		Name: PortList, Summary: "List the ports that listen or are exposed",
		Scope: Scope{Access: contract.AccessControl},
	}),
	typed[contract.ExposeRequest, contract.ExposeReply](Operation{
		Name: PortExpose, Summary: "Give a port a preview URL",
		Scope: Scope{Access: contract.AccessControl},
	}),
	typed[contract.PortRequest, contract.Empty](Operation{
		Name: PortClose, Summary: "End a port's preview, and all the tokens for it",
		Rate: RateStopping,
	}),
}
