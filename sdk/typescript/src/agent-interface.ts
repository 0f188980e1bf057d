// The shapes of the Agent Interface. An optional operation is present exactly when the capabilities claim it.
import type * as api from "./contract.ts";
import type { AttachedTerminal } from "./terminal.ts";

interface Abortable {
  signal?: AbortSignal;
}

export type AgentCreateInput = api.CreateInput & Abortable;

/** Aborting a turn that does not have `detach` cancels it. What stands beside a turn in turn.start is the mesh's addition. */
export type AgentTurnInput = api.TurnInput & Pick<api.StartTurnRequest, "interrupt" | "interactionTimeoutMs" | "budget"> & Abortable;

export type AgentEnvironmentStatus = "pending" | "provisioning" | "running" | "stopped" | "failed" | "expired" | "unknown";
export type AgentSessionStatus = AgentEnvironmentStatus | "completed" | "cancelled";

export interface AgentEvent {
  id: string;
  type: string;
  data: Record<string, unknown>;
  /** The same event in its canonical form, if it has one. */
  normalized?: { type: string } & Record<string, unknown>;
  usage?: api.Usage;
}

export interface AgentResult {
  text: string;
  success: boolean;
  error?: string;
  sessionId?: string;
  usage?: api.Usage;
  metadata?: Record<string, unknown>;
}

export interface AgentProvider {
  readonly name: string;
  capabilities(): Promise<api.Capabilities>;
  create(input: AgentCreateInput): Promise<AgentEnvironment>;
  /** Returns null for an environment that does not exist, or no longer does. */
  get(id: string, options?: Abortable): Promise<AgentEnvironment | null>;
  list(query?: { name?: string; metadata?: Record<string, unknown> }, options?: Abortable): Promise<AgentEnvironmentSummary[]>;
  validateProfile?(profile: api.ProfileRef): Promise<api.ValidateProfileReply>;
  readonly exactProcess?: ExactProcessProvider;
}

export interface AgentEnvironmentSummary {
  id: string;
  provider: string;
  name?: string;
  status?: AgentEnvironmentStatus;
  metadata?: Record<string, unknown>;
}

export interface AgentEnvironment {
  readonly id: string;
  readonly provider: string;
  readonly name?: string;
  /** Describes the call that returned this. It is absent from `get`. */
  readonly creation?: api.Creation;
  readonly metadata?: Record<string, unknown>;
  readonly capabilities: api.Capabilities;
  status(options?: Abortable): Promise<AgentEnvironmentStatus>;
  stream(turn: AgentTurnInput): AsyncIterable<AgentEvent>;
  /** Returns once the sandbox is confirmed absent. */
  destroy(options?: Abortable): Promise<void>;
  dispatch?(turn: AgentTurnInput): Promise<{ id: string; provider: string; controlRef: api.ControlRef }>;
  session?(id: string, options?: { controlRef?: api.ControlRef }): AgentSession;
  respondToInteraction?(command: api.RespondRequest, options?: Abortable): Promise<api.RespondReply>;
  exec?(command: string, options?: Pick<api.ExecRequest, "cwd" | "env" | "timeoutMs"> & Abortable): Promise<api.ExecReply>;
  read?(path: string, options?: Abortable): Promise<string>;
  write?(path: string, content: string, options?: Abortable): Promise<void>;
  /** Captures the environment after its latest turn, which must have ended. */
  checkpoint?(options?: Labels & Abortable): Promise<AgentCheckpoint>;
  fork?(checkpoint: AgentCheckpoint, options?: Labels & Abortable): Promise<AgentEnvironment>;
  readonly workspaceBranching?: WorkspaceBranching;
  placement?(options?: Abortable): Promise<api.Placement>;
  observe?(options?: Abortable): Promise<api.Observation>;
  /** The answer has a handle if its status is `attached` or `reattached`. */
  attachTerminal?(
    request: Omit<api.AttachRequest,
    "environmentId">,
    options?: Abortable,
  ): Promise<api.TerminalReply & { terminal?: AttachedTerminal }>;
}

interface Labels {
  name?: string;
  metadata?: Record<string, unknown>;
}

export interface AgentCheckpoint {
  id: string;
  provider?: string;
  metadata?: Record<string, unknown>;
}

export interface WorkspaceBranching {
  checkpoint(request: api.CheckpointRequest, options?: Abortable): Promise<api.BranchReply>;
  fork(request: api.ForkRequest, options?: Abortable): Promise<api.BranchReply>;
  lookupCheckpoint(request: api.LookupRequest, options?: Abortable): Promise<api.BranchReply>;
  lookupFork(request: api.LookupRequest, options?: Abortable): Promise<api.BranchReply>;
  deleteCheckpoint(request: api.CleanupRequest, options?: Abortable): Promise<api.CleanupReply>;
  destroyFork(request: api.CleanupRequest, options?: Abortable): Promise<api.CleanupReply>;
}

export interface ExactProcessProvider {
  create(input: api.ExactInput & Abortable): Promise<ExactEnvironment>;
  /** Returns null unless the id is that of a live exact environment. */
  get(id: string, options?: Abortable): Promise<ExactEnvironment | null>;
  list(query?: { metadata?: Record<string, unknown> }, options?: Abortable): Promise<ExactEnvironment[]>;
}

export interface ExactEnvironment {
  readonly id: string;
  readonly provider: string;
  readonly metadata: Record<string, unknown>;
  readonly process: {
    /** Aborting it kills whatever it has started. */
    spawn(launch: Omit<api.SpawnRequest, "environmentId">, options?: Abortable): Promise<ExactProcess>;
    list(options?: Abortable): Promise<api.Process[]>;
    get(pid: number, options?: Abortable): Promise<ExactProcess | null>;
  };
  writeFile(path: string, bytes: Uint8Array, options: { mode: number } & Abortable): Promise<void>;
  /** Refuses a file that is larger than `maxBytes`. */
  readFile(path: string, options: { maxBytes: number } & Abortable): Promise<Uint8Array>;
  destroy(options?: Abortable): Promise<void>;
}

export interface ExactProcess {
  readonly pid: number;
  status(options?: Abortable): Promise<api.Process>;
  wait(options?: Abortable): Promise<api.Termination>;
  /** Every reader gets all the output, from the start until the exit. */
  stdout(options?: Abortable): AsyncIterable<string>;
  stderr(options?: Abortable): AsyncIterable<string>;
  /** Ends the process and all that it started. It is harmless after the exit. */
  kill(options?: Abortable): Promise<void>;
}

/** A handle on one execution in a session: the one that `controlRef` names, or else the latest. */
export interface AgentSession {
  readonly id: string;
  readonly controlRef?: api.ControlRef;
  status(options?: Abortable): Promise<AgentSessionStatus | null>;
  events(options?: { since?: string; executionId?: string } & Abortable): AsyncIterable<AgentEvent>;
  result(options?: Abortable): Promise<AgentResult>;
  /** Runs another turn in the session. The handle then refers to that turn. */
  prompt(turn: AgentTurnInput): Promise<AgentResult>;
  cancel(options?: Abortable): Promise<void>;
  cancelRun?(request: api.CancelRequest, options?: Abortable): Promise<api.CancelReply>;
  respondToInteraction?(command: api.RespondRequest, options?: Abortable): Promise<api.RespondReply>;
}
