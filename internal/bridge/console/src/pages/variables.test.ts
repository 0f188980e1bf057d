import assert from "node:assert/strict";
import { test } from "node:test";
import { parseVariables } from "./variables.ts";

test("a .env file is read as people save it", () => {
  const file =
    '\ufeff# keys\r\nexport A = 1 # one\r\n\r\nB="two\\nlines \\"q\\"" # note\r\nC=\'a #b \\n\'\r\nURL=https://x/?a=b#c\r\nEMPTY=\r\n__proto__=p\u00a0\r\n';
  assert.deepEqual(Object.entries(parseVariables(file)), [
    ["A", "1"],
    ["B", 'two\nlines "q"'],
    ["C", "a #b \\n"],
    ["URL", "https://x/?a=b#c"],
    ["EMPTY", ""],
    ["__proto__", "p"],
  ]);
  assert.equal(parseVariables(" \n# none\n"), undefined);
});

test("a line that cannot be read is named, and its value is not", () => {
  for (const line of ["hush", '{"A": "hush"}', "1A=hush", "MY KEY=hush", 'B="hush', "B='hush'x", "A=hush"]) {
    assert.throws(
      () => parseVariables(`A=1\n${line}`),
      ({ message }) => message.startsWith("Line 2 ") && !message.includes("hush"),
      line,
    );
  }
});
