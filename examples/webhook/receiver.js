// Receives an agentmesh webhook. It lets agents read, denies them other tools, and prints how each turn ends.
//   WEBHOOK_SECRET=whsec_... AGENTMESH_URL=http://127.0.0.1:8080 AGENTMESH_TOKEN=... node examples/webhook/receiver.js
import { createServer } from "node:http";
import { buffer } from "node:stream/consumers";
import { Webhook, WebhookVerificationError } from "standardwebhooks";

const { WEBHOOK_SECRET = "", AGENTMESH_URL, AGENTMESH_TOKEN, PORT = "3000" } = process.env;
const webhook = new Webhook(WEBHOOK_SECRET);

/** @param {any} event A lifecycle event. It can come more than once. */
async function handle({ type, data }) {
  if (type === "agentmesh.interaction.requested.v1" && data.request.kind === "permission") {
    const grant = data.request.subject?.toolName === "read" ? "allow_once" : "deny";
    const response = { id: data.request.id, outcome: "accepted", data: { grant: [grant] } };
    const reply = await fetch(`${AGENTMESH_URL}/v1/interaction.respond`, {
      method: "POST",
      headers: { authorization: `Bearer ${AGENTMESH_TOKEN}` },
      body: JSON.stringify({ runId: data.controlRef.runId, response }),
      signal: AbortSignal.timeout(10_000),
    });
    const { status, retryable } = await reply.json();
    if (!reply.ok || retryable) throw new Error(`the answer was not stored: ${status ?? reply.status}`);
    console.log(`${data.controlRef.runId} asks "${data.request.title}": ${grant}, ${status}`);
  }
  if (type === "agentmesh.turn.status.v1" && data.result) {
    console.log(`${data.controlRef.runId} ${data.status}: ${data.result.error ?? data.result.text}`);
  }
}

createServer(async (request, response) => {
  try {
    if (!(Number(request.headers["content-length"]) <= 2 ** 20)) return response.writeHead(413).end();
    await handle(webhook.verify(await buffer(request), /** @type {Record<string, string>} */ (request.headers)));
    response.writeHead(204).end();
  } catch (error) {
    console.error(String(error));
    // After any status but 2xx, the mesh sends the event again.
    response.writeHead(error instanceof WebhookVerificationError ? 401 : 500).end();
  }
}).listen(Number(PORT), "127.0.0.1", () => console.log(`listening on port ${PORT}`));
