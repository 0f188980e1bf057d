import type * as api from "./contract.ts";
import { MeshError, refusal } from "./errors.ts";
import type { CallOptions, Mesh } from "./mesh.ts";
import { newKey, pollMs } from "./retry.ts";

interface Requests {
  checkpoint: api.CheckpointRequest;
  fork: api.ForkRequest;
}

/** Claims a key and then polls it, so that no retry can start a new attempt after a failure. */
export async function branch<Kind extends keyof Requests>(mesh: Mesh, kind: Kind, request: Requests[Kind], options?: CallOptions): Promise<api.BranchReply> {
  const idempotencyKey = request.idempotencyKey ?? newKey();
  const giveUpAt = Date.now() + (request.waitMs ?? Infinity);
  const name: keyof Requests = kind;
  let reply = await mesh.call(`${name}.create`, { ...request, idempotencyKey, waitMs: 0 }, options);
  const created = !request.idempotencyKey || reply.admitted || reply.status === "created";
  const key = { idempotencyKey, ...(reply.requestDigest && { requestDigest: reply.requestDigest }) };
  while (reply.status === "unknown" && Date.now() < giveUpAt) {
    reply = await mesh.call(`${name}.lookup`, { ...key, waitMs: Math.max(0, Math.min(pollMs, giveUpAt - Date.now())) }, options);
  }
  if (reply.status === "not_found") throw reply.error ? new MeshError(reply.error) : refusal("gone", "what the key stood for is gone; use a new key");
  return reply.status === "conflict" || reply.status === "unknown" ? reply : { ...reply, status: created ? "created" : "replayed" };
}
