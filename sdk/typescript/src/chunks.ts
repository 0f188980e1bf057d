import { Watchdog, type Bridges } from "./bridges.ts";
import type { ErrorBody } from "./contract.ts";
import { MeshError } from "./errors.ts";
import type { ChatChunk } from "./message.ts";
import { Retry } from "./retry.ts";

/** Four of a bridge's default heartbeats. */
const silenceMs = 60_000;

export interface Opening {
  path: string;
  body?: object;
}

export const openingFor = (runId: string): Opening => ({ path: `/v1/turns/${encodeURIComponent(runId)}/ui` });

/** Yields a UI message stream through its finish, each chunk once, over as many connections as that takes. */
export async function* chunksOf(
  bridges: Bridges,
  opening: Opening,
  signal: AbortSignal | undefined,
): AsyncGenerator<ChatChunk, void> {
  let lastEventId: string | undefined;
  let retry = new Retry(signal, bridges.retryForMs);
  for (;;) {
    try {
      for await (const group of groupsOf(bridges, opening, lastEventId, signal)) {
        lastEventId = group.id;
        for (const chunk of group.chunks) {
          if (chunk.type === "start") {
            // The turn exists, so from here on resume it by its id, and retry without a limit.
            opening = openingFor(chunk.messageId);
            retry = new Retry(signal);
          }
          yield chunk;
          if (chunk.type === "finish") return;
        }
      }
    } catch (error) {
      await retry.after(error);
    }
  }
}

/**
 * Reads one connection, and yields together the chunks of the events that have arrived together. Only an event's last chunk
 * has its id, so the others are held until that one comes. It ends only by throwing.
 */
async function* groupsOf(
  bridges: Bridges,
  { path, body }: Opening,
  lastEventId: string | undefined,
  caller: AbortSignal | undefined,
) {
  const watchdog = new Watchdog(caller, silenceMs);
  try {
    const { response, token, url } = await bridges.send(path, { ...(body && { body }), lastEventId, signal: watchdog.signal });
    const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
    let chunks: ChatChunk[] = [];
    let rest = "";
    for (;;) {
      watchdog.arm(silenceMs);
      const read = await reader?.read().catch((cause: unknown) => {
        throw bridges.failed(url, cause, watchdog.signal);
      });
      watchdog.pause();
      if (!read || read.done) throw bridges.lost(url);
      const frames = (rest + read.value).split("\n\n");
      rest = frames.pop() ?? "";
      const fields = frames.map(fieldsOf);
      const last = fields.findLast(({ id }) => id !== undefined);
      for (const frame of fields) {
        if (frame.event === "error" && frame.data) {
          const { error } = JSON.parse(frame.data) as ErrorBody;
          if (error.retryable) throw bridges.lost(url, new MeshError(error));
          throw error.code === "unauthenticated" ? bridges.tokens.refused(token, error) : new MeshError(error);
        }
        if (frame.data) append(chunks, JSON.parse(frame.data) as ChatChunk);
        if (frame !== last) continue;
        yield { id: frame.id, chunks };
        chunks = [];
      }
    }
  } finally {
    watchdog.close();
  }
}

/** Joins a delta to the one before it. The AI SDK copies its message at each chunk, so a flood of small ones would stall a page. */
function append(chunks: ChatChunk[], chunk: ChatChunk): void {
  const before = chunks.at(-1);
  if (before && "delta" in before && "delta" in chunk && before.id === chunk.id) before.delta += chunk.delta;
  else chunks.push(chunk);
}

/** A bridge puts each field on one line. */
function fieldsOf(frame: string): Partial<Record<"id" | "event" | "data", string>> {
  return Object.fromEntries(frame.split("\n").map((line) => [line.slice(0, line.indexOf(":")), line.slice(line.indexOf(":") + 2)]));
}
