// A mesh that a test may kill. Its sandboxes have Node, the backend "scripted", and a model on loopback.
import { once } from "node:events";
import { existsSync, mkdtempSync, readdirSync, readFileSync, realpathSync, renameSync } from "node:fs";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { dirname } from "node:path";
import type { TestContext } from "node:test";
import { Mesh, type CreateInput } from "@agentmesh/client";
import { eventually, reservePort, run, type Program } from "./harness.ts";

/** Starts a model that speaks Anthropic's API, and bills each call with 600 tokens. It returns the port. */
async function startModel(t: TestContext): Promise<number> {
  const reply = JSON.stringify({ type: "message", usage: { input_tokens: 500, output_tokens: 100 } });
  const server = createServer((request, response) => {
    request.resume();
    response.setHeader("content-type", "application/json").end(reply);
  });
  t.after(() => void server.close().closeAllConnections());
  await once(server.listen(0, "127.0.0.1"), "listening");
  return (server.address() as AddressInfo).port;
}

export async function startMesh(t: TestContext) {
  const data = mkdtempSync(`${process.env.AGENTMESH_DATA}-own-`);
  const [httpPort, natsPort, modelPort] = [await reservePort(t), await reservePort(t), await startModel(t)];
  const node = dirname(dirname(realpathSync(process.execPath)));
  const args = [
    "dev", "--data", data, "--http-port", `${httpPort}`, "--nats-port", `${natsPort}`, ...(node === "/usr" ? [] : ["--share", node]),
    "--agents-dir", `${process.env.AGENTMESH_DATA}/agents`, "--agent", "scripted=scripted-agent resume",
    "--egress-allow-private", `127.0.0.1:${modelPort}`,
  ];
  let program: Program | undefined;
  async function start() {
    // The hook below ends it, since sandboxes outlive a mesh that has not destroyed them.
    program = run({ after: () => undefined }, "agentmesh", args);
    await eventually("the mesh is ready", () => program?.output().includes("agentmesh is ready"));
  }
  async function kill() {
    await program?.kill();
    program = undefined;
  }
  t.after(async () => {
    try {
      if (!program) await start();
      for await (const { id } of mesh.environments()) await mesh.destroy(id);
    } finally {
      await kill();
    }
  });

  await start();
  const { httpUrl: url, token } = JSON.parse(readFileSync(`${data}/dev.json`, "utf8")) as { httpUrl: string; token: string };
  const mesh = new Mesh({ url, token });
  await mesh.call("secret.put", { name: "KEY", value: "the-model-key" });
  const model = { model: "anthropic/any", baseUrl: `http://host.agentmesh.internal:${modelPort}`, apiKeyEnv: "KEY" };
  const scripted: CreateInput = { backend: "scripted", providerOptions: { backend: { model } } };

  /** Kills the sandbox whose workspace has a file, and takes away all that it held. */
  function loseSandboxWith(file: string) {
    const sandboxes = readdirSync(`${data}/sandboxes`).map((name) => `${data}/sandboxes/${name}`);
    const sandbox = sandboxes.find((dir) => existsSync(`${dir}/workspace/${file}`));
    if (!sandbox) throw new Error(`no sandbox has ${file}`);
    process.kill(Number(readFileSync(`${sandbox}/pid`, "utf8")), "SIGKILL");
    renameSync(sandbox, `${data}/lost-${file}`); // A deletion would race with the worker, which writes there.
  }

  return { data, url, token, modelUrl: model.baseUrl, mesh, scripted, start, kill, loseSandboxWith };
}
