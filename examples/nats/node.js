// Creates a sandbox and prints a turn, with only the NATS client.
//   AGENTMESH_URL=nats://dev:password@127.0.0.1:4222 node examples/nats/node.js
import { connect } from "@nats-io/transport-node";

const url = new URL(process.env.AGENTMESH_URL ?? "nats://dev@127.0.0.1:4222");
const tenant = url.username;
const nats = await connect({ servers: url.host, user: tenant, pass: decodeURIComponent(url.password) });

/**
 * @template {import("@agentmesh/client").Operation} Op
 * @param {Op} op
 * @param {import("@agentmesh/client").RequestOf<Op>} data
 * @returns {Promise<import("@agentmesh/client").ReplyOf<Op>>}
 */
async function call(op, data) {
  const command = { specversion: "1.0", id: crypto.randomUUID(), source: "/examples/node", type: `agentmesh.${op}.v1`, data };
  const message = await nats.request(`mesh.${tenant}.cmd.${op}`, JSON.stringify(command), { timeout: 140_000 });
  const reply = JSON.parse(message.string());
  if (reply.type === "agentmesh.error.v1") throw new Error(`${reply.data.code}: ${reply.data.message}`);
  return reply.data;
}

// The key and the turn id make a second run of this program print the same turn.
const { environment } = await call("env.create", { input: { idempotencyKey: "example" } });
const turn = { turnId: "node", prompt: "echo hello from Node" };
const { controlRef } = await call("turn.start", { environmentId: environment.id, turn });

/** @type {string | undefined} */
let lastEventId;
let done = false;
while (!done) {
  const page = await call("turn.events", { runId: controlRef.runId, lastEventId, waitMs: 30_000 });
  for (const event of page.events) {
    if (event.type === "message.part.updated") process.stdout.write(String(event.data.delta ?? ""));
    lastEventId = event.id;
  }
  done = page.done;
}
await nats.close();
