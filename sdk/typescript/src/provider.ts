import type { AgentEnvironment, AgentEnvironmentStatus, AgentEnvironmentSummary, AgentProvider } from "./agent-interface.ts";
import type { Capabilities, Creation, Environment } from "./contract.ts";
import { nullIf, refusal } from "./errors.ts";
import type { Mesh } from "./mesh.ts";
import { answering, sessionOf, streamTurn } from "./session.ts";

/** Returns one of the mesh's providers in the shape of the Agent Interface. */
export async function agentProvider(mesh: Mesh, name: string): Promise<AgentProvider> {
  const { providers } = await mesh.call("provider.list", {});
  const claims = providers.find((provider) => provider.name === name)?.capabilities;
  if (!claims) throw refusal("invalid_argument", `the mesh has no provider ${name}; it has: ${providers.map((provider) => provider.name).join(", ")}`);
  const exists = (environment: Environment) => environment.provider === name && environment.status !== "destroyed";
  return {
    name,
    capabilities: async () => structuredClone(claims),
    async create({ signal, ...input }) {
      const { environment, creation } = await mesh.create({ provider: name, input }, { signal });
      return environmentOf(mesh, claims, environment, creation);
    },
    async get(environmentId, options) {
      const reply = await mesh.call("env.get", { environmentId }, options).catch(nullIf("not_found"));
      return reply && exists(reply.environment) ? environmentOf(mesh, claims, reply.environment) : null;
    },
    async list(query, options) {
      const summaries: AgentEnvironmentSummary[] = [];
      for await (const environment of mesh.environments({ ...query, limit: 1000 }, options)) {
        if (exists(environment)) summaries.push({ ...identityOf(environment), status: statusOf(environment) });
      }
      return summaries;
    },
    ...(claims.profile.validation && { validateProfile: (profile) => mesh.call("profile.validate", { profile, provider: name }) }),
  };
}

function identityOf({ id, provider, name, metadata }: Environment) {
  return { id, provider, ...(name !== undefined && { name }), ...(metadata && { metadata }) };
}

function statusOf({ status }: Environment): AgentEnvironmentStatus {
  return status === "destroying" || status === "destroyed" ? "stopped" : status;
}

function environmentOf(mesh: Mesh, claims: Capabilities, environment: Environment, creation?: Creation): AgentEnvironment {
  const environmentId = environment.id;
  const { streaming, sessions, workspace } = claims;
  return {
    ...identityOf(environment),
    ...(creation && { creation }),
    capabilities: structuredClone(claims),
    status: async (options) => statusOf((await mesh.call("env.get", { environmentId }, options)).environment),
    stream: (turn) => streamTurn(mesh, environmentId, turn),
    async destroy(options) {
      // Each call waits for a while.
      while ((await mesh.call("env.destroy", { environmentId }, options).catch(nullIf("not_found")))?.environment.status === "destroying");
    },
    ...answering(mesh, claims),
    ...(streaming.detach && {
      async dispatch({ signal, ...turn }) {
        const controlRef = await mesh.start(environmentId, turn, { signal });
        return { id: controlRef.sessionId ?? controlRef.runId, provider: controlRef.provider, controlRef };
      },
    }),
    ...((streaming.detach || streaming.replay || sessions.continue) && {
      session: (id, options) => sessionOf(mesh, claims, environmentId, id, options?.controlRef),
    }),
    ...(workspace.exec && { exec: (command, { signal, ...options } = {}) => mesh.call("env.exec", { environmentId, command, ...options }, { signal }) }),
    ...(workspace.read && { read: async (path, options) => (await mesh.call("env.read", { environmentId, path }, options)).content }),
    ...(workspace.write && { write: async (path, content, options) => void (await mesh.call("env.write", { environmentId, path, content }, options)) }),
  };
}
