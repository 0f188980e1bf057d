import assert from "node:assert/strict";
import { test } from "node:test";
import { readPatch } from "./patch.ts";

const head = "diff --git a/f b/f\n";
const linesOf = (file) => readPatch({ path: "f", change: "modified", ...file }).lines.map((line) => Object.values(line).join(" "));

test("lines get their numbers, also those that look like a patch's own", () => {
  const patch = `${head}--- a/f\n+++ b/f\n@@ -7,2 +7,2 @@\n same\n--- old\n+++ new\n\\ No newline at end of file\n`;
  assert.deepEqual(linesOf({ patch }), ["hunk ⋯", "same same 7 7", "removed -- old 8", "added ++ new 8", "note No newline at end of file"]);
});

test("a change without lines says what it is", () => {
  assert.deepEqual(
    [{ binary: true }, {}, { patch: `${head}old mode 100644\nnew mode 100755\n` }, { patch: `${head}new file mode 100644\n` }].flatMap(
      linesOf,
    ),
    ["note A binary file", "note The change is too large to show.", "note The mode is now 100755.", "note An empty file"],
  );
});
