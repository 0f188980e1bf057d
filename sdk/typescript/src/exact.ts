import type { ExactEnvironment, ExactProcess, ExactProcessProvider } from "./agent-interface.ts";
import { fromBase64, toBase64 } from "./base64.ts";
import type * as api from "./contract.ts";
import { nullIf } from "./errors.ts";
import type { CallOptions, Mesh } from "./mesh.ts";
import { newKey, pollMs } from "./retry.ts";
import { filesPath, transfer } from "./transfers.ts";

/** A larger file does not fit in a message. */
const inlineBytes = 512 << 10;

/** Returns a provider's exact processes in the shape of the Agent Interface. */
export function exactProcessOf(mesh: Mesh, provider: string): ExactProcessProvider {
  return {
    async create({ signal, ...input }) {
      const { environment } = await mesh.call("exact.create", { provider, input }, { signal });
      return environmentOf(mesh, environment);
    },
    async get(environmentId, options) {
      const { environment } = await mesh.call("exact.get", { environmentId }, options);
      return environment?.provider === provider ? environmentOf(mesh, environment) : null;
    },
    async list(query, options) {
      const found: ExactEnvironment[] = [];
      for await (const { environments } of mesh.pages("exact.list", { ...query }, options)) {
        for (const environment of environments) {
          if (environment.provider === provider) found.push(environmentOf(mesh, environment));
        }
      }
      return found;
    },
  };
}

function environmentOf(mesh: Mesh, { id: environmentId, provider, metadata }: api.Environment): ExactEnvironment {
  return {
    id: environmentId,
    provider,
    metadata: metadata ?? {},
    destroy: (options) => mesh.destroy(environmentId, options),
    async writeFile(path, bytes, { mode, signal }) {
      if (bytes.length > inlineBytes) await mesh.upload(environmentId, path, bytes, { mode, signal });
      else await mesh.call("exact.write", { environmentId, path, content: toBase64(bytes), mode }, { signal });
    },
    async readFile(path, { maxBytes, signal }) {
      if (maxBytes <= inlineBytes) {
        const { content } = await mesh.call("exact.read", { environmentId, path, maxBytes }, { signal });
        return fromBase64(content);
      }
      const route = filesPath(environmentId, { path, maxBytes: String(maxBytes) });
      const response = await transfer(mesh.bridges, route, undefined, { signal });
      return new Uint8Array(await response.arrayBuffer());
    },
    process: {
      list: async (options) => (await mesh.call("process.list", { environmentId }, options)).processes,
      async get(pid, options) {
        const status = await mesh.call("process.get", { environmentId, pid }, options).catch(nullIf("not_found"));
        return status ? processOf(mesh, environmentId, pid) : null;
      },
      async spawn(launch, options) {
        const operationId = launch.operationId ?? newKey();
        try {
          const { pid } = await mesh.call("process.spawn", { ...launch, environmentId, operationId }, options);
          return processOf(mesh, environmentId, pid);
        } catch (error) {
          if (options?.signal?.aborted) await mesh.call("process.kill", { environmentId, operationId });
          throw error;
        }
      },
    },
  };
}

function processOf(mesh: Mesh, environmentId: string, pid: number): ExactProcess {
  async function* output(stream: api.Stream, options: CallOptions | undefined): AsyncGenerator<string, void> {
    let reply: api.OutputReply = { data: "", offset: 0 };
    while (!reply.done) {
      reply = await mesh.call("process.output", { environmentId, pid, stream, offset: reply.offset, waitMs: pollMs }, options);
      if (reply.data) yield reply.data;
    }
  }
  return {
    pid,
    status: (options) => mesh.call("process.get", { environmentId, pid }, options),
    stdout: (options) => output("stdout", options),
    stderr: (options) => output("stderr", options),
    kill: async (options) => void (await mesh.call("process.kill", { environmentId, pid }, options)),
    async wait(options) {
      for (;;) {
        const { termination } = await mesh.call("process.get", { environmentId, pid, waitMs: pollMs }, options);
        if (termination) return termination;
      }
    },
  };
}
