// The sidecar of package computesdk. It reads one call on each line of standard
// input, and answers on descriptor 3, since a vendor's package may print anything.
// It ends when its input does.
import { createWriteStream } from "node:fs";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";

/**
 * @typedef {import("computesdk").SandboxInterface} Sandbox
 * @typedef {{ package: string, export?: string, options?: object }} Setup
 * @typedef {{ sandboxId: string, command: string, timeoutMs?: number, maxLength: number }} Run
 */

class Gone extends Error {}

/** @type {ReturnType<typeof import("computesdk").compute>["sandbox"]} */
let sandboxes;
let vendor = "";

/**
 * The latest sandboxes by their token, for a worker that gave up on a create before it finished.
 * @type {Map<string, string>}
 */
const created = new Map();
const maxCreated = 10_000;

/**
 * Asks twice, since most packages give null for any error.
 * @param {string} id
 */
async function get(id) {
  const sandbox = (await sandboxes.getById(id)) ?? (await sleep(100).then(() => sandboxes.getById(id)));
  if (!sandbox) throw new Gone();
  return sandbox;
}

/**
 * Most packages leave a create's metadata out of getInfo, but the vendor's own object may have it.
 * @param {Sandbox & { getInstance?: () => { metadata?: object, labels?: object } | undefined }} sandbox
 * @returns {Promise<Record<string, unknown>>}
 */
async function labelsOf(sandbox) {
  const own = sandbox.getInstance?.();
  return { ...own?.metadata, ...own?.labels, ...(await sandbox.getInfo()).metadata };
}

// Packages report a failure to reach the sandbox as status 127. A command that did run has printed this first.
const started = "@agentmesh-started@";

/**
 * Calls use with a sandbox. After a failure it looks the sandbox up again,
 * since no error of a package says for sure that its sandbox has gone.
 * @template T
 * @param {string} id
 * @param {(sandbox: Sandbox) => Promise<T>} use
 */
async function withSandbox(id, use) {
  const sandbox = await get(id);
  try {
    return await use(sandbox);
  } catch (error) {
    await get(id);
    throw error;
  }
}

/**
 * Runs a command. It enforces the timeout itself, since some packages ignore it.
 * @param {Sandbox} sandbox
 * @param {Run} run
 */
async function runCommand(sandbox, { command, timeoutMs, maxLength }) {
  /** @param {string} text */
  const kept = (text) => text.slice(0, maxLength).toWellFormed();
  const running = sandbox.runCommand(`printf ${started}\n${command}`, { timeout: timeoutMs });
  const finished = running.then(({ exitCode, stdout, stderr }) => {
    if (exitCode === 127 && !stdout.includes(started)) throw new Error(`the command's result was lost: ${stderr}`);
    const output = stdout.replace(started, "");
    return { exitCode, stdout: kept(output), stderr: kept(stderr), truncated: Math.max(output.length, stderr.length) > maxLength };
  });
  if (!timeoutMs) return finished;
  /** @type {NodeJS.Timeout | undefined} */
  let timer;
  const longestTimer = 2 ** 31 - 1;
  const expired = new Promise((resolve) => {
    timer = setTimeout(resolve, Math.min(timeoutMs, longestTimer), { exitCode: 137, timedOut: true });
  });
  return Promise.race([finished, expired]).finally(() => clearTimeout(timer));
}

const methods = {
  /** @param {Setup} setup */
  async setUp(setup) {
    const { compute } = await import("computesdk");
    /** @type {Record<string, unknown>} */
    const exported = await import(setup.package);
    const functions = Object.keys(exported).filter((name) => typeof exported[name] === "function");
    const factory = exported[setup.export ?? (functions.length === 1 ? String(functions[0]) : "default")];
    if (typeof factory !== "function") throw new Error(`set "export" to one of: ${functions.join(", ")}`);
    const provider = factory(setup.options ?? {});
    sandboxes = compute({ provider, fallbackOnError: false }).sandbox;
    vendor = provider.name ?? "";
  },
  vendor: () => vendor,
  /** @param {{ token: string, options: import("computesdk").CreateSandboxOptions }} create */
  async create({ token, options }) {
    const { sandboxId } = await sandboxes.create(options);
    if (created.size >= maxCreated) created.delete(created.keys().next().value ?? "");
    created.set(token, sandboxId);
    return sandboxId;
  },
  /** @param {{ label: string, token: string, list: boolean }} wanted */
  async find({ label, token, list }) {
    if (created.has(token)) return created.get(token);
    for (const sandbox of list ? await sandboxes.list() : []) {
      if ((await labelsOf(sandbox))[label] === token) return sandbox.sandboxId;
    }
    throw new Gone();
  },
  /** @param {string} id */
  status: (id) => withSandbox(id, async (sandbox) => (await sandbox.getInfo()).status),
  /**
   * Returns the status from before the delete.
   * @param {string} id
   */
  destroy: (id) =>
    withSandbox(id, async (sandbox) => {
      const { status } = await sandbox.getInfo().catch(() => ({ status: "running" }));
      await sandboxes.destroy(id);
      return status;
    }),
  /** @param {Run} run */
  run: (run) => withSandbox(run.sandboxId, (sandbox) => runCommand(sandbox, run)),
  /** @param {{ sandboxId: string, path: string, content: string }} file */
  write: ({ sandboxId, path, content }) => withSandbox(sandboxId, (sandbox) => sandbox.filesystem.writeFile(path, content)),
};

const replies = createWriteStream("", { fd: 3 });

/** @param {{ id: number, method: keyof typeof methods, params: never }} call */
async function answer({ id, method, params }) {
  let reply;
  try {
    reply = { result: await methods[method](params) };
  } catch (error) {
    reply = error instanceof Gone ? { gone: true } : { error: String(error).slice(0, 4096).toWellFormed() };
  }
  replies.write(JSON.stringify({ id, ...reply }) + "\n");
}

// A stray rejection in a vendor's package must not end the other calls.
process.on("unhandledRejection", () => {});

createInterface({ input: process.stdin })
  .on("line", (line) => void answer(JSON.parse(line)))
  .on("close", () => process.exit());
