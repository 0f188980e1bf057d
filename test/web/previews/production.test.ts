// Previews as docs/operating/previews.md sets them up. Two bridges and a worker are processes that know only of NATS.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { test, type TestContext } from "node:test";
import { screenshot } from "../browser.ts";
import { dev, eventually, mesh, reservePort, root, run, scratch, type Program } from "../harness.ts";
import { runNginx } from "../nginx.ts";
import { checkIsolation, startSite } from "./site.ts";
import { newTab, shows } from "./viewer.ts";
import { ViteApp } from "./vite.ts";

const domain = new URL(dev.serviceEnv.AGENTMESH_PREVIEW_DOMAIN ?? "");

/** One of the mesh's programs, which can be killed and started again at the same addresses. */
class Role {
  #program: Program | undefined;
  readonly #run: () => Program;
  readonly #adminPort: number;

  constructor(t: TestContext, adminPort: number, name: string, flags: string[]) {
    this.#adminPort = adminPort;
    this.#run = () => run(t, name, ["--admin-addr", `127.0.0.1:${adminPort}`, ...flags], { ...dev.serviceEnv, HOME: scratch(t) });
  }

  async start(): Promise<void> {
    const program = (this.#program = this.#run());
    await eventually("the program is ready", () => program.output().includes("is ready"));
  }

  async kill(): Promise<void> {
    await this.#program?.kill();
  }

  async metric(series: string): Promise<number> {
    const lines = (await (await fetch(`http://127.0.0.1:${this.#adminPort}/metrics`)).text()).split("\n");
    return Number(lines.find((line) => line.startsWith(`agentmesh_${series} `))?.split(" ")[1] ?? 0);
  }
}

/** Starts nginx with the block that the docs show, and returns a function that reads its logs. */
async function startDocumentedNginx(t: TestContext, bridgePorts: number[]): Promise<() => string> {
  const dir = scratch(t);
  const certificate = ["-subj", "/CN=previews", "-addext", `subjectAltName=DNS:*.${domain.hostname}`, "-out", "previews.pem", "-keyout", "previews-key.pem"];
  execFileSync("openssl", ["req", "-x509", "-nodes", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", ...certificate], { cwd: dir, stdio: "pipe" });
  let block = /```nginx\n(.*?)```/s.exec(readFileSync(`${root}/docs/operating/previews.md`, "utf8"))?.[1] ?? "";
  for (const [documented, here] of Object.entries({
    "listen 443": `listen 127.0.0.1:${domain.port}`,
    "example.net": domain.hostname,
    "10.0.0.11:8080": `127.0.0.1:${bridgePorts[0]}`,
    "10.0.0.12:8080": `127.0.0.1:${bridgePorts[1]}`,
    "/etc/nginx": dir,
    "/var/log/nginx": dir,
  })) {
    assert.ok(block.includes(documented), `the docs no longer have ${documented}`);
    block = block.replaceAll(documented, here);
  }
  await runNginx(t, Number(domain.port), block);
  return () => ["previews.log", "previews-error.log"].map((name) => readFileSync(`${dir}/${name}`, "utf8")).join("");
}

test("previews through nginx with TLS, two bridges and a worker", async (t) => {
  const newRole = async (name: string, flags: string[]) => new Role(t, await reservePort(t), name, flags);
  const ports = [await reservePort(t), await reservePort(t)];
  const bridges = await Promise.all(ports.map((port) => newRole("bridge", ["--http-port", `${port}`, "--allowed-origins", "*"])));
  const workerFlags = (process.env.AGENTMESH_TEST_WORKER_FLAGS ?? "").split("\n");
  const worker = await newRole("adapter-worker", [...workerFlags, "--provider", dev.serviceEnv.AGENTMESH_DEFAULT_PROVIDER ?? "", "--lease", "2s"]);
  const [logs] = await Promise.all([startDocumentedNginx(t, ports), ...[worker, ...bridges].map((role) => role.start())]);

  await t.test("a Vite app in a frame", async (t) => {
    const app = await ViteApp.open(t);
    await t.test("reloads hot when a turn edits it", () => app.reloadsHot());
    await t.test("stops when idle with its tab open, and wakes when it is opened again", () => app.stopsAndWakes());
    for (const bridge of bridges) assert.ok(await bridge.metric('preview_requests_total{outcome="answered"}'), "a bridge has had no part");

    // The first to be killed has the page's socket. The page then moves to the other, which is killed next.
    const killed = new Set<Role>();
    for (const which of ["one bridge", "the other bridge"]) {
      await t.test(`recovers when ${which} is killed`, async () => {
        const bridge = await eventually("only the page's socket is open", async () => {
          const open = await Promise.all(bridges.map((bridge) => bridge.metric('viewers{transport="preview"}')));
          return open.toSorted().join() === "0,1" ? bridges[open.indexOf(1)] : undefined;
        });
        await app.loadsAfter(() => bridge.kill());
        await app.reloadsHot();
        await bridge.start();
        killed.add(bridge);
      });
    }
    assert.equal(killed.size, 2);

    await t.test("recovers when the worker is killed and started again", async () => {
      await app.loadsAfter(() => worker.kill().then(() => worker.start()));
      await app.reloadsHot();
    });
  });

  await t.test("previews are kept from each other and from the console", async (t) => {
    // Only the Public Suffix List can stop a script's cookie for the whole domain, as the docs say.
    assert.equal(await checkIsolation(t, `https://console.test:${domain.port}`), "script=1");
  });

  await t.test("nginx passes streams and large bodies, sets no bridge aside for a broken reply, and logs no token", async (t) => {
    const [{ url }, page] = await Promise.all([startSite(t), newTab(t)]);
    await page.goto(url);
    const got = await page.evaluate(async (withToken) => {
      const first = await (await fetch("/endless")).body?.pipeThrough(new TextDecoderStream()).getReader().read();
      const { bytes } = (await (await fetch("/upload", { method: "PUT", body: new Uint8Array(4e6) })).json()) as { bytes: number };
      const statuses = [];
      for (const size of [20_000, 100_000, 100_000, 1]) statuses.push((await fetch(`/bloated${withToken}&Bytes=${size}`)).status);
      return { first: first?.value, bytes, statuses };
    }, new URL(url).search);
    assert.deepEqual(got, { first: "first", bytes: 4e6, statuses: [200, 502, 502, 200] });
    assert.match(logs(), /"GET \/bloated" 502 /);
    assert.doesNotMatch(logs(), /token/);
  });

  await t.test("a page says that the environment is waking, until a worker has woken it", async (t) => {
    const [{ environmentId, url }, page] = await Promise.all([startSite(t), newTab(t)]);
    await mesh.stop(environmentId);
    await worker.kill();
    await page.goto(url);
    await shows(page, "The environment is waking");
    await screenshot(page, "preview-waking");
    await worker.start();
    await shows(page, "The site");
  });
});
