import assert from "node:assert/strict";
import { test } from "node:test";
import { Mesh, MeshChatTransport } from "@agentmesh/client";
import { Chat } from "@ai-sdk/react";
import { DefaultChatTransport, type ChatTransport, type UIMessage } from "ai";
import { all, dev, eventually, mesh, newEnvironment } from "./harness.ts";

const plain = <Value>(value: Value) => JSON.parse(JSON.stringify(value)) as Value;

function stock(environmentId: string, through = fetch): ChatTransport<UIMessage> {
  return new DefaultChatTransport({ api: `${dev.httpUrl}/v1/environments/${environmentId}/chat`, headers: { authorization: `Bearer ${dev.token}` }, fetch: through });
}

/** A fetch whose first stream breaks, as a lost network does, when so many bytes of it have been read. */
function breakingAt(bytes: number): typeof fetch {
  let broken = false;
  return async (...request) => {
    const response = await fetch(...request);
    if (broken || response.headers.get("content-type") !== "text/event-stream") return response;
    broken = true;
    const pieces = [(await response.bytes()).slice(0, bytes)];
    const pull = async (controller: ReadableStreamDefaultController) => {
      if (pieces.length > 0) return controller.enqueue(pieces.pop());
      await new Promise(setImmediate); // An error discards what its readers have queued.
      controller.error(new TypeError("network error"));
    };
    return new Response(new ReadableStream({ pull }, { highWaterMark: 0 }), response);
  };
}

async function answer(chat: Chat<UIMessage>, transport: MeshChatTransport, approved: boolean): Promise<void> {
  const waiting = () => chat.lastMessage?.parts.find((part) => part.type === "dynamic-tool" && part.state === "approval-requested");
  const { approval } = await eventually("a tool waits", waiting);
  await transport.approve(approval.id, approved);
  await eventually("the answer shows", () => waiting()?.approval.id !== approval.id);
}

// A user reloads the page, or loses the connection, while an answer is streaming.
test("the AI SDK builds the same message after a reload or a break at any event", async () => {
  const environmentId = await newEnvironment({ backend: "scripted" });
  const transport = new MeshChatTransport(mesh, environmentId);
  const chat = new Chat<UIMessage>({ id: "c", transport });
  const sent = chat.sendMessage({ text: "think a\nthink é\nsay one \nsay 🙂\nask bash\nthink more\nask rm\nask2 edit\nprint not JSON\nsay end" });
  for (const approved of [true, false, true, true]) await answer(chat, transport, approved);
  await sent;
  const unbroken = plain(chat.messages);
  const outline = unbroken[1]?.parts.map((part) => (part.type === "dynamic-tool" ? `${part.toolName} ${part.state}` : part.type));
  assert.deepEqual(outline?.slice(0, 8), ["reasoning", "text", "bash output-available", "text", "reasoning", "rm output-denied", "text", "edit output-available"]);
  assert.deepEqual(plain(await new MeshChatTransport(mesh, environmentId).history("c")), unbroken);

  const stream = Buffer.from(await (await fetch(`${dev.httpUrl}/v1/turns/${unbroken[1]?.id}/ui?token=${dev.token}`)).bytes());
  const ends = [...stream.toString("latin1").matchAll(/\n\n/g)].map(({ index }) => index + 2);
  const partials = new Set<string>();
  for (const bytes of ends.flatMap((end) => [end - 5, end])) {
    // A page gets this far, and is reloaded with what it had saved, or with only the question.
    const lost = new Chat<UIMessage>({ id: "c", transport: stock(environmentId, breakingAt(bytes)), messages: unbroken.slice(0, 1) });
    await lost.resumeStream();
    partials.add(JSON.stringify(lost.messages));
    for (const [messages, through] of [[lost.messages, stock(environmentId)], [lost.messages, transport], [unbroken.slice(0, 1), transport]] as const) {
      const reloaded = new Chat<UIMessage>({ id: "c", transport: through, messages: plain(messages) });
      await reloaded.resumeStream();
      assert.deepEqual(plain(reloaded.messages), unbroken, `a reload after ${bytes} bytes`);
    }
    // With the mesh's transport, the page does not even notice a break.
    const mended = new MeshChatTransport(new Mesh({ url: dev.httpUrl, token: dev.token, fetch: breakingAt(bytes) }), environmentId);
    const steady = new Chat<UIMessage>({ id: "c", transport: mended, messages: unbroken.slice(0, 1) });
    await steady.resumeStream();
    assert.deepEqual(plain(steady.messages), unbroken, `a break after ${bytes} bytes`);
  }
  assert.ok(partials.size > 25, `only ${partials.size} states were reloaded from`);
});

test("the SDK's own transport runs a message once, and reports a failure", async () => {
  const environmentId = await newEnvironment();
  const chat = new Chat<UIMessage>({ id: "a chat/1", transport: stock(environmentId) });
  await chat.resumeStream();
  assert.deepEqual([chat.status, chat.messages], ["ready", []]);
  await chat.sendMessage({ text: "echo ran >> runs; cat runs; echo oh >&2; exit 3" });
  assert.match(chat.error?.message ?? "", /status 3/);
  const again = new Chat<UIMessage>({ id: chat.id, transport: stock(environmentId), messages: chat.messages.slice(0, 1) });
  await again.sendMessage();
  assert.deepEqual(plain(again.messages), plain(chat.messages));
  assert.deepEqual(plain(await new MeshChatTransport(mesh, environmentId).history(chat.id)), plain(chat.messages));
  await again.regenerate();
  assert.match(again.error?.message ?? "", /send a new message/);
  assert.equal((await all(mesh.turns({ environmentId }))).length, 1);
});

test("leaving does not cancel, and stop does, even at once and with a tool waiting", async () => {
  const environmentId = await newEnvironment({ backend: "scripted" });
  const transport = new MeshChatTransport(mesh, environmentId);
  const left = new Chat<UIMessage>({ id: "c", transport });
  void left.sendMessage({ text: "ask bash" });
  await eventually("the tool waits", () => JSON.stringify(left.messages).includes("approval-requested"));
  await left.stop();

  const chat = new Chat<UIMessage>({ id: "c", transport, messages: await transport.history("c") });
  const resumed = chat.resumeStream();
  await eventually("it still waits", () => JSON.stringify(chat.messages).includes("approval-requested"));
  await transport.stop("c");
  await resumed;
  assert.deepEqual(chat.lastMessage?.parts.map((part) => part.type === "dynamic-tool" && part.state), ["output-denied"]);

  const sent = chat.sendMessage({ text: "sh sleep 600" });
  await eventually("it is sent", () => chat.status !== "ready");
  await transport.stop("c");
  await sent;
  assert.deepEqual((await all(mesh.turns({ environmentId }))).map(({ status }) => status), ["cancelled", "cancelled"]);
});
