import assert from "node:assert/strict";
import { test } from "node:test";
import { Mesh, MeshChatTransport, textOf, type TurnEvent } from "@agentmesh/client";
import { all, dev, eventually, gate, mesh, newEnvironment, open, startBridge, textIn } from "./harness.ts";
import { startNginx } from "./nginx.ts";

const access = { url: dev.httpUrl, token: dev.token };

/** A WebSocket that notes its connections and what they send. */
function spy() {
  const seen = { sockets: [] as WebSocket[], sent: [] as string[] };
  class Spy extends WebSocket {
    constructor(url: string | URL) {
      super(url);
      seen.sockets.push(this);
    }
    override send(frame: string): void {
      seen.sent.push((JSON.parse(frame) as { type: string }).type);
      super.send(frame);
    }
  }
  return { ...seen, WebSocket: Spy };
}

test("a call whose reply is lost is sent again with the same key", async () => {
  let calls = 0;
  const lossy: typeof fetch = async (...request) => {
    const response = await fetch(...request);
    if (++calls % 3 === 0) return response;
    await response.text();
    if (calls % 3 === 1) throw new TypeError("fetch failed");
    return new Response("<h1>Bad Gateway</h1>", { status: 502 });
  };
  const client = new Mesh({ ...access, fetch: lossy });
  const environmentId = (await client.create({ input: { name: "lossy" } })).environment.id;
  await client.result((await client.start(environmentId, { prompt: "echo turn >> runs" })).runId);
  assert.equal((await client.call("env.exec", { environmentId, command: "echo exec >> runs; cat runs" })).stdout, "turn\nexec\n");
  assert.deepEqual([calls, (await all(mesh.environments({ name: "lossy" }))).length], [9, 1]);
});

test("refusals are typed, and are not retried", async () => {
  await assert.rejects(mesh.create({ input: { resources: { gpu: "a100" } } }), { name: "MeshError", code: "unsupported", field: "input.resources.gpu" });
  await assert.rejects(all(mesh.events("run_none")), { code: "not_found" });
  let asked = 0;
  for (const token of ["wrong", () => `wrong ${++asked}`]) {
    await assert.rejects(all(new Mesh({ ...access, token }).events("run_none")), { code: "unauthenticated" });
  }
  assert.equal(asked, 3);
  await assert.rejects(new Mesh({ ...access, token: () => Promise.reject(new Error("signed out")) }).call("provider.list", {}), /signed out/);
  await assert.rejects(all(mesh.watch({ signal: AbortSignal.timeout(50) })), { name: "TimeoutError" });
  assert.throws(() => new Mesh({ ...access, url: "nats://127.0.0.1:4222" }), { code: "invalid_argument" });
});

for (const [name, WebSocket] of [["a socket", undefined], ["long polls", null]] as const) {
  test(`streams over ${name} resume on another bridge`, async (t) => {
    const bridges = [await startBridge(t), await startBridge(t)];
    const client = new Mesh({ ...access, url: bridges.map(({ url }) => url), WebSocket, retryForMs: 1000 });
    const environmentId = await newEnvironment();
    const { runId } = await client.start(environmentId, { prompt: `echo one; ${gate("go")}; seq 50000` });
    const statuses = (async () => {
      const seen: string[] = [];
      for await (const { type, data } of client.watch({ maxAgeMs: 60_000 })) {
        if (type === "agentmesh.turn.status.v1" && data.controlRef.runId === runId && seen.push(data.status) === 4) break;
      }
      return seen;
    })();
    const log: TurnEvent[] = [];
    for await (const event of client.events(runId)) {
      log.push(event);
      if (textOf(event) !== "one\n") continue;
      await bridges[0]?.kill();
      await open(environmentId, "go");
    }
    assert.deepEqual(log, await all(mesh.events(runId)));
    assert.deepEqual(await statuses, ["queued", "starting", "running", "completed"]);
    await bridges[1]?.kill();
    await assert.rejects(client.call("provider.list", {}), { code: "unavailable" });
  });
}

test("many turns share few sockets, which close after the last", async () => {
  const { runId } = await mesh.start(await newEnvironment(), { prompt: "echo out" });
  const { sockets, WebSocket } = spy();
  const client = new Mesh({ ...access, WebSocket });
  const results = await Promise.all(Array.from({ length: 150 }, () => client.result(runId)));
  assert.deepEqual([new Set(results.map(({ text }) => text)), sockets.length], [new Set(["out\n"]), 2]);
  await eventually("they close", () => sockets.every(({ readyState }) => readyState === WebSocket.CLOSED));
});

test("a slow reader stops its stream, and misses nothing", async () => {
  const { runId } = await mesh.start(await newEnvironment(), { prompt: "head -c 12000000 /dev/zero | tr '\\0' x" });
  const { sockets, WebSocket } = spy();
  const events = new Mesh({ ...access, WebSocket }).events(runId);
  await events.next();
  await eventually("the socket is let go", () => sockets[0]?.readyState === WebSocket.CLOSED);
  assert.equal(textIn(await all(events)).length, 12_000_000);
  assert.ok(sockets.length > 1);
});

// The turn's length is the subject: it outlasts several tokens, which the client renews as it reads.
test("2 s tokens carry a 10 s turn", async () => {
  const environmentId = await newEnvironment();
  const { runId } = await mesh.start(environmentId, { sessionId: "c", prompt: "for n in $(seq 20); do echo $n; sleep 0.5; done" });
  const token = () => mesh.call("token.create", { environmentId, ttlMs: 2000 });
  const { sockets, sent, WebSocket } = spy();
  const chat = await new MeshChatTransport(new Mesh({ ...access, token }), environmentId).reconnectToStream({ chatId: "c" });
  assert.ok(chat);
  const [renewed, polled, chunks] = await Promise.all([
    all(new Mesh({ ...access, token, WebSocket }).events(runId)),
    all(new Mesh({ ...access, token, WebSocket: null }).events(runId)),
    all(chat),
    assert.rejects(all(new Mesh({ ...access, token: (await token()).token }).events(runId)), { details: { reason: "token_expired" } }),
  ]);
  const log = await all(mesh.events(runId));
  assert.deepEqual([renewed, polled, chunks.map((chunk) => (chunk.type === "text-delta" ? chunk.delta : "")).join("")], [log, log, textIn(log)]);
  assert.ok(sent.filter((type) => type === "auth").length > sockets.length, "no token was renewed on an open socket");
});

// The turn goes on only once every reader has its first line, which a buffer would hold back for good.
// It is then silent for longer than nginx's idle limit.
test("streams pass a buffering nginx at once, and outlast its idle limit", async (t) => {
  const url = await startNginx(t, (await startBridge(t, "--heartbeat", "1s")).url);
  const environmentId = await newEnvironment();
  const { runId } = await mesh.start(environmentId, { prompt: `${gate("open")}; date +at%s%3N; ${gate("seen")}; sleep 10; echo end` });
  const delays: number[] = [];
  const note = async (text: string) => {
    const printed = /at(\d{13})/.exec(text)?.[1];
    if (printed && delays.length < 3 && delays.push(Date.now() - Number(printed)) === 3) await open(environmentId, "seen");
  };
  const responses = await Promise.all(["events", "ui"].map((route) => fetch(`${url}/v1/turns/${runId}/${route}?token=${dev.token}`)));
  const streams = responses.map(async ({ body, headers }) => {
    assert.match(headers.get("cache-control") ?? "", /no-store, no-transform/);
    let whole = "";
    for await (const text of body?.pipeThrough(new TextDecoderStream()) ?? []) {
      whole += text;
      await note(text);
    }
    return whole;
  });
  const { sockets, WebSocket } = spy();
  const log: TurnEvent[] = [];
  for await (const event of new Mesh({ ...access, url, WebSocket }).events(runId)) {
    if (log.push(event) === 1) await open(environmentId, "open");
    await note(textOf(event));
  }
  const [events = "", ui = ""] = await Promise.all(streams);
  t.diagnostic(`from the sandbox to the readers in ${delays.join(", ")} ms`);
  assert.deepEqual([...events.matchAll(/^id: (.*)/gm)].map(([, id]) => id), log.map(({ id }) => id));
  assert.ok(ui.endsWith("data: [DONE]\n\n") && [events, ui].every((text) => text.split(": heartbeat\n\n").length > 8));
  assert.equal(sockets.length, 1);
});
