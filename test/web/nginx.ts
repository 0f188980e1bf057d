import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { connect } from "node:net";
import type { TestContext } from "node:test";
import { eventually, reservePort, run, scratch } from "./harness.ts";

/** Starts an nginx with the given text in its http block, and waits until it listens on the port. */
export async function runNginx(t: TestContext, port: number, http: string): Promise<void> {
  const dir = scratch(t);
  const temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map((kind) => `${kind}_temp_path ${dir}/${kind};`);
  writeFileSync(`${dir}/nginx.conf`, `daemon off; master_process off; pid ${dir}/pid; events {} http { access_log off; ${temporary.join(" ")} ${http} }`);
  const nginx = run(t, "nginx", ["-p", dir, "-e", "stderr", "-c", `${dir}/nginx.conf`]);
  await eventually("nginx listens", async () => {
    nginx.output();
    const trial = connect(port, "127.0.0.1");
    return await once(trial, "connect").catch(() => undefined).finally(() => trial.destroy());
  });
}

/** Starts an nginx that buffers, compresses, and cuts what is idle for 3 s. It uses the first bridge that answers. */
export async function startNginx(t: TestContext, ...bridges: string[]): Promise<string> {
  const port = await reservePort(t);
  const servers = bridges.map((url, i) => `server ${new URL(url).host} ${i > 0 ? "backup" : ""};`);
  await runNginx(
    t,
    port,
    `gzip on; gzip_proxied any; gzip_types application/json text/javascript;
     upstream bridges { ${servers.join(" ")} }
     server {
       listen 127.0.0.1:${port};
       location / {
         proxy_pass http://bridges; proxy_http_version 1.1; proxy_buffering on; proxy_read_timeout 3s;
         proxy_set_header Host $http_host; proxy_set_header Upgrade $http_upgrade; proxy_set_header Connection $http_connection;
       }
     }`,
  );
  return `http://127.0.0.1:${port}`;
}
