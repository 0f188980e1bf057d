exec node -e 'require("node:http").createServer((_, reply) => reply.end(require("greet"))).listen(3000)'
