import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { cpSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { test } from "node:test";
import { Mesh, MeshChatTransport, type MeshError } from "@agentmesh/client";
import { dev, eventually, mesh, newEnvironment, root, scratch } from "./harness.ts";

test("the README's command packs a client that installs and works", (t) => {
  const [checkout, app] = [scratch(t), scratch(t)];
  for (const name of [".npmrc", "package.json", "tsconfig.json", "sdk"]) {
    cpSync(`${root}/${name}`, `${checkout}/${name}`, { recursive: true, filter: (path) => !path.endsWith("/dist") });
  }
  symlinkSync(`${root}/node_modules`, `${checkout}/node_modules`); // This stands for npm ci.
  const pack = /`npm ci && (npm pack.*?)`/.exec(readFileSync(`${root}/sdk/typescript/README.md`, "utf8"))?.[1];
  assert.ok(pack);
  execFileSync("sh", ["-c", `${pack} --offline --silent`], { cwd: checkout });

  writeFileSync(`${app}/package.json`, '{"type": "module"}');
  execFileSync("sh", ["-c", `npm install --offline --silent ${checkout}/*.tgz`], { cwd: app });
  writeFileSync(
    `${app}/main.ts`,
    `import { Mesh, textOf } from "@agentmesh/client";
     const mesh = new Mesh(${JSON.stringify({ url: dev.httpUrl, token: dev.token })});
     const { environment } = await mesh.create({ input: {} });
     for await (const event of mesh.stream(environment.id, { prompt: "echo packed" })) console.log(textOf(event));
     // @ts-expect-error The request is typed.
     export const wrong = () => mesh.call("turn.get", { run: "" });`,
  );
  const exec = (command: string, ...args: string[]) => execFileSync(command, args, { cwd: app, encoding: "utf8" }).trim();
  exec(`${root}/node_modules/.bin/tsc`, "--strict", "--module", "nodenext", "--target", "es2022", "main.ts");
  assert.equal(exec("node", "main.js"), "packed");
  assert.equal(exec("npm", "ls", "--all", "--parseable").split("\n").length, 2, "it brings no dependency");
});

test("a file keeps its time", async () => {
  const [environmentId, modTime] = [await newEnvironment(), new Date("2001-02-03T04:05:06.789Z")];
  await mesh.upload(environmentId, "f", "content", { modTime });
  const download = await mesh.download(environmentId, "f");
  assert.deepEqual([await new Response(download.body).text(), download.modTime], ["content", modTime]);
});

test("a full disk is reported at once, and is no lost connection", async () => {
  const error = { code: "unavailable", message: "the disk is full", retryable: true, details: { retryAfterMs: 5_000 } };
  const seen: unknown[] = [];
  const answer = () => (seen.push("attempt"), Promise.resolve(Response.json({ error }, { status: 503 })));
  const client = new Mesh({ url: dev.httpUrl, token: dev.token, retryForMs: 1_000, fetch: answer, onConnection: (up) => seen.push(up) });
  await assert.rejects(client.upload("env", "f", "content"), /the disk is full/);
  assert.deepEqual(seen, ["attempt"]);
});

test("a call that lacks a worker is retried at the same bridge, which counts as connected", async () => {
  const error = { code: "unavailable", message: "start a worker", retryable: true, details: { reason: "no_worker" } };
  const seen: unknown[] = [];
  const answer: typeof fetch = (url) => {
    const attempt = seen.push(new URL(url as string).host);
    if (attempt === 1) return Promise.reject(new TypeError("fetch failed"));
    return Promise.resolve(attempt < 6 ? Response.json({ error }, { status: 503 }) : Response.json({ content: "read" }));
  };
  const client = new Mesh({ url: ["http://a.invalid", "http://b.invalid"], token: "t", fetch: answer, onConnection: (up) => seen.push(up) });
  assert.deepEqual(await client.call("env.read", { environmentId: "env", path: "f" }), { content: "read" });
  assert.deepEqual(seen, ["a.invalid", false, "b.invalid", true, "b.invalid", "b.invalid"]);
});

test("a chat's later answer replaces one that is still being repeated", async () => {
  const environmentId = await newEnvironment({ backend: "scripted" });
  const { runId } = await mesh.start(environmentId, { prompt: "ask rm", interactions: { permission: true } });
  const request = await eventually("the agent asks", async () => (await mesh.call("turn.get", { runId })).pendingInteractions?.[0]);
  let down = true;
  const flaky: typeof fetch = (url, init) => (down ? Promise.reject(new Error("down")) : fetch(url, init));
  const transport = new MeshChatTransport(new Mesh({ url: dev.httpUrl, token: dev.token, fetch: flaky }), environmentId);
  const allowed = transport.approve(`${runId}/${request.id}`).catch((error: unknown) => (error as MeshError).code);
  const denied = transport.approve(`${runId}/${request.id}`, false);
  const outcome = await Promise.race([allowed, denied]);
  down = false;
  await denied;
  assert.deepEqual([outcome, (await mesh.result(runId)).text], ["outcome_unknown", "[rejected]"]);
});
