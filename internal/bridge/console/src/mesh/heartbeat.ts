import { MeshError } from "@agentmesh/client";
import { pause } from "../pause.ts";
import type { Connection } from "./context.ts";

const intervalMs = 2_000;
/** A frozen mesh refuses nothing, so only a deadline shows that it is out. */
const deadlineMs = 4_000;

/** Yields whether the mesh answers, every few seconds until the signal is aborted. It throws if the token is refused. */
export async function* heartbeats(connection: Connection, signal: AbortSignal): AsyncGenerator<boolean> {
  for (; !signal.aborted; await pause(intervalMs)) {
    const error: unknown = await ask(connection, AbortSignal.any([signal, AbortSignal.timeout(deadlineMs)])).then(
      () => undefined,
      (e) => e,
    );
    if (signal.aborted) return;
    if (error instanceof MeshError && error.code === "unauthenticated") throw error;
    yield !error || (error instanceof MeshError && !["unavailable", "deadline_exceeded"].includes(error.code));
  }
}

/** Sends the cheapest request that the token allows and that needs a bridge, a coordinator and the store. */
function ask({ once, access: { runId, environmentId } }: Connection, signal: AbortSignal): Promise<unknown> {
  if (runId) return once.call("turn.events", { runId, limit: 1 }, { signal });
  if (environmentId) return once.call("env.get", { environmentId }, { signal });
  return once.call("provider.list", {}, { signal });
}
