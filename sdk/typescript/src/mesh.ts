import { attach, attachmentPath, attachmentsPath, fitted, harmlessType, type AttachOptions } from "./attachments.ts";
import { branch } from "./branching.ts";
import { Bridges, Watchdog, type Content, type MeshOptions } from "./bridges.ts";
import type * as api from "./contract.ts";
import { nullIf, refusal } from "./errors.ts";
import { textOf } from "./events.ts";
import { newKey, pollMs, Retry } from "./retry.ts";
import { Socket, type Page, type Subscribe } from "./socket.ts";
import { AttachedTerminal, untilKnown } from "./terminal.ts";
import { downloadOf, filesPath, transfer, type Download, type UploadOptions } from "./transfers.ts";

export type Operation = keyof api.Operations;
export type RequestOf<Op extends Operation> = api.Operations[Op]["request"];
export type ReplyOf<Op extends Operation> = api.Operations[Op]["reply"];

export interface CallOptions {
  signal?: AbortSignal | undefined;
}

export interface StreamOptions extends CallOptions {
  /** The id of the last event that the caller has. */
  lastEventId?: string | undefined;
}

/** What stands beside a turn in turn.start. No member is part of the turn's identity. */
export type StartOptions = CallOptions & {
  /** Cancels the open turns of `turn.sessionId`, so that this one runs next. */
  interrupt?: boolean | undefined;
  /** How long each of the agent's requests waits for its answer. */
  interactionTimeoutMs?: number | undefined;
  /** Limits what this turn spends on models. The environment's budget and the tenant's apply as well. */
  budget?: api.Budget | undefined;
};

export type Grant = "allow_once" | "allow_session" | "allow_always" | "deny";

/** The values of a request's fields, by their names. A select field takes an array, even for one choice. */
export type Answer = Record<string, string | number | boolean | string[]>;

type PagedOperation =
  | "env.list" | "turn.list" | "session.list" | "exact.list" | "checkpoint.list" | "snapshot.list" | "webhook.deliveries"
  | "usage.list" | "usage.summary";

/** A client of one tenant's mesh, or of as much of it as its token allows. It holds a connection only while a stream is read. */
export class Mesh {
  /** @internal */
  readonly bridges: Bridges;
  readonly #webSocket: typeof WebSocket | null | undefined;
  #socket: Socket | undefined;

  constructor(options: MeshOptions) {
    this.bridges = new Bridges(options);
    this.#webSocket = options.WebSocket === undefined ? globalThis.WebSocket : options.WebSocket;
  }

  /** Carries out any operation. One that takes a key and has none is given one, so that retrying it is safe. */
  async call<Op extends Operation>(op: Op, request: RequestOf<Op>, { signal }: CallOptions = {}): Promise<ReplyOf<Op>> {
    const body = keyed(op, request);
    const retry = new Retry(signal, this.bridges.retryForMs);
    for (;;) {
      try {
        return await this.#attempt<ReplyOf<Op>>(op, body, signal);
      } catch (error) {
        await retry.after(error);
      }
    }
  }

  async #attempt<Reply>(op: Operation, body: object, caller: AbortSignal | undefined): Promise<Reply> {
    const watchdog = new Watchdog(caller, replyTimeoutMs(op, body));
    try {
      const { response, url } = await this.bridges.send(`/v1/${op}`, { body, signal: watchdog.signal });
      return (await response.json().catch((cause: unknown) => {
        throw this.bridges.failed(url, cause, watchdog.signal);
      })) as Reply;
    } finally {
      watchdog.close();
    }
  }

  /** Returns once the environment is ready. The same `input.idempotencyKey` gives the same one, and wakes it. */
  create(request: api.CreateRequest, options?: CallOptions): Promise<api.CreateReply> {
    return this.call("env.create", request, options);
  }

  /**
   * Returns once the turn is admitted. The same `turnId` gives the same run. If the files in its parts are too large for
   * a message, they are uploaded as attachments.
   */
  async start(environmentId: string, turn: api.TurnInput, options: StartOptions = {}): Promise<api.ControlRef> {
    const { interrupt, interactionTimeoutMs, budget, signal } = options;
    const request = {
      environmentId,
      turn: await fitted(this.bridges, environmentId, turn, { signal }),
      ...(interrupt && { interrupt }),
      ...(interactionTimeoutMs !== undefined && { interactionTimeoutMs }),
      ...(budget && { budget }),
    };
    return (await this.call("turn.start", request, { signal })).controlRef;
  }

  /** Starts a turn and yields its events. Leaving the loop, or aborting, does not cancel it. */
  async *stream(environmentId: string, turn: api.TurnInput, options?: StartOptions): AsyncGenerator<api.TurnEvent, void> {
    const { runId } = await this.start(environmentId, turn, options);
    yield* this.events(runId, { ...options, lastEventId: turn.lastEventId });
  }

  /** Yields a turn's events, stored and then live, each once, through its `result`. */
  events(runId: string, options: StreamOptions = {}): AsyncGenerator<api.TurnEvent, void> {
    return this.#resume<api.TurnEvent>(options, "turn.events", (lastEventId) => ({ type: "follow", runId, lastEventId }));
  }

  /**
   * Yields the tenant's lifecycle events, each once, until it is aborted. With no cursor it begins `maxAgeMs` ago, or
   * with all that are kept.
   */
  watch(options: StreamOptions & { maxAgeMs?: number } = {}): AsyncGenerator<api.LifecycleEvent, void> {
    const { maxAgeMs } = options;
    const began = Date.now();
    return this.#resume<api.LifecycleEvent>(options, "event.list", (lastEventId) => ({
      type: "watch",
      lastEventId,
      maxAgeMs: maxAgeMs && maxAgeMs + Date.now() - began,
    }));
  }

  /** Waits for a turn's end. The text is whole, however long. */
  async result(runId: string, options?: CallOptions): Promise<api.Result> {
    let text = "";
    for await (const event of this.events(runId, options)) {
      text += textOf(event);
      if (event.type !== "result") continue;
      const { truncated, ...result } = event.data;
      return { ...result, ...(text ? { text } : truncated && { truncated }), ...(event.usage && { usage: event.usage }) };
    }
    throw refusal("internal", "the turn's log has no result");
  }

  cancel(runId: string, options?: CallOptions): Promise<api.CancelReply> {
    return this.call("turn.cancel", { runId }, options);
  }

  /** Answers a request for permission. It throws unless the agent gets this answer. */
  grant(runId: string, requestId: string, grant: Grant, options?: CallOptions): Promise<void> {
    return this.answer(runId, requestId, { grant: [grant] }, options);
  }

  /**
   * Answers a question, or approves a plan. A plan's `feedback` sends it back instead. It throws unless the agent gets this
   * answer. The code is `invalid_argument` if the answer does not fit the request, which then stays open.
   */
  answer(runId: string, requestId: string, data: Answer = {}, options?: CallOptions): Promise<void> {
    return this.#respond(runId, { id: requestId, outcome: "accepted", data }, options);
  }

  /** Declines a question, a plan or a request for permission. It throws unless the agent is told so. */
  decline(runId: string, requestId: string, options?: CallOptions): Promise<void> {
    return this.#respond(runId, { id: requestId, outcome: "declined" }, options);
  }

  async #respond(runId: string, response: api.InteractionResponse, options: CallOptions | undefined): Promise<void> {
    const { status, message } = await this.call("interaction.respond", { runId, response }, options);
    if (status === "accepted" || status === "already_resolved_same") return;
    const code = status === "invalid_response" ? "invalid_argument" : "failed_precondition";
    throw refusal(code, `the answer was not taken: ${message ?? status}`);
  }

  /** Returns once the sandbox is confirmed absent. */
  async destroy(environmentId: string, options?: CallOptions): Promise<void> {
    // The mesh holds each reply for a while, so this loop needs no pause.
    for (;;) {
      const reply = await this.call("env.destroy", { environmentId }, options).catch(nullIf("not_found"));
      if (reply?.environment.status !== "destroying") return;
    }
  }

  /** Makes a new attempt at a create that has failed, and returns at admission. One that has not failed is returned as it is. */
  async retry(environmentId: string, options?: CallOptions): Promise<api.Environment> {
    return (await this.call("env.retry", { environmentId }, options)).environment;
  }

  /** Says what an environment was created with, without the values of its variables and secrets. */
  settings(environmentId: string, options?: CallOptions): Promise<api.EnvironmentSettings> {
    return this.call("env.settings", { environmentId }, options);
  }

  /** Returns once the environment runs nothing. It keeps its files, and any use wakes it. */
  async stop(environmentId: string, options?: CallOptions): Promise<api.Environment> {
    return (await this.call("env.stop", { environmentId }, options)).environment;
  }

  /** Returns once the environment is running. Any use wakes it too, so this only gets the delay out of the way. */
  async wake(environmentId: string, options?: CallOptions): Promise<api.Environment> {
    return (await this.call("env.wake", { environmentId }, options)).environment;
  }

  /** Returns once the environment runs, with its files, on another provider or host. */
  async move(request: api.MoveRequest, options?: CallOptions): Promise<api.Environment> {
    return (await this.call("env.move", request, options)).environment;
  }

  /** Returns an environment's budget and what has been spent of it, after replacing the budget if the request has one. */
  budget(request: api.BudgetRequest, options?: CallOptions): Promise<api.BudgetReply> {
    return this.call("env.budget", request, options);
  }

  /** Returns what a turn changed in the workspace, or what has changed since a snapshot. */
  diff(request: api.DiffRequest, options?: CallOptions): Promise<api.DiffReply> {
    return this.call("env.diff", request, options);
  }

  /** Puts back the files and the agent's memory. Restoring the reply's `undoSnapshotId` undoes that. */
  restore(request: api.RestoreRequest, options?: CallOptions): Promise<api.RestoreReply> {
    return this.call("env.restore", request, options);
  }

  /** Lists a folder of the workspace, or the workspace itself. */
  files(environmentId: string, path = "", options?: CallOptions): Promise<api.FilesReply> {
    return this.call("env.files", { environmentId, path }, options);
  }

  /** Captures an environment. The status is `unknown` only if `waitMs` is given and runs out. */
  checkpoint(request: api.CheckpointRequest, options?: CallOptions): Promise<api.BranchReply> {
    return branch(this, "checkpoint", request, options);
  }

  /** Creates an environment from a checkpoint, and waits as `checkpoint` does. By default the mesh chooses its place. */
  fork(
    request: Omit<api.ForkRequest, "placement"> & { placement?: api.Placement },
    options?: CallOptions,
  ): Promise<api.BranchReply> {
    return branch(this, "fork", { ...request, placement: request.placement ?? { kind: "provider" } }, options);
  }

  /** Streams a file, or a folder's tar archive, into an environment, which never sees half of a file. */
  async upload(environmentId: string, path: string, content: Content, options: UploadOptions = {}): Promise<void> {
    const { unpack, mode, modTime, signal } = options;
    const query = {
      path,
      ...(unpack && { unpack: "true" }),
      ...(mode !== undefined && { mode: mode.toString(8) }),
      ...(modTime && { modTime: modTime.toISOString() }),
    };
    await (await transfer(this.bridges, filesPath(environmentId, query), content, { signal })).text();
  }

  /** Streams a file, or a folder as a tar archive. One of more than `maxBytes` is refused as `too_large`. */
  async download(environmentId: string, path: string, options: CallOptions & { maxBytes?: number } = {}): Promise<Download> {
    const query = { path, ...(options.maxBytes !== undefined && { maxBytes: String(options.maxBytes) }) };
    return downloadOf(await transfer(this.bridges, filesPath(environmentId, query), undefined, options));
  }

  /** Uploads a file of up to 20 MiB, and returns the part to put in a turn. The same file gives the same part. */
  attachFile(environmentId: string, file: Blob, options: AttachOptions = {}): Promise<api.Part> {
    return attach(this.bridges, environmentId, file, options);
  }

  /** Fetches the file that a part names. The blob has the part's media type only if that cannot hold a script. */
  async attachment(environmentId: string, part: Pick<api.Part, "url" | "mediaType">, options?: CallOptions): Promise<Blob> {
    const response = await transfer(this.bridges, attachmentPath(environmentId, part.url), undefined, options);
    return new Blob([await response.blob()], { type: harmlessType(part.mediaType) });
  }

  /** Returns the attachments that an environment keeps, oldest first. */
  async attachments(environmentId: string, options?: CallOptions): Promise<api.Attachment[]> {
    const response = await transfer(this.bridges, attachmentsPath(environmentId), undefined, options);
    return ((await response.json()) as api.ListAttachmentsReply).attachments;
  }

  /** Frees an attachment's room. A copy that a turn has put in the sandbox stays there. */
  async deleteAttachment(environmentId: string, { url }: Pick<api.Part, "url">, options?: CallOptions): Promise<void> {
    await (await transfer(this.bridges, attachmentPath(environmentId, url), undefined, { ...options, method: "DELETE" })).text();
  }

  /** Stores a root file system's tarball, plain or compressed with gzip or zstd. */
  async importImage(tarball: Content, { name = "", signal }: { name?: string } & CallOptions = {}): Promise<api.Image> {
    const response = await transfer(this.bridges, `/v1/images?name=${encodeURIComponent(name)}`, tarball, { signal });
    return (await response.json()) as api.Image;
  }

  /** Opens a terminal or, given its id, joins one. One that is missing or has ended is refused as `gone`. */
  async attach(request: api.AttachRequest, options?: CallOptions): Promise<AttachedTerminal> {
    const connected = { ...request, connectionId: request.connectionId ?? newKey() };
    const { ref, reason } = await untilKnown(this, () => this.call("terminal.attach", connected, options), options);
    if (!ref) throw refusal("gone", reason ?? "the terminal has ended");
    return new AttachedTerminal(this, request.environmentId, ref);
  }

  /** Keeps a command running, also after a wake or a restore. If it has a port, this returns once that accepts connections. */
  async putService(request: api.PutServiceRequest, options?: CallOptions): Promise<api.Service> {
    return (await this.call("service.put", request, options)).service;
  }

  /** Returns an environment's services, by name. It wakes nothing. */
  async services(environmentId: string, options?: CallOptions): Promise<api.Service[]> {
    return (await this.call("service.list", { environmentId }, options)).services;
  }

  /** Returns the end of what a service has printed since its last put or wake. */
  async serviceLogs(environmentId: string, name: string, options?: CallOptions): Promise<string> {
    return (await this.call("service.logs", { environmentId, name }, options)).output;
  }

  /** Ends a service, and forgets it. */
  async deleteService(environmentId: string, name: string, options?: CallOptions): Promise<void> {
    await this.call("service.delete", { environmentId, name }, options);
  }

  /** Returns the ports that listen, are exposed or belong to a service. It wakes nothing. */
  async ports(environmentId: string, options?: CallOptions): Promise<api.Port[]> {
    return (await this.call("port.list", { environmentId }, options)).ports;
  }

  /** Returns the URL of a port's preview, which is private by default. A private URL can be the `src` of a frame. */
  exposePort(request: api.ExposeRequest, options?: CallOptions): Promise<api.ExposeReply> {
    return this.call("port.expose", request, options);
  }

  /** Ends a port's preview, and all the tokens for it. */
  async closePort(environmentId: string, port: number, options?: CallOptions): Promise<void> {
    await this.call("port.close", { environmentId, port }, options);
  }

  /** Has lifecycle events sent to a URL. The reply has the secret with which the receiver checks their signatures. */
  putWebhook(request: api.PutWebhookRequest, options?: CallOptions): Promise<api.PutWebhookReply> {
    return this.call("webhook.put", request, options);
  }

  /** Returns the tenant's webhooks, without their secrets. */
  async webhooks(options?: CallOptions): Promise<api.Webhook[]> {
    return (await this.call("webhook.list", {}, options)).webhooks;
  }

  /** Deletes a webhook and its deliveries. */
  async deleteWebhook(name: string, options?: CallOptions): Promise<void> {
    await this.call("webhook.delete", { name }, options);
  }

  /** Yields what has been sent to a webhook, and what is yet to be. */
  async *deliveries(filter: api.ListDeliveriesRequest, options?: CallOptions): AsyncGenerator<api.Delivery, void> {
    for await (const page of this.pages("webhook.deliveries", filter, options)) yield* page.deliveries;
  }

  /** Has one of a webhook's deliveries sent again, now. */
  redeliver(name: string, id: string, options?: CallOptions): Promise<api.Delivery> {
    return this.call("webhook.redeliver", { name, id }, options);
  }

  /** Yields the environments of all pages, oldest first unless `newestFirst` is set. */
  async *environments(filter: api.ListEnvironmentsRequest = {}, options?: CallOptions): AsyncGenerator<api.Environment, void> {
    for await (const page of this.pages("env.list", filter, options)) yield* page.environments;
  }

  /** Yields the turns of all pages, oldest first unless `newestFirst` is set. Without an environment, it yields the whole tenant's. */
  async *turns(filter: api.ListTurnsRequest = {}, options?: CallOptions): AsyncGenerator<api.Turn, void> {
    for await (const page of this.pages("turn.list", filter, options)) yield* page.turns;
  }

  /** Yields an environment's sessions, in the order of their first turns. */
  async *sessions(filter: api.ListSessionsRequest, options?: CallOptions): AsyncGenerator<api.Session, void> {
    for await (const page of this.pages("session.list", filter, options)) yield* page.sessions;
  }

  /** Yields the snapshots that an environment keeps, oldest first. */
  async *snapshots(filter: api.ListSnapshotsRequest, options?: CallOptions): AsyncGenerator<api.Snapshot, void> {
    for await (const page of this.pages("snapshot.list", filter, options)) yield* page.snapshots;
  }

  /** Yields what each turn has spent, in the order in which the turns ended. */
  async *usage(filter: api.ListUsageRequest = {}, options?: CallOptions): AsyncGenerator<api.TurnUsage, void> {
    for await (const page of this.pages("usage.list", filter, options)) yield* page.usage;
  }

  /** Returns what the tenant has spent in a period, with the groups of all pages. */
  async usageSummary(request: api.UsageSummaryRequest = {}, options?: CallOptions): Promise<api.UsageSummary> {
    const { nextCursor: cursor, ...summary } = await this.call("usage.summary", request, options);
    if (!cursor) return summary;
    for await (const page of this.pages("usage.summary", { ...request, cursor }, options)) summary.groups.push(...page.groups);
    return summary;
  }

  /** Yields every page of a list. */
  async *pages<Op extends PagedOperation>(op: Op, filter: RequestOf<Op>, options?: CallOptions): AsyncGenerator<ReplyOf<Op>> {
    let { cursor } = filter;
    do {
      const page = await this.call(op, { ...filter, cursor }, options);
      yield page;
      cursor = page.nextCursor;
    } while (cursor);
  }

  async *#resume<Event extends { id: string }>(
    { signal, lastEventId }: StreamOptions,
    poll: Operation,
    after: (lastEventId: string | undefined) => Subscribe,
  ): AsyncGenerator<Event, void> {
    const retry = new Retry(signal);
    for (;;) {
      try {
        for await (const page of this.#read<Event>(after(lastEventId), poll, signal)) {
          for (const event of page.events) {
            signal?.throwIfAborted();
            lastEventId = event.id;
            yield event;
          }
          if (page.done) return;
        }
      } catch (error) {
        await retry.after(error);
      }
    }
  }

  async *#read<Event>(request: Subscribe, poll: Operation, signal: AbortSignal | undefined): AsyncGenerator<Page<Event>> {
    if (!this.#webSocket) {
      yield await this.#attempt<Page<Event>>(poll, { ...request, type: undefined, waitMs: pollMs }, signal);
      return;
    }
    if (!this.#socket?.hasRoom) this.#socket = new Socket(this.bridges, this.#webSocket);
    yield* this.#socket.subscribe<Event>(request, signal);
  }
}

function keyed(op: Operation, request: object): object {
  if (op === "env.create") {
    const { input } = request as Partial<api.CreateRequest>;
    return { ...request, input: { ...input, idempotencyKey: input?.idempotencyKey ?? newKey() } };
  }
  if (op === "turn.start") {
    const { turn } = request as Partial<api.StartTurnRequest>;
    return !turn || turn.controlRef ? request : { ...request, turn: { ...turn, turnId: turn.turnId ?? newKey() } };
  }
  const member = keyMembers[op];
  return member ? { ...request, [member]: (request as Record<string, unknown>)[member] ?? newKey() } : request;
}

const keyMembers: Partial<Record<Operation, string>> = {
  "env.exec": "operationId",
  "env.restore": "operationId",
  "process.spawn": "operationId",
  "checkpoint.create": "idempotencyKey",
  "fork.create": "idempotencyKey",
  "terminal.attach": "connectionId",
};

/** These hold their reply until they have an outcome, as a create does. */
const awaitingOutcome: Operation[] = ["env.stop", "env.wake", "env.move", "env.restore"];

/** These first wait for an environment that is stopped to wake. */
const waking: Operation[] = ["env.exec", "env.read", "env.write", "env.files", "env.diff", "terminal.attach", "service.put"];

/** These may wait a minute for a service to listen or to end. */
const awaitingService: Operation[] = ["service.put", "service.delete"];

/** Returns a timeout that is longer than a bridge's own, so that it expires only if the bridge or the network is silent. */
function replyTimeoutMs(op: Operation, request: { waitMs?: number; timeoutMs?: number }): number {
  const { waitMs = op.endsWith(".create") || awaitingOutcome.includes(op) ? Infinity : 0, timeoutMs = 60_000 } = request;
  const longestWaitMs = 600_000;
  const wakeMs = waking.includes(op) ? 60_000 : 0;
  const serviceMs = awaitingService.includes(op) ? 60_000 : 0;
  return wakeMs + serviceMs + Math.min(op === "env.exec" || op === "env.diff" ? timeoutMs : waitMs, longestWaitMs) + 40_000;
}
