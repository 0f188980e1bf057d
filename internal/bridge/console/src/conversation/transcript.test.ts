import assert from "node:assert/strict";
import { test } from "node:test";
import { Transcript } from "./transcript.ts";

const delta = (type, id, text) => ({ type: "message.part.updated", data: { part: { type, id }, delta: text } });
const tool = (status) => ({ type: "message.part.updated", data: { part: { type: "tool", id: "t", state: { status } } } });

function fold(...events) {
  const transcript = new Transcript();
  for (const event of events) transcript.add(event);
  return transcript.blocks.map((block) => `${block.kind} ${block.text ?? block.part?.state.status ?? block.end?.reason ?? block.message}`);
}

test("a tool keeps its place, and the text around it stays apart", () => {
  assert.deepEqual(
    fold(
      delta("reasoning", "r", "hm"),
      delta("text", "a", "one "),
      delta("text", "a", "two"),
      tool("running"),
      delta("text", "a", "three"),
      tool("completed"),
    ),
    ["reasoning hm", "text one two", "tool completed", "text three"],
  );
});

test("a command's two streams are one text, which a warning does not divide", () => {
  const [stderr, warning] = [
    { type: "stderr", data: { delta: "err " } },
    { type: "warning", data: { message: "denied" } },
  ];
  assert.deepEqual(fold(stderr, delta("text", "a", "out "), warning, stderr, { type: "later.kind", data: {} }), [
    "text err out err ",
    "warning denied",
  ]);
});

test("a result withdraws what is still asked, and gives the text that no delta gave", () => {
  const asked = { type: "interaction", data: { request: { id: "ask-1" } } };
  assert.deepEqual(fold(asked, { type: "result", data: { text: "all" } }), ["request withdrawn", "text all"]);
});
