// Serves this folder to the preview. It has no dependencies, so a new app needs no install.
import { readFile } from "node:fs/promises";
import { createServer } from "node:http";
import { extname } from "node:path";

/** @type {Record<string, string>} */
const types = {
  ".html": "text/html; charset=utf-8",
  ".css": "text/css",
  ".js": "text/javascript",
  ".mjs": "text/javascript",
  ".json": "application/json",
  ".svg": "image/svg+xml",
};

createServer(async (request, response) => {
  try {
    const path = decodeURIComponent(new URL(request.url ?? "/", "http://app").pathname).replace(/\/$/, "/index.html");
    if (path.includes("/.")) throw new Error("hidden files, and those above this folder, are not served");
    const content = await readFile(`.${path}`);
    response.writeHead(200, { "content-type": types[extname(path)] ?? "application/octet-stream", "cache-control": "no-store" });
    response.end(content);
  } catch {
    response.writeHead(404, { "content-type": "text/plain" }).end("The app has no such page.");
  }
}).listen(Number(process.env.PORT), "127.0.0.1");
