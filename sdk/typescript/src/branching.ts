import type * as api from "./contract.ts";
import { MeshError, refusal } from "./errors.ts";
import type { CallOptions, Mesh } from "./mesh.ts";
import { newKey, pollMs } from "./retry.ts";

interface Requests {
  checkpoint: api.CheckpointRequest;
  fork: api.ForkRequest;
}

/**
 * Creates a checkpoint or a fork. It sends the create without a wait and then polls its key, because a create that
 * was retried after a failure would start a new attempt.
 */
export async function branch<Kind extends keyof Requests>(
  mesh: Mesh,
  kind: Kind,
  request: Requests[Kind],
  options?: CallOptions,
): Promise<api.BranchReply> {
  const idempotencyKey = request.idempotencyKey ?? newKey();
  const giveUpAt = Date.now() + (request.waitMs ?? Infinity);
  const name: keyof Requests = kind;
  let reply = await mesh.call(`${name}.create`, { ...request, idempotencyKey, waitMs: 0 }, options);
  const created = !request.idempotencyKey || reply.admitted || reply.status === "created";
  const key = { idempotencyKey, ...(reply.requestDigest && { requestDigest: reply.requestDigest }) };
  while (reply.status === "unknown" && Date.now() < giveUpAt) {
    reply = await mesh.call(`${name}.lookup`, { ...key, waitMs: Math.max(0, Math.min(pollMs, giveUpAt - Date.now())) }, options);
  }
  if (reply.status === "not_found") {
    throw reply.error ? new MeshError(reply.error) : refusal("gone", "what the key stood for is gone; use a new key");
  }
  if (reply.status === "conflict" || reply.status === "unknown") return reply;
  return { ...reply, status: created ? "created" : "replayed" };
}
