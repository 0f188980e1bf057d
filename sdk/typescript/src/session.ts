import type { AgentEvent, AgentResult, AgentSession, AgentTurnInput } from "./agent-interface.ts";
import type { Capabilities, ControlRef, Turn, TurnEvent } from "./contract.ts";
import { nullIf, refusal } from "./errors.ts";
import type { Mesh, StreamOptions } from "./mesh.ts";

export function answering(mesh: Mesh, claims: Capabilities): Pick<AgentSession, "respondToInteraction"> {
  if (!claims.interactions) return {};
  return { respondToInteraction: (command, options) => mesh.call("interaction.respond", command, options) };
}

function normalized(event: TurnEvent): AgentEvent["normalized"] {
  switch (event.type) {
    case "stderr":
    case "interaction.resolved":
    case "plan.updated":
    case "port.opened":
    case "usage":
      return undefined;
    case "warning":
      return { type: event.type, code: event.data.code, message: event.data.message };
    case "interaction":
      return { type: event.type, request: event.data.request };
    case "result":
      return { type: "status", status: event.data.status };
    default:
      return { type: event.type, ...event.data };
  }
}

async function* eventsOf(mesh: Mesh, runId: string, options: StreamOptions): AsyncGenerator<AgentEvent> {
  for await (const event of mesh.events(runId, options)) {
    const canonical = normalized(event);
    yield { ...event, data: { ...event.data }, ...(canonical && { normalized: canonical }) };
  }
}

/**
 * Starts a turn. The request itself is never aborted, because a turn whose run id is not known could not be
 * cancelled.
 */
function start(mesh: Mesh, environmentId: string, input: AgentTurnInput): Promise<ControlRef> {
  const { signal, interrupt, interactionTimeoutMs, budget, ...turn } = input;
  signal?.throwIfAborted();
  return mesh.start(environmentId, turn, { interrupt, interactionTimeoutMs, budget });
}

async function cancelIfAborted(mesh: Mesh, runId: string, { signal, detach }: AgentTurnInput): Promise<void> {
  if (signal?.aborted && !detach) await mesh.cancel(runId);
}

export async function* streamTurn(mesh: Mesh, environmentId: string, turn: AgentTurnInput): AsyncGenerator<AgentEvent> {
  const { runId } = await start(mesh, environmentId, turn);
  try {
    yield* eventsOf(mesh, runId, { lastEventId: turn.lastEventId, signal: turn.signal });
  } finally {
    await cancelIfAborted(mesh, runId, turn);
  }
}

async function resultOf(mesh: Mesh, { runId, sessionId }: ControlRef, signal: AbortSignal | undefined): Promise<AgentResult> {
  const { text, success, error, usage, ...metadata } = await mesh.result(runId, { signal });
  return {
    text,
    success,
    ...(!success && { error: error ?? `the turn was ${metadata.status}` }),
    ...(sessionId && { sessionId }),
    ...(usage && { usage }),
    metadata: { runId, ...metadata },
  };
}

export function sessionOf(
  mesh: Mesh,
  claims: Capabilities,
  environmentId: string,
  id: string,
  controlRef: ControlRef | undefined,
): AgentSession {
  if (controlRef && (controlRef.environmentId !== environmentId || (controlRef.sessionId ?? id) !== id)) {
    throw refusal("invalid_argument", "the controlRef is of another environment or session");
  }

  async function find(signal: AbortSignal | undefined, executionId?: string): Promise<Turn | null> {
    if (!controlRef) {
      let latest: Turn | null = null;
      for await (const turn of mesh.turns({ environmentId, sessionId: id }, { signal })) {
        if (executionId === undefined || turn.controlRef.executionId === executionId) latest = turn;
      }
      return latest;
    }
    const turn = await mesh.call("turn.get", { runId: controlRef.runId }, { signal }).catch(nullIf("not_found"));
    const members = [...Object.entries(controlRef), ["sessionId", id], ["executionId", executionId]];
    const wanted = members as [keyof ControlRef, string | undefined][];
    if (turn && wanted.some(([name, value]) => value !== undefined && turn.controlRef[name] !== value)) {
      throw refusal("invalid_argument", "the controlRef or executionId disagrees with the run that it names");
    }
    return turn;
  }

  async function refOf(signal: AbortSignal | undefined, executionId?: string): Promise<ControlRef> {
    const turn = await find(signal, executionId);
    if (!turn) throw refusal("not_found", "the session has no such execution");
    return turn.controlRef;
  }

  const session: AgentSession = {
    id,
    ...(controlRef && { controlRef }),
    async status(options) {
      const status = (await find(options?.signal))?.status ?? null;
      return status === "queued" || status === "starting" ? "pending" : status;
    },
    async *events({ since, executionId, signal } = {}) {
      yield* eventsOf(mesh, (await refOf(signal, executionId)).runId, { lastEventId: since, signal });
    },
    result: async (options) => resultOf(mesh, await refOf(options?.signal), options?.signal),
    async prompt(turn) {
      if ((turn.sessionId ?? id) !== id) throw refusal("invalid_argument", "the turn names another session");
      const ref = await start(mesh, environmentId, { ...turn, sessionId: id });
      controlRef = ref;
      Object.assign(session, { controlRef });
      return resultOf(mesh, ref, turn.signal).finally(() => cancelIfAborted(mesh, ref.runId, turn));
    },
    cancel: async (options) => void (await mesh.cancel((await refOf(options?.signal)).runId, options)),
    ...(claims.retainedControl && { cancelRun: (request, options) => mesh.call("turn.cancel", request, options) }),
    ...answering(mesh, claims),
  };
  return session;
}
