import assert from "node:assert/strict";
import { test } from "node:test";
import { blocksOf } from "./markdown-blocks.ts";

const htmlOf = (text) =>
  blocksOf(text)
    .map(({ html }) => html)
    .join("");

test("each outermost block stands alone, and code that is still arriving is code", () => {
  assert.deepEqual(blocksOf("# Title\n\n- a\n  - b\n\n```go title\nx := 1"), [
    { html: "<h3>Title</h3>\n" },
    { html: "<ul>\n<li>a\n<ul>\n<li>b</li>\n</ul>\n</li>\n</ul>\n" },
    { code: "x := 1", language: "go" },
  ]);
});

test("nothing loads, and only a link to another site can be followed", () => {
  const html = htmlOf(
    '<img src=x> ![cat](https://example.com/?k="1) ![ref][r] [a](javascript:alert(1)) [b](#/secrets) [c](//example.com) main.py\n\n[r]: data:image/png;base64,AA',
  );
  assert.doesNotMatch(html, /<img/);
  assert.deepEqual(html.match(/href="[^"]*"/g), ['href="https://example.com/?k=%221"']);
  assert.match(html, /\[image: cat\]/);
});
