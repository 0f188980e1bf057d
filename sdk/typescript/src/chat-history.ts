import type { Bridges } from "./bridges.ts";
import { chunksOf, openingFor } from "./chunks.ts";
import type { Turn } from "./contract.ts";
import { nullIf } from "./errors.ts";
import { messageOf, type ChatMessage, type ChatPart } from "./message.ts";

/** How many turns are loaded at once. This leaves two of a browser's six connections to a host free. */
const historyConnections = 4;

export const isOpen = ({ status }: Turn) => status === "queued" || status === "starting" || status === "running";

/**
 * Returns the messages of a session's turns. It leaves out what restores have undone. It also leaves out all that came between
 * two turns for the same message, since a turn that never ran is replaced without a restore. The bridge follows the same rules.
 */
export async function loadHistory(bridges: Bridges, turns: Turn[], signal: AbortSignal | undefined): Promise<ChatMessage[]> {
  const pairs: [question: ChatMessage, answer: ChatMessage][] = [];
  for (let next = 0; next < turns.length; next += historyConnections) {
    const batch = turns.slice(next, next + historyConnections);
    const loading = batch.map(async (turn) => [questionOf(turn), await answerOf(bridges, turn, signal)] as const);
    for (const [question, answer] of await Promise.all(loading)) {
      const replaced = pairs.findIndex(([{ id }]) => id === question.id);
      if (replaced >= 0 && !answer.metadata?.undone) pairs.length = replaced;
      pairs.push([question, answer]);
    }
  }
  return pairs.filter(([, answer]) => !answer.metadata?.undone).flat();
}

async function answerOf(bridges: Bridges, turn: Turn, signal: AbortSignal | undefined): Promise<ChatMessage> {
  const { runId } = turn.controlRef;
  if (isOpen(turn)) return { id: runId, role: "assistant", metadata: { runId }, parts: [] };
  const message = await messageOf(runId, chunksOf(bridges, openingFor(runId), signal)).catch(nullIf("cursor_expired"));
  return message ?? { id: runId, role: "assistant", metadata: { runId, status: turn.status }, parts: [] };
}

/** Returns the id of the message that a turn answers. A turn that no chat started gets one from its run id. */
export function messageIdOf({ turnId, controlRef }: Turn): string {
  const prefix = `${controlRef.sessionId}/`;
  // The turn of an edit or a regenerate has a hash after its message's id.
  return turnId?.startsWith(prefix) ? turnId.slice(prefix.length).replace(/#[a-z2-7]{24}$/, "") : `${controlRef.runId}/prompt`;
}

function questionOf(turn: Turn): ChatMessage {
  const { prompt = "", parts = [{ type: "text", text: prompt }] } = turn;
  return {
    id: messageIdOf(turn),
    role: "user",
    parts: parts.map(({ type, text = "", mediaType = "application/octet-stream", url = "", filename }): ChatPart => {
      return type === "text" ? { type, text } : { type: "file", mediaType, url, ...(filename && { filename }) };
    }),
  };
}
