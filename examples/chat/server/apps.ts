// An app is an environment. Its metadata names its owner, so this server stores nothing.
import { Mesh, MeshError, type CreateInput, type Environment } from "@agentmesh/client";
import { bridges, budget, input, tenantToken } from "./settings.ts";
import { devServer, starterFor } from "./starter.ts";

// A call gives up soon, so that the page can show an outage. It is the page that keeps trying.
const mesh = new Mesh({ url: bridges, token: tenantToken, retryForMs: 1000 });

/** What a page needs to talk to its app. */
export interface App {
  id: string;
  bridges: string[];
  scripted: boolean;
}

/** Returns a user's app. One who returns gets it as it is: a stopped environment shows its history, and wakes at its next use. */
export async function appOf(user: string): Promise<App> {
  // An environment keeps its backend, so a user has one app for each.
  const metadata = { owner: user, builder: input.idempotencyKey ?? input.backend };
  let last: Environment | undefined;
  for await (const environment of mesh.environments({ metadata })) {
    // One that has never been ready is left to the create, which waits for it or tries again.
    if (!["pending", "provisioning", "failed"].includes(environment.status)) last = environment;
  }
  const hasEnded = last && ["destroying", "destroyed", "expired"].includes(last.status);
  // Two tabs that race use the same key, and so get one app. The key of an app that has ended cannot be used again.
  const idempotencyKey = `${metadata.builder}/${user}/${last?.id ?? "first"}`;
  const own = { idempotencyKey, metadata: { ...input.metadata, ...metadata } };
  const { id, backend } = last && !hasEnded ? last : await create({ ...starterFor(input), ...own });
  return { id, bridges, scripted: backend === "shell" };
}

async function create(input: CreateInput): Promise<Environment> {
  const { environment } = await mesh.create({ input, budget }).catch((error: unknown) => {
    // A provider without a gateway refuses a budget. Only the scripted agent, which calls no model, may go on without one.
    if (input.backend === "shell" && error instanceof MeshError && error.code === "unsupported") return mesh.create({ input });
    throw error;
  });
  return environment;
}

/** Every function below trusts its id, so ask this first. */
export async function owns(user: string, environmentId: string): Promise<boolean> {
  try {
    return (await mesh.call("env.get", { environmentId })).environment.metadata?.owner === user;
  } catch (error) {
    if (error instanceof MeshError && ["not_found", "invalid_argument"].includes(error.code)) return false;
    throw error;
  }
}

/** With this token a page chats, reads diffs and undoes. It cannot change the budget, or make a preview public. */
export const tokenFor = (environmentId: string) => mesh.call("token.create", { environmentId, access: "control" });

export const budgetOf = (environmentId: string) => mesh.budget({ environmentId });

/** Returns a private URL of the running app. Both calls are safe to repeat, and the first wakes the environment. */
export async function previewOf(environmentId: string): Promise<{ url: string }> {
  await mesh.putService({ environmentId, ...devServer });
  return mesh.exposePort({ environmentId, port: devServer.port });
}
