// A ComputeSDK provider package for the stand-in beside it.
import { defineProvider } from "@computesdk/provider";

/**
 * @typedef {{ url: string, apiKey: string }} Config
 * @typedef {{ id: string, status: "running" | "stopped", metadata: Record<string, string> }} Info
 * @typedef {Info & { config: Config }} Handle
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
 * @param {Config} config
 * @param {Info} info
 */
const handle = (config, info) => ({ sandbox: { ...info, config }, sandboxId: info.id });

const unused = () => Promise.reject(new Error("the stand-in does not have this call"));

/** @type {import("@computesdk/provider").SandboxMethods<Handle, Config>} */
const sandbox = {
  create: async (config, options) => handle(config, await found(post(config, "/create", options))),
  getById: async (config, id) => {
    /** @type {Info | null} */
    const info = await post(config, `/${id}/get`);
    return info && handle(config, info);
  },
  list: async (config) => /** @type {Info[]} */ (await found(post(config, "/list"))).map((info) => handle(config, info)),
  destroy: async (config, id) => void (await post(config, `/${id}/destroy`)),
  runCommand: ({ config, id }, command, options) => found(post(config, `/${id}/run`, { command, ...options })),
  getInfo: async ({ id, status, metadata }) => ({ id, status, metadata, provider: "standin", createdAt: new Date(), timeout: 0 }),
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

export const standin = defineProvider({ name: "standin", methods: { sandbox } });
