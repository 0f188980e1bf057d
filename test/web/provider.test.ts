import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { test } from "node:test";
import { agentProvider, Mesh, type InteractionRequest, type ListProvidersReply } from "@agentmesh/client";
import { all, dev, mesh } from "./harness.ts";

const provider = await agentProvider(mesh, dev.serviceEnv.AGENTMESH_DEFAULT_PROVIDER ?? "");

/** RFC 8785, for the little that these tests hash. */
function digest(value: object): string {
  const sorted = (_: string, member: unknown) =>
    member && typeof member === "object" && !Array.isArray(member) ? Object.fromEntries(Object.entries(member).sort(([a], [b]) => (a < b ? -1 : 1))) : member;
  return "sha256:" + createHash("sha256").update(JSON.stringify(value, sorted)).digest("hex");
}

test("environments have the contract's shape, with absent members left out", async () => {
  const input = { idempotencyKey: "k", metadata: { team: "a" }, signal: AbortSignal.timeout(60_000) };
  const [made, replayed] = [await provider.create(input), await provider.create(input)];
  const got = await provider.get(made.id);
  assert.ok(got);
  assert.deepEqual([made.creation, replayed.creation, replayed.id, "creation" in got, "name" in made], ["created", "replayed", made.id, false, false]);
  assert.deepEqual(await provider.list({ metadata: { team: "a" } }), [{ id: made.id, provider: provider.name, metadata: { team: "a" }, status: "running" }]);
  await made.write?.("a/b.txt", "é");
  assert.deepEqual([await made.read?.("a/b.txt"), await made.exec?.("cat b.txt", { cwd: "a" })], ["é", { exitCode: 0, stdout: "é", stderr: "" }]);
  assert.equal((await provider.validateProfile?.({}))?.ok, true);
  await made.destroy();
  assert.deepEqual([await made.status(), await provider.get(made.id), await provider.get("none"), await provider.list({ metadata: { team: "a" } })], ["stopped", null, null, []]);
  await assert.rejects(agentProvider(mesh, "none"), { code: "invalid_argument" });
});

test("an operation is present exactly when it is claimed", async () => {
  const modest: typeof fetch = async (...request) => {
    const reply = (await (await fetch(...request)).json()) as Partial<ListProvidersReply>;
    for (const { capabilities } of reply.providers ?? []) {
      capabilities.workspace.exec = capabilities.workspace.write = capabilities.streaming.detach = false;
      capabilities.placement = capabilities.branching.checkpoint = capabilities.branching.fork = false;
      delete capabilities.interactions;
      delete capabilities.observation;
      delete capabilities.interactiveTerminal;
    }
    return Response.json(reply);
  };
  const operations = async (client: Mesh) => {
    const environment = await (await agentProvider(client, provider.name)).create({});
    return Object.entries(environment).flatMap(([name, member]) => (typeof member === "function" || member === undefined ? [name] : [])).sort();
  };
  assert.deepEqual(await operations(mesh), [
    "attachTerminal", "checkpoint", "destroy", "dispatch", "exec", "fork", "observe", "placement", "read", "respondToInteraction", "session", "status", "stream", "write",
  ]);
  assert.deepEqual(await operations(new Mesh({ url: dev.httpUrl, token: dev.token, fetch: modest })), ["destroy", "read", "session", "status", "stream"]);
});

test("a session replays, continues, answers and cancels exactly", async () => {
  const environment = await provider.create({ backend: "scripted" });
  const first = await environment.dispatch?.({ sessionId: "s", prompt: "ask bash", interactions: { permission: true } });
  const exact = environment.session?.("s", { controlRef: first?.controlRef });
  const latest = environment.session?.("s");
  assert.ok(first && exact && latest);
  for await (const { normalized } of exact.events()) {
    if (normalized?.type !== "interaction") continue;
    const request = normalized.request as InteractionRequest;
    const command = { binding: { ...request.binding, requestDigest: request.requestDigest }, response: { id: request.id, outcome: "accepted" as const, data: { grant: ["allow_once"] } } };
    assert.equal((await exact.respondToInteraction?.({ operationId: "answer", ...command, commandDigest: digest(command) }))?.status, "accepted");
  }
  const log = await all(exact.events());
  assert.deepEqual(await all(exact.events({ since: log[1]?.id })), log.slice(2));
  assert.deepEqual(await all(environment.stream({ controlRef: first.controlRef, lastEventId: log[1]?.id })), log.slice(2));
  assert.equal((await latest.prompt({ prompt: "history" })).text, "1");
  assert.deepEqual([(await exact.result()).text, await exact.status(), await environment.session?.("none").status()], ["[allowed]", "completed", null]);
  await assert.rejects(all(exact.events({ executionId: "another" })), { code: "invalid_argument" });

  const run = (await environment.dispatch?.({ sessionId: "s", prompt: "sh sleep 600" }))?.controlRef;
  const request = { operationId: "stop", run };
  assert.equal((await latest.cancelRun?.({ ...request, requestDigest: digest(request) }))?.status, "accepted");
  assert.equal((await environment.session?.("s").result())?.success, false);
});

test("aborting a turn cancels it, unless it is detached", async () => {
  const environment = await provider.create({});
  for (const detach of [false, true]) {
    const [controller, sessionId] = [new AbortController(), String(detach)];
    // A detached turn lasts for a period in which no cancel may come. The other ends only by its cancel.
    const prompt = detach ? "sleep 2" : "sleep 600";
    await assert.rejects(async () => {
      for await (const event of environment.stream({ sessionId, prompt, detach, signal: controller.signal })) controller.abort(event);
    });
    assert.equal((await environment.session?.(sessionId).result())?.success, detach);
  }
});
