import { writeFileSync } from "node:fs";
import type { TestContext } from "node:test";
import { eventually, reservePort, run, scratch } from "./harness.ts";

/** Starts an nginx that buffers, compresses, and cuts what is idle for 3 s. It uses the first bridge that answers. */
export async function startNginx(t: TestContext, ...bridges: string[]): Promise<string> {
  const [dir, port] = [scratch(t), await reservePort(t)];
  const temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map((kind) => `${kind}_temp_path ${dir}/${kind};`);
  const servers = bridges.map((url, i) => `server ${new URL(url).host} ${i > 0 ? "backup" : ""};`);
  writeFileSync(
    `${dir}/nginx.conf`,
    `daemon off; master_process off; pid ${dir}/pid; events {}
     http {
       access_log off; ${temporary.join(" ")}
       gzip on; gzip_proxied any; gzip_types application/json text/javascript;
       upstream bridges { ${servers.join(" ")} }
       server {
         listen 127.0.0.1:${port};
         location / {
           proxy_pass http://bridges; proxy_http_version 1.1; proxy_buffering on; proxy_read_timeout 3s;
           proxy_set_header Host $http_host; proxy_set_header Upgrade $http_upgrade; proxy_set_header Connection $http_connection;
         }
       }
     }`,
  );
  const nginx = run(t, "nginx", ["-p", dir, "-e", "stderr", "-c", `${dir}/nginx.conf`]);
  const url = `http://127.0.0.1:${port}`;
  await eventually("nginx answers", async () => {
    nginx.output();
    return (await fetch(url, { method: "HEAD" }).catch(() => undefined))?.ok;
  });
  return url;
}
