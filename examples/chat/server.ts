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
  body { font: 16px system-ui; margin: 0 }
  main { height: 100dvh; overflow: auto; display: flex; flex-direction: column-reverse } /* This keeps the end in view. */
  #app { width: min(44rem, 94%); margin: 1rem auto auto }
  p { white-space: pre-wrap; overflow-wrap: anywhere; margin: .4rem 0 }
  article { padding: .4rem .8rem; margin: .5rem 0; border-radius: .5rem }
  .user { background: #eef1f6; margin-left: 20% }
  article a { display: block }
  article img { max-width: 100%; max-height: 12rem }
  footer { display: flex; gap: .5rem; color: #666; font-size: 13px }
  footer button { border: 0; padding: 0; background: none; color: inherit; font: inherit; text-decoration: underline; cursor: pointer }
  [role=alert] { color: #b3261e }
  .todo .completed { text-decoration: line-through }
  .todo .in_progress { font-weight: 600 }
  .request { display: grid; gap: .5rem; border: 1px solid #ccc; border-radius: .5rem; padding: .8rem; margin: .4rem 0 }
  fieldset { border: 0; padding: 0; margin: 0 }
  label { margin-right: 1rem }
  .composer { display: flex; flex-wrap: wrap; gap: .5rem; position: sticky; bottom: 0; padding: .5rem 0; background: white }
  .composer textarea { width: 100%; font: inherit }
  .composer input { flex: 1 }
</style>
<main><div id="app"></div></main><script type="module" src="/app.js"></script>`;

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
