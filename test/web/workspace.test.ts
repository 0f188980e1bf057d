import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { openAsBlob } from "node:fs";
import { test } from "node:test";
import { agentProvider, Mesh } from "@agentmesh/client";
import { all, dev, mesh, newEnvironment } from "./harness.ts";

const provider = await agentProvider(mesh, "local");
const bytesOf = async (body: ReadableStream<Uint8Array>) => Buffer.from(await new Response(body).arrayBuffer());

test("files and folders stream both ways", async () => {
  const [id, content] = [await newEnvironment(), randomBytes(3 << 20)];
  await mesh.upload(id, "a dir/é & ?.bin", new Blob([content]).stream(), { mode: 0o600 });
  const folder = await mesh.download(id, "a dir");
  assert.equal(folder.folder, true);
  await mesh.upload(id, "copy", await bytesOf(folder.body), { unpack: true });
  const { body, modTime, ...info } = await mesh.download(id, "copy/é & ?.bin");
  assert.ok(modTime instanceof Date);
  assert.deepEqual(info, { folder: false, mode: 0o600, bytes: content.length });
  assert.ok(content.equals(await bytesOf(body)));
  await mesh.upload(id, "empty", "");
  assert.equal((await mesh.download(id, "empty")).bytes, 0);
  await assert.rejects(mesh.download(id, "missing"), { code: "not_found" });
  await assert.rejects(mesh.upload(id, "../outside", content), { code: "invalid_argument" });
});

test("an environment is checkpointed and forked, plainly and durably", async () => {
  const source = await provider.create({});
  assert.ok(source.checkpoint && source.fork && source.workspaceBranching);
  await all(source.stream({ prompt: "echo kept > f" }));
  const plain = await source.checkpoint({ metadata: { step: 1 } });
  const fork = await source.fork(plain, { name: "branch" });
  assert.deepEqual([plain.metadata, fork.name, await fork.read?.("f")], [{ step: 1 }, "branch", "kept\n"]);
  assert.deepEqual((await fork.observe?.())?.placement.verified.value, await fork.placement?.());

  const { checkpoint } = await mesh.call("checkpoint.get", { checkpointId: plain.id });
  const durable = source.workspaceBranching;
  const request = { checkpoint, placement: { kind: "provider" as const }, idempotencyKey: `fork of ${plain.id}` };
  const replies = [await durable.fork(request), await durable.fork(request), await durable.fork({ ...request, name: "other" })];
  assert.deepEqual(replies.map(({ status }) => status), ["created", "replayed", "conflict"]);
  const blocked = await durable.deleteCheckpoint({ kind: "checkpoint", targetId: plain.id, provider: "local" });
  assert.deepEqual(blocked.blockingTargetIds, [fork.id, replies[0]?.environment?.environmentId].sort());
});

test("a page's token shows and undoes a turn, and only what needs the sandbox wakes it", async () => {
  const environmentId = await newEnvironment();
  const { runId } = await mesh.start(environmentId, { prompt: "echo new > f" });
  const { snapshotId } = await mesh.result(runId);
  assert.equal((await all(mesh.snapshots({ environmentId, limit: 1 }))).at(-1)?.id, snapshotId);
  assert.equal((await mesh.stop(environmentId)).status, "stopped");

  const page = new Mesh({ url: dev.httpUrl, token: (await mesh.call("token.create", { environmentId, access: "control" })).token });
  assert.deepEqual((await page.diff({ environmentId, runId })).files.map(({ path, change }) => [path, change]), [["f", "added"]]);
  assert.equal(await (await provider.get(environmentId))?.status(), "stopped");
  await assert.rejects(page.diff({ environmentId: await newEnvironment(), runId }), { code: "permission_denied" });
  const { undoSnapshotId } = await page.restore({ environmentId, beforeRunId: runId });
  assert.deepEqual((await page.files(environmentId)).entries, []);
  await page.restore({ environmentId, snapshotId: undoSnapshotId });

  await mesh.stop(environmentId);
  await mesh.upload(environmentId, "g", "");
  await mesh.stop(environmentId);
  assert.equal(String(await bytesOf((await mesh.download(environmentId, "f")).body)), "new\n");
});

test("an exact process runs on an imported image", async () => {
  const { digest } = await mesh.importImage(await openAsBlob(process.env.AGENTMESH_TEST_IMAGE ?? ""), { name: "shell" });
  assert.ok(provider.exactProcess);
  const metadata = { suite: "web" };
  const exact = await provider.exactProcess.create({
    image: digest, egress: { mode: "blocked" }, maxLifetimeMs: 60_000, resources: { cpu: 1, memoryMb: 64, diskMb: 16 }, metadata, idempotencyKey: "web-exact",
  });
  for (const content of [Buffer.from([0, 255]), randomBytes(1 << 20)]) {
    await exact.writeFile("/tmp/f", content, { mode: 0o640 });
    assert.ok(content.equals(await exact.readFile("/tmp/f", { maxBytes: content.length })));
    await assert.rejects(exact.readFile("/tmp/f", { maxBytes: content.length - 1 }), { code: "too_large" });
  }
  const { pid } = await exact.process.spawn({ executable: "/bin/cat", args: [], cwd: "/", env: {}, stdin: "é", timeoutMs: 0 });
  const found = await exact.process.get(pid);
  assert.ok(found);
  assert.deepEqual([await all(found.stdout()), await found.wait(), await exact.process.get(pid + 1000)], [["é"], { kind: "exit", exitCode: 0 }, null]);
  assert.deepEqual([(await provider.exactProcess.list({ metadata })).length, await provider.get(exact.id)], [1, null]);
  await exact.destroy();
  assert.equal(await provider.exactProcess.get(exact.id), null);
});

test("keys that are not awaited reach a terminal in order", async () => {
  const environment = await provider.create({});
  const { status, terminal } = (await environment.attachTerminal?.({ command: 'read -r line; echo "[$line]"' })) ?? {};
  assert.ok(terminal);
  const line = "the quick brown fox é";
  await Promise.all(Array.from(`${line}\r`, (data) => terminal.input({ data })));
  const frames = await all(terminal.events());
  assert.deepEqual([status, frames.map(({ data }) => data ?? "").join(""), frames.at(-1)?.exitCode], ["attached", `${line}\r\n[${line}]\r\n`, 0]);
  assert.deepEqual(await all(terminal.events({ since: terminal.cursors.latest - 1 })), frames.slice(-1));
  await assert.rejects(mesh.attach({ environmentId: environment.id, terminalSessionId: terminal.ref.terminalSessionId }), { code: "gone" });
});
