// The turns of a conversation, read from its end backwards.
import type { ListTurnsReply, Turn } from "@agentmesh/client";

export interface History {
  /** Oldest first */
  turns: Turn[];
  /** Where the turns before these begin, if there are any. */
  earlier?: string | undefined;
}

/** Reads a page of turns, newest first. */
export type ReadPage = (cursor: string | undefined) => Promise<ListTurnsReply>;

export const runIdOf = (turn: Turn) => turn.controlRef.runId;

/** Returns a history with at least one earlier turn, if there is one. */
export async function withEarlier({ turns, earlier }: History, read: ReadPage): Promise<History> {
  let page = await read(earlier);
  while (page.turns.length === 0 && page.nextCursor) page = await read(page.nextCursor);
  return { turns: [...page.turns.toReversed(), ...turns], earlier: page.nextCursor };
}

/** Returns a history as it is now, from the same first turn. It reads back only as far as a turn can have changed. */
export async function refreshed(old: History | undefined, read: ReadPage): Promise<History> {
  if (!old?.turns.length) return withEarlier({ turns: [] }, read);
  const places = new Map(old.turns.map((turn, place) => [runIdOf(turn), place]));
  const firstOpen = old.turns.findIndex((turn) => !turn.endedAt);
  const fresh: Turn[] = [];
  let cursor: string | undefined;
  do {
    const page = await read(cursor);
    let settled: number | undefined;
    for (const turn of page.turns) {
      fresh.unshift(turn);
      const place = places.get(runIdOf(turn));
      if (place === 0) return { turns: fresh, earlier: old.earlier };
      // A restore changes every turn from some point on, so it has not reached past one that was and is in force.
      const inForce = place !== undefined && !turn.undone && !old.turns[place]?.undone;
      settled = inForce && (firstOpen < 0 || firstOpen >= place) ? place : undefined;
    }
    if (settled !== undefined) return { turns: [...old.turns.slice(0, settled), ...fresh], earlier: old.earlier };
    cursor = page.nextCursor;
  } while (cursor);
  return { turns: fresh };
}
