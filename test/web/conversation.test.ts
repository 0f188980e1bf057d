// The client's part in a conversation: interrupting, answering, and listing what there is.
import assert from "node:assert/strict";
import { test } from "node:test";
import { agentProvider } from "@agentmesh/client";
import { all, dev, eventually, mesh, newEnvironment } from "./harness.ts";

const interactions = { question: true, plan: true };
const pending = (runId: string, kind: string) =>
  eventually(`the agent raises a ${kind}`, async () => {
    return (await mesh.call("turn.get", { runId })).pendingInteractions?.find((request) => request.kind === kind);
  });

test("questions and plans are answered, and an answer that does not fit changes nothing", async () => {
  const environmentId = await newEnvironment({ backend: "scripted" });
  const turn = { sessionId: "s", prompt: "todo +read, write\nquestion Who?\nplan Do it", interactions };
  const { runId } = await mesh.start(environmentId, turn, { interactionTimeoutMs: 3_600_000 });
  const question = await pending(runId, "question");
  assert.equal(question.timeoutMs, 3_600_000);
  assert.deepEqual((await all(mesh.turns({ status: "running" }))).map(({ controlRef }) => controlRef.runId), [runId]);
  await assert.rejects(mesh.answer(runId, question.id, { name: "Ada", count: 10 }), { code: "invalid_argument", message: /count/ });
  await mesh.answer(runId, question.id, { name: "Ada", colour: ["red"] });
  await assert.rejects(mesh.decline(runId, question.id), { code: "failed_precondition" });
  await mesh.answer(runId, (await pending(runId, "plan")).id);
  assert.equal((await mesh.result(runId)).text, '[accept {"colour":"red","name":"Ada"}][manual]');
  const todos = (await all(mesh.events(runId))).flatMap((event) => (event.type === "plan.updated" ? event.data.entries : []));
  assert.deepEqual(todos.map(({ status }) => status), ["completed", "pending"]);

  const second = await mesh.start(environmentId, { sessionId: "t", prompt: "question Why?", interactions });
  await mesh.decline(second.runId, (await pending(second.runId, "question")).id);
  assert.equal((await mesh.result(second.runId)).text, "[decline]");
  assert.deepEqual((await all(mesh.sessions({ environmentId, limit: 1 }))).map(({ id }) => id), ["s", "t"]);

  const { total, groups } = await mesh.usageSummary({ groupBy: "model", limit: 1 });
  assert.equal(groups.reduce((turns, group) => turns + group.turns, 0), total.turns);
  const spent = (await all(mesh.usage({ limit: 1 }))).reduce((tokens, turn) => tokens + (turn.usage?.inputTokens ?? 0), 0);
  assert.ok(spent >= 200);
  assert.equal(total.inputTokens, spent);
});

test("a turn interrupts its session, also through the Agent Interface", async () => {
  const environment = await (await agentProvider(mesh, "local")).create({});
  const slow = { sessionId: "s", prompt: "sleep 600" };
  const first = await mesh.start(environment.id, slow);
  const second = await mesh.start(environment.id, slow, { interrupt: true });
  const third = await environment.dispatch?.({ ...slow, interrupt: true });
  assert.equal((await environment.session?.("s").prompt({ prompt: "echo now", interrupt: true }))?.text, "now\n");
  for (const ref of [first, second, third?.controlRef]) assert.equal((await mesh.result(ref?.runId ?? "")).reason, "superseded");
});

test("a webhook at a private address is refused, and leaves nothing to list or to send", async () => {
  await assert.rejects(mesh.putWebhook({ name: "own", url: dev.httpUrl }), { field: "url" });
  assert.deepEqual(await mesh.webhooks(), []);
  await assert.rejects(all(mesh.deliveries({ name: "own" })), { code: "not_found" });
  await assert.rejects(mesh.redeliver("own", "msg_1"), { code: "not_found" });
  await mesh.deleteWebhook("own");
});
