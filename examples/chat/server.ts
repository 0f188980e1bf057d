// The application's server. It keeps the tenant's token to itself, and gives each page a token for one environment.
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { Mesh, type CreateInput } from "@agentmesh/client";
import { build } from "esbuild";

const { AGENTMESH_URL = "http://127.0.0.1:8080", AGENTMESH_TOKEN, INPUT = "{}", PORT = "3000" } = process.env;
if (!AGENTMESH_TOKEN) throw new Error("set AGENTMESH_TOKEN to the token that agentmesh dev prints");
const url = AGENTMESH_URL.split(",");
const mesh = new Mesh({ url, token: AGENTMESH_TOKEN });

const { outputFiles } = await build({
  entryPoints: [`${import.meta.dirname}/app.tsx`],
  bundle: true,
  format: "esm",
  jsx: "automatic",
  write: false,
});

const page = `<!doctype html><html lang="en"><meta charset="utf-8"><title>Chat</title>
<style>
  body { font: 16px system-ui; max-width: 44rem; margin: 2rem auto }
  p { white-space: pre-wrap }
  .user { font-weight: 600 }
  input { width: 70% }
</style>
<div id="app"></div><script type="module" src="/app.js"></script>`;

// A real application would sign the user in here, and take the key from their id.
async function session() {
  const { environment } = await mesh.create({ input: { idempotencyKey: "chat-example", ...(JSON.parse(INPUT) as CreateInput) } });
  const { token } = await mesh.call("token.create", { environmentId: environment.id, access: "control" });
  return JSON.stringify({ url, environmentId: environment.id, token });
}

const server = createServer(({ method, url: path }, response) => {
  const send = (status: number, type: string, body?: string) => response.writeHead(status, { "content-type": type }).end(body);
  if (method === "POST" && path === "/session") {
    session().then((body) => send(200, "application/json", body), (error: unknown) => send(502, "text/plain", String(error)));
  } else if (path === "/app.js") {
    send(200, "text/javascript", outputFiles[0]?.text);
  } else {
    send(200, "text/html", page);
  }
});
server.listen(Number(PORT), "127.0.0.1", () => {
  const { port } = server.address() as AddressInfo;
  console.log(`The chat is at http://127.0.0.1:${port}`);
});
