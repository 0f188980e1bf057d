// A ComputeSDK provider package for the stand-in beside it. It has the habits of one vendor's real package.
import { defineProvider, escapeShellArg } from "@computesdk/provider";

/**
 * @typedef {{ url: string, apiKey: string, vendor: "e2b" | "daytona" | "modal" | "vercel" }} Config
 * @typedef {{ id: string, status: "running" | "stopped", metadata: Record<string, string> }} Info
 * @typedef {{ id: string, status: Info["status"], config: Config, metadata?: object, labels?: object }} Handle
 */

/**
 * @template T
 * @param {Config} config
 * @param {string} path
 * @param {object} [body]
 * @returns {Promise<T | null>}
 */
async function post({ url, apiKey }, path, body = {}) {
  const response = await fetch(url + path, { method: "POST", headers: { authorization: `Bearer ${apiKey}` }, body: JSON.stringify(body) });
  if (response.status === 404) return null;
  if (!response.ok) throw new Error(`${response.status} with the key ${apiKey} for ${JSON.stringify(body)}`);
  return /** @type {T} */ (await response.json());
}

/**
 * @template T
 * @param {Promise<T | null>} reply
 */
async function found(reply) {
  const value = await reply;
  if (value === null) throw new Error("no such sandbox");
  return value;
}

/**
 * Labels show only on the vendor's own object, under the vendor's name for them.
 * @param {Config} config
 * @param {Info} info
 */
function handle(config, { id, status, metadata }) {
  /** @type {Handle} */
  const sandbox = { id, status, config, [config.vendor === "daytona" ? "labels" : "metadata"]: metadata };
  return { sandbox, sandboxId: id };
}

/**
 * Every package but Daytona's turns any error into an ordinary result.
 * @template T
 * @param {Config} config
 * @param {Promise<T>} call
 * @param {(error: unknown) => T} result
 */
const swallowing = (config, call, result) => (config.vendor === "daytona" ? call : call.catch(result));

/**
 * Returns what the vendor makes of a create's options.
 * @param {Config} config
 * @param {import("@computesdk/provider").CreateSandboxOptions} options
 */
function creation({ vendor }, { envs, metadata, timeout, ...own }) {
  const minute = 60_000;
  switch (vendor) {
    case "e2b":
      return { envs, metadata, lifetimeMs: timeout, publicPorts: own.network?.allowPublicTraffic !== false };
    case "daytona": // Its timeout is only the wait for the create.
      return { envs, metadata, lifetimeMs: own.autoDeleteInterval === 0 ? (own.autoStopInterval ?? 15) * minute : 0 };
    case "modal":
      return { envs, lifetimeMs: timeout, publicPorts: own.daemonSsePort !== false };
    case "vercel":
      return { envs: own.env, lifetimeMs: timeout, publicPorts: own.daemonSsePort !== false };
  }
}

const unused = () => Promise.reject(new Error("the stand-in does not have this call"));

/** @type {import("@computesdk/provider").SandboxMethods<Handle, Config>} */
const sandbox = {
  create: async (config, options = {}) => handle(config, await found(post(config, "/create", creation(config, options)))),
  getById: async (config, id) => {
    /** @type {Info | null} */
    const info = await swallowing(config, post(config, `/${id}/get`), () => null);
    return info && handle(config, info);
  },
  list: async (config) => {
    if (config.vendor === "modal" || config.vendor === "vercel") throw new Error("this provider does not support listing sandboxes");
    /** @type {Info[]} */
    const listed = await swallowing(config, found(post(config, "/list")), () => []);
    return listed.map((info) => handle(config, info));
  },
  destroy: async (config, id) => void (await swallowing(config, post(config, `/${id}/destroy`), () => null)),
  runCommand: ({ config, id }, command, options) => {
    const assignments = Object.entries(options?.env ?? {}).map(([name, value]) => `${name}="${escapeShellArg(value)}" `);
    const ran = found(post(config, `/${id}/run`, { command: assignments.join("") + command }));
    return swallowing(config, ran, (error) => ({ stdout: "", stderr: String(error), exitCode: 127, durationMs: 0 }));
  },
  getInfo: async ({ id, status, config }) => ({ id, status, metadata: {}, provider: config.vendor, createdAt: new Date(), timeout: 0 }),
  getInstance: (own) => own,
  getUrl: unused,
  filesystem: {
    writeFile: async ({ config, id }, path, content) => void (await found(post(config, `/${id}/write`, { path, content }))),
    readFile: unused,
    mkdir: unused,
    readdir: unused,
    exists: unused,
    remove: unused,
  },
};

/** @param {Config} config */
export const standin = (config) => defineProvider({ name: config.vendor, methods: { sandbox } })(config);
