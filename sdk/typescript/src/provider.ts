import type {
  AgentEnvironment, AgentEnvironmentStatus, AgentEnvironmentSummary, AgentProvider, WorkspaceBranching,
} from "./agent-interface.ts";
import type { Capabilities, Creation, Environment } from "./contract.ts";
import { nullIf, refusal } from "./errors.ts";
import { exactProcessOf } from "./exact.ts";
import type { Mesh } from "./mesh.ts";
import { answering, sessionOf, streamTurn } from "./session.ts";
import { AttachedTerminal } from "./terminal.ts";

/** Returns one of the mesh's providers in the shape of the Agent Interface. */
export async function agentProvider(mesh: Mesh, name: string): Promise<AgentProvider> {
  const { providers } = await mesh.call("provider.list", {});
  const claims = providers.find((provider) => provider.name === name)?.capabilities;
  if (!claims) {
    const names = providers.map((provider) => provider.name).join(", ");
    throw refusal("invalid_argument", `the mesh has no provider ${name}; it has: ${names}`);
  }
  const exists = ({ provider, exact, status }: Environment) => provider === name && !exact && status !== "destroyed";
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
    ...(claims.exactProcess && { exactProcess: exactProcessOf(mesh, name) }),
    ...(claims.profile.validation && { validateProfile: (profile) => mesh.call("profile.validate", { profile, provider: name }) }),
  };
}

function identityOf({ id, provider, name, metadata }: Environment) {
  return { id, provider, ...(name !== undefined && { name }), ...(metadata && { metadata }) };
}

function statusOf({ status }: Environment): AgentEnvironmentStatus {
  if (status === "waking") return "provisioning";
  return status === "stopping" || status === "destroying" || status === "destroyed" ? "stopped" : status;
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
    destroy: (options) => mesh.destroy(environmentId, options),
    ...answering(mesh, claims),
    ...(streaming.detach && {
      async dispatch({ signal, interrupt, interactionTimeoutMs, budget, ...turn }) {
        const controlRef = await mesh.start(environmentId, turn, { signal, interrupt, interactionTimeoutMs, budget });
        return { id: controlRef.sessionId ?? controlRef.runId, provider: controlRef.provider, controlRef };
      },
    }),
    ...((streaming.detach || streaming.replay || sessions.continue) && {
      session: (id, options) => sessionOf(mesh, claims, environmentId, id, options?.controlRef),
    }),
    ...(workspace.exec && {
      exec: (command, { signal, ...options } = {}) => mesh.call("env.exec", { environmentId, command, ...options }, { signal }),
    }),
    ...(workspace.read && {
      read: async (path, options) => (await mesh.call("env.read", { environmentId, path }, options)).content,
    }),
    ...(workspace.write && {
      write: async (path, content, options) => void (await mesh.call("env.write", { environmentId, path, content }, options)),
    }),
    ...branchingOf(mesh, claims, environmentId),
    ...(claims.placement && { placement: (options) => mesh.call("env.placement", { environmentId }, options) }),
    ...(claims.observation && { observe: (options) => mesh.call("env.observe", { environmentId }, options) }),
    ...(claims.interactiveTerminal && {
      async attachTerminal(request, options) {
        const reply = await mesh.call("terminal.attach", { ...request, environmentId }, options);
        return { ...reply, ...(reply.ref && { terminal: new AttachedTerminal(mesh, environmentId, reply.ref) }) };
      },
    }),
  };
}

function branchingOf(
  mesh: Mesh,
  claims: Capabilities,
  environmentId: string,
): Pick<AgentEnvironment, "checkpoint" | "fork" | "workspaceBranching"> {
  const { checkpoint, fork, retrySafe, lookup, cleanup } = claims.branching;
  return {
    ...(checkpoint && {
      async checkpoint({ signal, ...labels } = {}) {
        const ref = requireRef((await mesh.checkpoint({ ...labels, environmentId }, { signal })).checkpoint);
        return { id: ref.checkpointId, provider: ref.provider, ...(ref.metadata && { metadata: ref.metadata }) };
      },
    }),
    ...(fork && {
      async fork({ id }, { signal, ...labels } = {}) {
        const stored = await mesh.call("checkpoint.get", { checkpointId: id }, { signal });
        const ref = requireRef((await mesh.fork({ ...labels, checkpoint: stored.checkpoint }, { signal })).environment);
        const { environment } = await mesh.call("env.get", { environmentId: ref.environmentId }, { signal });
        return environmentOf(mesh, claims, environment, "created");
      },
    }),
    ...(retrySafe && lookup && cleanup && { workspaceBranching: durableBranching(mesh) }),
  };
}

/** A create under a new key cannot conflict, and is waited for without a limit, so its reply always has a ref. */
function requireRef<Ref>(ref: Ref | undefined): Ref {
  if (!ref) throw refusal("internal", "the mesh's reply has no ref");
  return ref;
}

function durableBranching(mesh: Mesh): WorkspaceBranching {
  return {
    checkpoint: (request, options) => mesh.checkpoint(request, options),
    fork: (request, options) => mesh.fork(request, options),
    lookupCheckpoint: (request, options) => mesh.call("checkpoint.lookup", request, options),
    lookupFork: (request, options) => mesh.call("fork.lookup", request, options),
    deleteCheckpoint: (request, options) => mesh.call("checkpoint.delete", request, options),
    destroyFork: (request, options) => mesh.call("fork.destroy", request, options),
  };
}
