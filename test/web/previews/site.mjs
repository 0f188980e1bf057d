// A server for a sandbox. It lets every origin do everything, so that whatever is refused is the bridge's doing.
import { createHash } from "node:crypto";
import { createServer } from "node:http";

/** @type {string[]} */
const changes = [];

const server = createServer((request, reply) => {
  const { pathname, searchParams } = new URL(request.url ?? "", "http://localhost");
  reply.setHeader("Access-Control-Allow-Origin", request.headers.origin ?? "*").setHeader("Access-Control-Allow-Credentials", "true");
  for (const [name, value] of searchParams) reply.appendHeader(name, value);
  if (request.method === "POST") changes.push(`POST ${pathname}`);
  if (pathname === "/") return reply.setHeader("Content-Type", "text/html").end("<!doctype html><h1>The site</h1>");
  if (pathname === "/empty.js") return reply.setHeader("Content-Type", "text/javascript").end();
  if (pathname === "/cut") return request.destroy();
  if (pathname === "/endless") return reply.write("first");
  if (pathname === "/bloated") reply.setHeader("Padding", "x".repeat(Number(searchParams.get("Bytes"))));
  let bytes = 0;
  request.on("data", (data) => (bytes += data.length));
  return request.on("end", () => reply.end(JSON.stringify({ cookies: request.headers.cookie ?? "", changes, bytes })));
});

server.on("upgrade", (request, socket) => {
  changes.push(`socket ${request.url}`);
  const accept = createHash("sha1").update(`${request.headers["sec-websocket-key"]}258EAFA5-E914-47DA-95CA-C5AB0DC85B11`).digest("base64");
  socket.on("error", () => socket.destroy());
  socket.write(`HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Accept: ${accept}\r\n\r\n`);
});

server.listen(Number(process.env.PORT), "127.0.0.1");
