import assert from "node:assert/strict";
import { test } from "node:test";
import { isForTerminal, runsOf } from "./ansi.ts";

test("output reads as it would in a terminal", () => {
  for (const [output, shown] of [
    ["10%\r50%\r100%\ndone\r\n", "100%\ndone\n"],
    ["last\r", "last"],
    ["\x1b[?25l⠋\x1b[1G\x1b[0Kadded 3 packages\x1b[?25h", "added 3 packages"],
    ["\x1b]0;title\x07a \x1b]8;;https://example.com\x1b\\link\x1b]8;;\x1b\\", "a link"],
    ["|\b/\b-\bok", "ok"],
    ["\x1b(B\x1b[m\x1b=plain\x07", "plain"],
    ["\x1b[38:5:196ma\x1b[38:2::1:2:3mb", "ab"],
    ["cut \x1b[3", "cut "],
    ["<b>&amp;</b> \x1b[1m<i>", "<b>&amp;</b> <i>"],
  ]) {
    assert.equal(
      runsOf(output)
        .map(({ text }) => text)
        .join(""),
      shown,
      JSON.stringify(output),
    );
  }
});

test("styles become the theme's colours or xterm's, and outlast a return", () => {
  const runs = runsOf("\x1b[1;91ma\x1b[0m\x1b[38;5;208mb\x1b[38;5;244mc\x1b[38;2;1;2;3md\n\x1b[32mold\rnew");
  assert.deepEqual(
    runs.map(({ text, color }) => [text, color]),
    [
      ["a", "var(--ansi-red)"],
      ["b", "rgb(255, 135, 0)"],
      ["c", "rgb(128, 128, 128)"],
      ["d\n", "rgb(1, 2, 3)"],
      ["new", "var(--ansi-green)"],
    ],
  );
  assert.equal(runs[0].className, "ansi-bold");
});

test("Markdown with Windows line ends is not taken for a terminal's output", () => {
  assert.deepEqual(["# a\r\nb\r\n", "1%\r2%", "\x1b[1m"].map(isForTerminal), [false, true, true]);
});
