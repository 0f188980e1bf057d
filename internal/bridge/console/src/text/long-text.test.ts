import assert from "node:assert/strict";
import { test } from "node:test";
import { isOverdrawn, LongText, textIn } from "./long-text.ts";

/** Returns a source of whole numbers below a bound, which is the same for the same seed. */
function seeded(seed) {
  return (bound) => (seed = (seed * 48271) % 2147483647) % bound;
}

test("chunks are small, hold the whole text, and divide no character", () => {
  const pieces = [
    "a",
    "word ",
    "\n",
    "\r\n",
    "\r",
    "😀",
    "\x1b[31m",
    "\x1b[0m",
    "x".repeat(3_000),
    "😀".repeat(5_000),
    "line\n".repeat(150),
  ];
  for (let seed = 1; seed <= 30; seed++) {
    const [below, text] = [seeded(seed), new LongText()];
    const streams = { false: "", true: "" };
    let whole = "";
    for (let i = 0; i < 60; i++) {
      const [delta, stderr] = [Array.from({ length: below(5) }, () => pieces[below(pieces.length)]).join(""), below(4) === 0];
      text.append(delta, stderr);
      whole += delta;
      streams[stderr] += delta;
    }
    assert.equal(text.toString(), whole, `seed ${seed}`);
    assert.equal(
      text.chunks
        .flatMap(({ spans }) => spans.filter(({ stderr }) => stderr))
        .map(({ text }) => text)
        .join(""),
      streams.true,
    );
    for (const piece of text.chunks.map(textIn))
      assert.ok(piece.length <= 8_000 && piece.split("\n").length <= 101 && piece.isWellFormed(), `seed ${seed}`);
  }
});

test("a line that fits in a chunk is not cut, however it arrives", () => {
  const whole = `${"x".repeat(150)}\r\n`.repeat(500);
  for (const step of [1, 77, 4_096, whole.length]) {
    const text = new LongText();
    for (let at = 0; at < whole.length; at += step) text.append(whole.slice(at, at + step));
    assert.deepEqual(
      text.chunks.map(textIn).filter((piece) => !piece.endsWith("\r\n")),
      [],
    );
  }
});

test("a colour lasts into later chunks, until it is reset", () => {
  const { chunks } = new LongText(`\x1b[1m\x1b[31m${"red\n".repeat(250)}\x1b[0m${"plain\n".repeat(100)}`);
  assert.deepEqual(
    chunks.map(({ styles }) => styles),
    ["", "\x1b[1m\x1b[31m", "\x1b[1m\x1b[31m", "\x1b[0m"],
  );
});

test("each chunk of a long progress bar is drawn over by the next", () => {
  const { chunks } = new LongText(`${"12% done\r".repeat(3_000)}100%\n`);
  assert.deepEqual(
    chunks.map((chunk, i) => isOverdrawn(chunk, chunks[i + 1])),
    [true, true, true, false],
  );
});

test("text past the limit is dropped from the beginning, and counted", () => {
  const whole = Array.from({ length: 10_000 }, (_, i) => `${i}\n`).join("");
  const text = new LongText(whole, 10_000);
  assert.ok(text.toString().length <= 10_000 && text.toString().length > 9_000);
  assert.equal(text.toString(), whole.slice(text.dropped));
});
