import type { Bridges } from "./bridges.ts";
import { chunksOf, openingFor } from "./chunks.ts";
import type { Turn } from "./contract.ts";
import { nullIf } from "./errors.ts";
import { messageOf, type ChatMessage, type ChatPart } from "./message.ts";

/** How many turns are loaded at once. This leaves two of a browser's six connections to a host free. */
const historyConnections = 4;

export const isOpen = ({ status }: Turn) => status === "queued" || status === "starting" || status === "running";

/** A turn as a chat has it. */
export type Exchange = [question: ChatMessage, answer: ChatMessage];

/**
 * Returns the turns that a chat shows, with those that restores have undone. It leaves out all that came between two turns for
 * the same message, since a turn that never ran is replaced without a restore. The bridge follows the same rules.
 */
export function branchOf(turns: Turn[]): Turn[] {
  const branch: Turn[] = [];
  const ids: string[] = [];
  for (const turn of turns) {
    const replaced = ids.indexOf(messageIdOf(turn));
    if (replaced >= 0 && !turn.undone) branch.length = ids.length = replaced;
    branch.push(turn);
    ids.push(messageIdOf(turn));
  }
  // A message shows once: with its turn that is in effect, or else with its last.
  const live = new Set(ids.filter((_, i) => !branch[i]?.undone));
  return branch.filter((turn, i) => !turn.undone || (!live.has(messageIdOf(turn)) && ids.lastIndexOf(messageIdOf(turn)) === i));
}

/** Loads the messages of turns. It fetches no answer that is open or undone, or that `has` says the caller has. */
export async function loadExchanges(
  bridges: Bridges,
  turns: Turn[],
  signal: AbortSignal | undefined,
  has: (runId: string) => boolean = () => false,
): Promise<Exchange[]> {
  const load = async (turn: Turn): Promise<Exchange> => {
    const { runId } = turn.controlRef;
    if (isOpen(turn) || turn.undone || has(runId)) return [questionOf(turn), emptyAnswerOf(turn)];
    const answer = await messageOf(runId, chunksOf(bridges, openingFor(runId), signal)).catch(nullIf("cursor_expired"));
    return [questionOf(turn), answer ?? emptyAnswerOf(turn)];
  };
  const exchanges: Exchange[] = [];
  for (let next = 0; next < turns.length; next += historyConnections) {
    exchanges.push(...(await Promise.all(turns.slice(next, next + historyConnections).map(load))));
  }
  return exchanges;
}

/** Returns as much of an answer as the turn's record has, which includes how it has ended. */
function emptyAnswerOf({ controlRef: { runId }, result, undone }: Turn): ChatMessage {
  const { status, reason, error } = result ?? {};
  const metadata = { runId, ...(undone && { undone }), ...(status && { status }), ...(reason && { reason }), ...(error && { error }) };
  return { id: runId, role: "assistant", metadata, parts: [] };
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
