// The app builder's server. It alone has the tenant's token. A page gets a token for its own user's app, and for nothing else.
import { MeshError } from "@agentmesh/client";
import { serve } from "@hono/node-server";
import { Hono } from "hono";
import { secureHeaders } from "hono/secure-headers";
import { appOf, budgetOf, owns, previewOf, tokenFor } from "./server/apps.ts";
import { assets, pageFor } from "./server/assets.ts";
import { bridges, port } from "./server/settings.ts";
import { requireUser, signIn, type SignedIn } from "./server/users.ts";

const server = new Hono<SignedIn>();

// An agent's words end up in the page. Even if they got past its escaping, they could run no script and load no remote image.
const contentSecurityPolicy = {
  defaultSrc: ["'self'"],
  connectSrc: ["'self'", "data:", ...bridges.map((url) => new URL(url).origin)],
  imgSrc: ["'self'", "data:", "blob:"],
  styleSrcAttr: ["'unsafe-inline'"], // Markdown aligns a table's columns with these.
  frameSrc: ["http:", "https:"],
  baseUri: ["'none'"],
  formAction: ["'none'"],
};
server.use(secureHeaders({ contentSecurityPolicy }));

server.get("/", signIn, (c) => c.html(pageFor(c.var.user), 200, { "cache-control": "no-store" }));
for (const { path, type, text } of assets) server.get(path, (c) => c.body(text, 200, { "content-type": type }));

server.use("/api/*", requireUser);
server.post("/api/app", async (c) => c.json(await appOf(c.var.user)));

server.use("/api/apps/:id/*", async (c, next) => {
  if (await owns(c.var.user, c.req.param("id"))) return next();
  return c.json({ code: "not_found", message: "This app is gone, or is not yours. Reload the page.", retryable: false }, 404);
});
server.post("/api/apps/:id/token", async (c) => c.json(await tokenFor(c.req.param("id"))));
server.post("/api/apps/:id/budget", async (c) => c.json(await budgetOf(c.req.param("id"))));
server.post("/api/apps/:id/preview", async (c) => c.json(await previewOf(c.req.param("id"))));
// A preview's own URL expires, so a link to it comes through here.
server.get("/api/apps/:id/open", async (c) => c.redirect((await previewOf(c.req.param("id"))).url));

server.onError((error, c) => {
  if (error instanceof MeshError) return c.json({ code: error.code, message: error.message, retryable: error.retryable }, 502);
  console.error(error);
  return c.json({ code: "internal", message: "The server has failed. Its log says why.", retryable: false }, 500);
});

serve({ fetch: server.fetch, hostname: "127.0.0.1", port }, (address) => {
  console.log(`The app builder is at http://127.0.0.1:${address.port}`);
});
