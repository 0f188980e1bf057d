// This runs in opencode's process before opencode does.
//
// opencode acts on each ACP message by calling its own HTTP server, which closes a connection that has been idle for six seconds.
// A call that picks the connection at that moment is lost, and opencode does not send it again. If it was a user's answer to a
// request for permission, the turn waits for ever. So the server is made to keep its connections.

import { Server } from "node:http";

delete process.env.BUN_INSPECT_PRELOAD; // A Bun that the agent runs must not load this.

const { listen } = Server.prototype;
Server.prototype.listen = function (...options) {
  this.keepAliveTimeout = 0;
  return listen.apply(this, options);
};
