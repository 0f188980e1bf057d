// The sidecar of package computesdk. It reads one call on each line of standard
// input, and answers on descriptor 3, since a vendor's package may print anything.
// It ends when its input does.
import { createWriteStream } from "node:fs";
import { createInterface } from "node:readline";

/**
 * @typedef {import("computesdk").SandboxInterface} Sandbox
 * @typedef {{ package: string, export?: string, options?: object }} Setup
 * @typedef {{ sandboxId: string, command: string, env?: Record<string, string>, timeoutMs?: number, maxLength: number }} Run
 */

class Gone extends Error {}

/** @type {ReturnType<typeof import("computesdk").compute>["sandbox"]} */
let sandboxes;

/** @param {string} id */
async function get(id) {
  const sandbox = await sandboxes.getById(id);
  if (!sandbox) throw new Gone();
  return sandbox;
}

/**
 * Asks again after a failure, since no error of a package says for sure that its sandbox has gone.
 * @template T
 * @param {string} id
 * @param {(sandbox: Sandbox) => Promise<T>} use
 */
async function inside(id, use) {
  const sandbox = await get(id);
  try {
    return await use(sandbox);
  } catch (error) {
    await get(id);
    throw error;
  }
}

/**
 * Keeps the timeout itself, since some packages ignore it.
 * @param {Sandbox} sandbox
 * @param {Run} run
 */
async function runCommand(sandbox, { command, env, timeoutMs, maxLength }) {
  /** @param {string} text */
  const kept = (text) => text.slice(0, maxLength).toWellFormed();
  const finished = sandbox.runCommand(command, { env, timeout: timeoutMs }).then(({ exitCode, stdout, stderr }) => ({
    exitCode,
    stdout: kept(stdout),
    stderr: kept(stderr),
    truncated: Math.max(stdout.length, stderr.length) > maxLength,
  }));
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
    sandboxes = compute({ provider: factory(setup.options ?? {}), fallbackOnError: false }).sandbox;
  },
  /** @param {import("computesdk").CreateSandboxOptions} options */
  create: async (options) => (await sandboxes.create(options)).sandboxId,
  /** @param {{ label: string, value: string }} wanted */
  async find({ label, value }) {
    for (const sandbox of await sandboxes.list()) {
      if ((await sandbox.getInfo()).metadata?.[label] === value) return sandbox.sandboxId;
    }
    throw new Gone();
  },
  /** @param {string} id */
  status: (id) => inside(id, async (sandbox) => (await sandbox.getInfo()).status),
  /** @param {string} id */
  destroy: (id) => inside(id, () => sandboxes.destroy(id)),
  /** @param {Run} run */
  run: (run) => inside(run.sandboxId, (sandbox) => runCommand(sandbox, run)),
  /** @param {{ sandboxId: string, path: string, content: string }} file */
  write: ({ sandboxId, path, content }) => inside(sandboxId, (sandbox) => sandbox.filesystem.writeFile(path, content)),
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
