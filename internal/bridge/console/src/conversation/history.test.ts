import assert from "node:assert/strict";
import { test } from "node:test";
import { refreshed, withEarlier } from "./history.ts";

const newTurn = (n, endedAt) => ({ controlRef: { runId: `run_${n}` }, endedAt, undone: false });

/** Reads pages of three turns from a list, and counts them. */
function pagesOf(turns) {
  const read = async (cursor = String(turns.length)) => {
    read.count++;
    const from = Math.max(0, Number(cursor) - 3);
    return { turns: structuredClone(turns.slice(from, Number(cursor))).reverse(), nextCursor: from > 0 ? String(from) : undefined };
  };
  return Object.assign(read, { count: 0 });
}

test("a history equals the end of the list, through new turns, ends and restores", async () => {
  for (let seed = 1; seed <= 50; seed++) {
    let state = seed;
    const below = (bound) => (state = (state * 48271) % 2147483647) % bound;
    const turns = Array.from({ length: below(20) }, (_, n) => newTurn(n, "then"));
    const read = pagesOf(turns);
    // Each is the set of turns that were in force at some moment, which a restore can go back to.
    const moments = turns.map((_, n) => turns.slice(0, n));
    let history;
    for (let step = 0; step < 40; step++) {
      const action = below(4);
      if (action === 0) for (let n = below(8); n > 0; n--) turns.push(newTurn(turns.length));
      if (action === 1) for (const turn of turns) turn.endedAt ??= below(2) ? "now" : undefined;
      if (action === 2 && turns.every(({ endedAt }) => endedAt)) {
        moments.push(turns.filter(({ undone }) => !undone));
        const moment = moments[below(moments.length)];
        for (const turn of turns) turn.undone = !moment.includes(turn);
      }
      const first = history?.turns[0];
      history = await refreshed(history, read);
      if (first) assert.equal(history.turns[0].controlRef.runId, first.controlRef.runId, `seed ${seed}`);
      if (action === 3 && history.earlier) history = await withEarlier(history, read);
      assert.deepEqual(history.turns, turns.slice(Number(history.earlier ?? 0)), `seed ${seed}`);
    }
  }
});

test("a long history that has not changed takes one page to refresh", async () => {
  const turns = Array.from({ length: 500 }, (_, n) => newTurn(n, "then"));
  const read = pagesOf(turns);
  await refreshed({ turns }, read);
  assert.equal(read.count, 1);
});
