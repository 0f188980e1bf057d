import assert from "node:assert/strict";
import { createHash, randomBytes } from "node:crypto";
import { test } from "node:test";
import { Mesh, MeshChatTransport, type ChatData, type ChatMetadata } from "@agentmesh/client";
import { Chat } from "@ai-sdk/react";
import { DefaultChatTransport, type ChatTransport, type UIMessage } from "ai";
import { all, dev, eventually, gate, mesh, newEnvironment } from "./harness.ts";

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

type Message = UIMessage<ChatMetadata, ChatData>;

/** The text of each message. */
const texts = (messages: UIMessage[]) => messages.map(({ parts }) => parts.map((part) => (part.type === "text" ? part.text.trim() : "")).join(""));
const reloaded = (environmentId: string) => new MeshChatTransport(mesh, environmentId).history("c");
const shell = async (environmentId: string, command: string) => (await mesh.call("env.exec", { environmentId, command })).stdout;
const statuses = async (environmentId: string) => (await all(mesh.turns({ environmentId }))).map(({ status }) => status);

/** A client as a page has it. */
async function scoped(environmentId: string, through = fetch): Promise<Mesh> {
  const { token } = await mesh.call("token.create", { environmentId, access: "control" });
  return new Mesh({ url: dev.httpUrl, token, fetch: through });
}

const transports: Record<string, (environmentId: string) => Promise<ChatTransport<UIMessage>>> = {
  "the mesh's transport": async (environmentId) => new MeshChatTransport(await scoped(environmentId), environmentId),
  "the SDK's own transport": (environmentId) => Promise.resolve(stock(environmentId)),
};

for (const [name, transportFor] of Object.entries(transports)) {
  test(`with ${name}, an edit or a regenerate takes back files and memory, unless that would undo other work`, async () => {
    const environmentId = await newEnvironment({ backend: "scripted" });
    const transport = await transportFor(environmentId);
    const chat = new Chat<UIMessage>({ id: "c", transport });
    const append = (word: string) => `history\nsh echo ${word} >>log; echo " $(cat log | xargs)"`;
    const answers = async () => {
      assert.equal(chat.error, undefined);
      assert.deepEqual(plain(await reloaded(environmentId)), plain(chat.messages));
      return texts(chat.messages.filter(({ role }) => role === "assistant")).map((text) => text.replace(/^\D*(\d)\S*/, "$1"));
    };
    await chat.sendMessage({ text: append("a") });
    await chat.sendMessage({ text: append("b") });
    const before = await answers();
    assert.deepEqual(before, ["0 a", "1 a b"]);
    for (let runs = 3; runs <= 4; runs++) {
      await chat.regenerate();
      assert.deepEqual([await answers(), (await statuses(environmentId)).length], [before, runs]);
    }
    await chat.sendMessage({ text: append("c"), messageId: chat.messages[2]?.id ?? "" });
    assert.deepEqual(await answers(), ["0 a", "1 a c"]);
    await chat.sendMessage({ text: append("d"), messageId: chat.messages[0]?.id ?? "" });
    assert.deepEqual(await answers(), ["0 d"]);

    const kept = plain(chat.messages);
    const refused = async (cause: RegExp, body: object = {}) => {
      await chat.regenerate({ body });
      assert.match(chat.error?.message ?? "", cause);
      assert.deepEqual([plain(await reloaded(environmentId)), await shell(environmentId, "cat log")], [kept, "d\n"]);
    };
    await refused(/timeoutMs/, { turn: { timeoutMs: -1 } });
    await shell(environmentId, "echo mine >notes");
    await refused(/notes.* outside any turn/);
    await shell(environmentId, "rm notes");
    const { runId } = await mesh.start(environmentId, { sessionId: "other", prompt: "say hello" });
    await mesh.result(runId);
    await refused(new RegExp(`${runId} of another session`));

    // A restore from elsewhere shows in the chat, and so does taking that back.
    const { undoSnapshotId } = await mesh.restore({ environmentId, beforeRunId: kept[1]?.id ?? "" });
    const empty = new Chat<UIMessage>({ id: "c", transport, messages: await reloaded(environmentId) });
    await empty.resumeStream();
    assert.deepEqual([empty.status, empty.messages], ["ready", []]);
    await mesh.restore({ environmentId, snapshotId: undoSnapshotId });
    assert.deepEqual(plain(await reloaded(environmentId)), kept);
  });

  test(`with ${name}, a message interrupts, and a large file reaches the agent`, async () => {
    const environmentId = await newEnvironment({ backend: "scripted" });
    const chat = new Chat<UIMessage>({ id: "c", transport: await transportFor(environmentId) });
    const first = chat.sendMessage({ text: "sh echo begun; sleep 600" });
    await eventually("it has begun", () => texts(chat.messages).includes("begun"));
    const content = randomBytes(1 << 20);
    const files = [{ type: "file" as const, filename: "big.bin", mediaType: "application/x-big", url: `data:application/x-big;base64,${content.toString("base64")}` }];
    await chat.sendMessage({ parts: [{ type: "text", text: "sh sha256sum <$(find . -name big.bin)" }, ...files] }, { body: { interrupt: true } });
    await first;
    assert.deepEqual([chat.status, (chat.messages[1]?.metadata as ChatMetadata).reason], ["ready", "superseded"]);
    assert.match(texts(chat.messages)[3] ?? "", new RegExp(createHash("sha256").update(content).digest("hex")));

    const page = new MeshChatTransport(await scoped(environmentId), environmentId);
    const file = (await page.history("c"))[2]?.parts[1];
    assert.ok(file?.type === "file" && file.filename === "big.bin" && file.url.startsWith("attachment:"));
    assert.ok(content.equals(await (await fetch(await page.fileUrl(file))).bytes()));
  });
}

test("a redo whose reply is lost, or that is cut short after its restore, makes one restore and one turn", async () => {
  const environmentId = await newEnvironment();
  let lose = false;
  const losing: typeof fetch = async (...request) => {
    const response = await fetch(...request);
    if (!lose || !response.url.endsWith("/chat")) return response;
    lose = false;
    await response.text();
    throw new TypeError("network error");
  };
  const chat = new Chat<UIMessage>({ id: "c", transport: new MeshChatTransport(await scoped(environmentId, losing), environmentId) });
  const counts = async () => {
    const snapshots = await all(mesh.snapshots({ environmentId }));
    return [texts(chat.messages).at(-1), (await statuses(environmentId)).length, snapshots.filter(({ cause }) => cause === "restore").length];
  };
  await chat.sendMessage({ text: "echo ran >>log; cat log" });
  lose = true;
  await chat.regenerate();
  assert.deepEqual([lose, await counts()], [false, ["ran", 2, 1]]);

  // This is all that a bridge has done if it dies between its two steps.
  await mesh.restore({ environmentId, beforeRunId: chat.lastMessage?.id ?? "", protectOtherWork: true });
  await chat.regenerate();
  assert.deepEqual(await counts(), ["ran", 3, 2]);

  // The SDK's own transport has no key, and two tabs regenerate the same answer.
  const tabs = [0, 1].map(() => new Chat<UIMessage>({ id: "c", transport: stock(environmentId), messages: plain(chat.messages) }));
  await Promise.all(tabs.map((tab) => tab.regenerate({ messageId: chat.lastMessage?.id ?? "" })));
  assert.deepEqual([tabs[0]?.error, plain(tabs[0]?.messages), await counts()], [undefined, plain(tabs[1]?.messages), ["ran", 4, 3]]);
});

test("a stale page's repeat undoes nothing, but saving an earlier message unchanged goes back to it", async () => {
  const environmentId = await newEnvironment();
  const chat = new Chat<UIMessage>({ id: "c", transport: new MeshChatTransport(mesh, environmentId) });
  await chat.sendMessage({ text: "echo one" });
  await chat.sendMessage({ text: "echo two" });
  const stale = (length: number) => {
    return new Chat<UIMessage>({ id: "c", transport: new MeshChatTransport(mesh, environmentId), messages: plain(chat.messages.slice(0, length)) });
  };
  const [repeating, late] = [stale(1), stale(4)];
  await repeating.sendMessage();
  assert.deepEqual([texts(repeating.messages), texts(await reloaded(environmentId)).length], [["echo one", "one"], 4]);
  await chat.sendMessage({ text: "echo one", messageId: chat.messages[0]?.id ?? "" });
  assert.deepEqual(texts(await reloaded(environmentId)), ["echo one", "one"]);
  await late.regenerate();
  assert.match(late.error?.message ?? "", /has gone on without it/);
});

test("an edit undoes just the messages that its page has dropped, and tabs that race make one turn", async () => {
  const environmentId = await newEnvironment();
  const open = async () => {
    const transport = new MeshChatTransport(mesh, environmentId);
    return new Chat<UIMessage>({ id: "c", transport, messages: await transport.history("c") });
  };
  const chat = await open();
  await chat.sendMessage({ text: "echo refused >>log" }, { body: { turn: { timeoutMs: -1 } } });
  await chat.sendMessage({ text: "echo later >>log" });
  await chat.sendMessage({ text: "echo edited >>log", messageId: chat.messages[0]?.id ?? "" });
  assert.deepEqual([chat.error, await shell(environmentId, "cat log")], [undefined, "edited\n"]);

  const tabs = [await open(), await open()];
  await Promise.all(tabs.map((tab) => tab.regenerate()));
  assert.deepEqual([plain(tabs[0]?.messages), await shell(environmentId, "cat log")], [plain(tabs[1]?.messages), "edited\n"]);

  await tabs[0]?.sendMessage({ text: "echo unseen >>log" });
  await chat.regenerate();
  assert.match(chat.error?.message ?? "", /later messages than this page has seen/);
  assert.equal(await shell(environmentId, "cat log"), "edited\nunseen\n");
});

test("an edit stops the open turns, but not if it is refused", async () => {
  const environmentId = await newEnvironment();
  const transport = new MeshChatTransport(mesh, environmentId);
  const chat = new Chat<UIMessage>({ id: "c", transport });
  const begin = async () => {
    void chat.sendMessage({ text: "touch half; while :; do echo more; sleep 0.02; done" });
    await eventually("it has begun", () => chat.lastMessage?.role === "assistant" && texts(chat.messages).at(-1)?.startsWith("more"));
    return chat.messages.at(-2)?.id ?? "";
  };
  const messageId = await begin();
  void chat.sendMessage({ text: "touch queued" });
  await eventually("the second is queued", () => chat.messages.length === 4);
  await chat.sendMessage({ text: "echo edited; ls", messageId });
  assert.deepEqual([chat.status, texts(chat.messages)], ["ready", ["echo edited; ls", "edited"]]);
  assert.deepEqual(plain(await reloaded(environmentId)), plain(chat.messages));

  const second = await begin();
  await mesh.call("env.write", { environmentId, path: "mine", content: "" });
  await chat.sendMessage({ text: "true", messageId: second });
  assert.match(chat.error?.message ?? "", /write or upload to "mine"/);
  assert.deepEqual(await statuses(environmentId), ["cancelled", "cancelled", "completed", "running"]);

  // A message that is still queued is replaced without a restore, and the turn before it goes on.
  chat.messages = await transport.history("c");
  void chat.sendMessage({ text: "echo typo" });
  await eventually("it is queued", () => chat.messages.length === 6);
  const fixed = chat.sendMessage({ text: "echo fixed", messageId: chat.messages[4]?.id ?? "" });
  await eventually("it is replaced", async () => (await statuses(environmentId)).length === 6);
  assert.deepEqual((await statuses(environmentId)).slice(3), ["running", "cancelled", "queued"]);
  await mesh.cancel(chat.messages[3]?.id ?? "");
  await fixed;
  assert.deepEqual(texts(await reloaded(environmentId)).slice(4), ["echo fixed", "fixed"]);
});

test("an environment without snapshots refuses a regenerate, and a file past a limit is refused by name", async () => {
  const { environment } = await mesh.create({ input: {}, snapshots: false });
  const chat = new Chat<UIMessage>({ id: "c", transport: new MeshChatTransport(mesh, environment.id) });
  await chat.sendMessage({ text: "true" });
  await chat.regenerate();
  assert.match(chat.error?.message ?? "", /no snapshots/);
  const sized = (bytes: number) => ({ files: [{ type: "file" as const, mediaType: "text/plain", url: `data:text/plain,${"x".repeat(bytes)}` }] });
  await chat.sendMessage(sized((20 << 20) + 1));
  assert.match(chat.error?.message ?? "", /limit of 20 MiB/);
  const own = new Chat<UIMessage>({ id: "c", transport: stock(environment.id) });
  await own.sendMessage(sized(8 << 20));
  assert.match(own.error?.message ?? "", /limit of 8 MiB; use MeshChatTransport/);
  assert.deepEqual(await statuses(environment.id), ["completed"]);
});

test("questions and plans are parts that their answers replace, and are asked only of a page that can answer", async () => {
  const environmentId = await newEnvironment({ backend: "scripted" });
  const transport = new MeshChatTransport(await scoped(environmentId), environmentId, { canAnswer: ["question", "plan"] });
  const chat = new Chat<Message>({ id: "c", transport });
  const forms = () => chat.lastMessage?.parts.flatMap((part) => (part.type === "data-interaction" ? [part.data] : [])) ?? [];
  const waiting = (n: number) => eventually("it waits", () => (forms()[n]?.state === "open" ? forms()[n]?.id : undefined));
  const sent = chat.sendMessage({ text: "todo >ask, build\nquestion Who?\ntodo +ask, >build\nplan Do it\nquestion Again?" });
  await assert.rejects(transport.answer(await waiting(0), { name: "Ada", count: "2" }), { code: "invalid_argument", message: /count/ });
  await transport.answer(await waiting(0), { name: "Ada", count: 2, sure: true, colour: ["red"] });
  await transport.answer(await waiting(1), { mode: ["manual"] });
  await transport.decline(await waiting(2));
  await sent;
  assert.match(texts(chat.messages)[1] ?? "", /accept {"colour":"red","count":2,"name":"Ada","sure":true}.*\[manual\].*\[decline/s);
  assert.deepEqual(forms().map(({ state, response }) => `${state} ${response?.outcome}`), ["answered accepted", "answered accepted", "answered declined"]);
  const lists = chat.lastMessage?.parts.flatMap((part) => (part.type === "data-plan" ? [part.data.entries.map(({ status }) => status)] : []));
  assert.deepEqual(lists, [["completed", "in_progress"]]);

  await chat.sendMessage({ text: "question Late?" }, { body: { interactionTimeoutMs: 50 } });
  assert.deepEqual(forms().map(({ state }) => state), ["expired"]);
  await chat.sendMessage({ text: "question Unseen?" }, { body: { canAnswer: ["permission"] } });
  assert.deepEqual([chat.status, forms()], ["ready", []]);
  assert.deepEqual(plain(await reloaded(environmentId)), plain(chat.messages));
});

test("a chat that is followed gets other tabs' messages, queued answers and undos, and loses a refused message", async (t) => {
  const environmentId = await newEnvironment();
  const tab = async (keepUndone = false) => {
    const transport = new MeshChatTransport(await scoped(environmentId), environmentId);
    const chat = new Chat<Message>({ id: "c", transport, messages: await transport.history("c", { keepUndone }) });
    const leaving = new AbortController();
    const following = transport.follow(chat, { keepUndone, everyMs: 50, signal: leaving.signal });
    t.after(() => (leaving.abort(), following));
    return chat;
  };
  const reads = (chat: Chat<Message>, ...answers: string[]) => eventually(`the answers are ${answers.join()}`, () => {
    const own = chat.messages.filter(({ role }) => role === "assistant");
    return texts(own).map((text, i) => (own[i]?.metadata?.undone ? "undone" : text)).join() === answers.join();
  });
  const [first, second] = [await tab(), await tab(true)];
  void first.sendMessage({ text: `echo one; ${gate("a")}` });
  await reads(second, "one");
  void second.sendMessage({ text: `echo two; ${gate("b")}` });
  await reads(first, "one", "");
  const tabs = [first, second, await tab()];
  await shell(environmentId, "touch a");
  for (const chat of tabs) await reads(chat, "one", "two");
  await shell(environmentId, "touch b");
  const ended = () => eventually("all have the end", () => tabs.every((chat) => chat.status === "ready" && chat.lastMessage?.metadata?.status));
  await ended();

  await first.sendMessage({ text: "refused" }, { body: { turn: { timeoutMs: -1 } } });
  await eventually("the refused message has gone", () => first.messages.length === 4);
  const { undoSnapshotId } = await mesh.restore({ environmentId, beforeRunId: first.lastMessage?.id ?? "" });
  await Promise.all([reads(first, "one"), reads(second, "one", "undone")]);
  await mesh.restore({ environmentId, snapshotId: undoSnapshotId });
  for (const chat of tabs) await reads(chat, "one", "two");

  // A tab may edit what it has only heard of, and an edit leaves no undone message behind.
  void second.sendMessage({ text: `echo edited; ${gate("c")}`, messageId: second.messages[2]?.id ?? "" });
  for (const chat of tabs) await reads(chat, "one", "edited");
  await shell(environmentId, "touch c");
  await ended();
  for (const chat of tabs) assert.deepEqual(plain(chat.messages), plain(await reloaded(environmentId)));

  const stranger = new MeshChatTransport(await scoped(await newEnvironment()), environmentId);
  await assert.rejects(stranger.follow(first), { code: "permission_denied" });
});

test("a followed chat holds one stream, however many of its messages are queued", async (t) => {
  const environmentId = await newEnvironment();
  const streams: AbortSignal[] = [];
  const noting: typeof fetch = (url, init) => {
    if (/\/(chat|ui)$/.test(url as string) && init?.signal) streams.push(init.signal);
    return fetch(url, init);
  };
  const transport = new MeshChatTransport(new Mesh({ url: dev.httpUrl, token: dev.token, fetch: noting }), environmentId);
  const chat = new Chat<Message>({ id: "c", transport });
  const leaving = new AbortController();
  const following = transport.follow(chat, { signal: leaving.signal });
  t.after(() => (leaving.abort(), following));
  const answers = () => chat.messages.filter(({ role }) => role === "assistant");

  for (const text of [`echo one; ${gate("a")}`, "echo two", `echo three; ${gate("b")}`]) void chat.sendMessage({ text });
  await eventually("all are turns", () => answers().length === 3);
  await eventually("one stream is left", () => streams.filter(({ aborted }) => !aborted).length === 1);
  await shell(environmentId, "touch a");
  await eventually("the last answer streams", () => texts(chat.messages).at(-1) === "three");
  await transport.stop("c");
  await eventually("all have ended", () => answers().every(({ metadata }) => metadata?.status));
  assert.deepEqual(plain(chat.messages), plain(await reloaded(environmentId)));
});

test("a failed turn keeps its error in the history, even when its log is gone", async () => {
  const environmentId = await newEnvironment();
  const chat = new Chat<Message>({ id: "c", transport: new MeshChatTransport(mesh, environmentId) });
  await chat.sendMessage({ text: "exit 3" });
  const withoutLogs: typeof fetch = async (url, init) => {
    return String(url).endsWith("/ui") ? Response.json({ error: { code: "cursor_expired" } }, { status: 410 }) : fetch(url, init);
  };
  for (const through of [fetch, withoutLogs]) {
    const [, answer] = await new MeshChatTransport(await scoped(environmentId, through), environmentId).history("c");
    assert.deepEqual([answer?.metadata?.status, answer?.metadata?.reason, answer?.metadata?.error], ["failed", "exit", chat.error?.message]);
  }
});

test("deltas that arrive together reach the AI SDK as one", async () => {
  const environmentId = await newEnvironment({ backend: "scripted" });
  await mesh.result((await mesh.start(environmentId, { sessionId: "c", prompt: "think hm\nsh seq 2000" })).runId);
  const chunks = await all((await new MeshChatTransport(mesh, environmentId).reconnectToStream({ chatId: "c" })) ?? new ReadableStream<never>());
  const deltas = chunks.flatMap((chunk) => (chunk.type === "text-delta" ? [chunk.delta] : []));
  assert.equal(deltas.join(""), Array.from({ length: 2000 }, (_, i) => `${i + 1}\n`).join(""));
  assert.ok(deltas.length < 200, `there are ${deltas.length} deltas`);
});
