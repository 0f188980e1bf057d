// Attachments, from a page of another origin that holds only a scoped token.
import assert from "node:assert/strict";
import { createHash, randomBytes } from "node:crypto";
import { once } from "node:events";
import { readFileSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { test, type TestContext } from "node:test";
import { crc32, deflateSync } from "node:zlib";
import type * as client from "@agentmesh/client";
import { newPage } from "./browser.ts";
import { mesh, newEnvironment, root, scratch, startBridge } from "./harness.ts";

/** What the page's own script has set. */
declare const page: { mesh: client.Mesh; environmentId: string };

/** Returns a square image of noise, whose file has about four bytes for each pixel. */
function png(side: number): Buffer {
  const integer = (n: number) => Buffer.from(n.toString(16).padStart(8, "0"), "hex");
  const chunk = (type: string, data: Buffer) => {
    const body = Buffer.concat([Buffer.from(type), data]);
    return Buffer.concat([integer(data.length), body, integer(crc32(body))]);
  };
  const rows = Array.from({ length: side }, () => Buffer.concat([Buffer.of(0), randomBytes(4 * side)]));
  return Buffer.concat([
    Buffer.from("\x89PNG\r\n\x1a\n", "latin1"),
    chunk("IHDR", Buffer.concat([integer(side), integer(side), Buffer.of(8, 6, 0, 0, 0)])),
    chunk("IDAT", deflateSync(Buffer.concat(rows), { level: 0 })),
    chunk("IEND", Buffer.of()),
  ]);
}

const sha256 = (content: Buffer) => createHash("sha256").update(content).digest("hex");

/** Serves a page with a file input and the client. Its query gives the bridge, the token and the environment. */
async function servePage(t: TestContext): Promise<string> {
  const html = `<h1>A report</h1><input type="file" multiple><script type="module">
    import { Mesh } from "/index.js";
    const { environmentId, ...access } = Object.fromEntries(new URLSearchParams(location.search));
    globalThis.page = { mesh: new Mesh({ ...access, retryForMs: 0 }), environmentId };
  </script>`;
  const server = createServer((request, response) => {
    const module = /^\/[\w-]+\.js$/.exec(request.url ?? "")?.[0];
    response.setHeader("content-type", module ? "text/javascript" : "text/html");
    response.end(module ? readFileSync(`${root}/sdk/typescript/dist${module}`) : html);
  }).listen(0, "127.0.0.1");
  t.after(() => void server.close().closeAllConnections());
  await once(server, "listening");
  return `http://127.0.0.1:${(server.address() as AddressInfo).port}/`;
}

test("a page attaches files with a scoped token", async (t) => {
  const [tab, origin, bridge] = await Promise.all([newPage(t), servePage(t), startBridge(t)]);
  const environmentId = await newEnvironment({ backend: "scripted" });
  const load = async (access: "read" | "control") => {
    const { token } = await mesh.call("token.create", { environmentId, access });
    await tab.goto(`${origin}?${new URLSearchParams({ url: bridge.url, token, environmentId }).toString()}`);
    return token;
  };
  const token = await load("control");
  const [image, pdf, dir] = [png(1120), await tab.pdf(), scratch(t)];
  assert.ok(image.length > 5_000_000);

  await t.test("an image of 5 MB and a PDF reach the agent", async () => {
    writeFileSync(`${dir}/shot.png`, image);
    writeFileSync(`${dir}/the report.pdf`, pdf);
    await tab.locator("input").setInputFiles([`${dir}/shot.png`, `${dir}/the report.pdf`]);
    const { text } = await tab.locator("input").evaluate(async ({ files }: HTMLInputElement) => {
      const parts = await Promise.all(Array.from(files ?? [], (file) => page.mesh.attachFile(page.environmentId, file)));
      const prompt = { type: "text" as const, text: "sh cd .agentmesh/attachments; sha256sum */*.png */*.pdf\nblocks" };
      return page.mesh.result((await page.mesh.start(page.environmentId, { parts: [prompt, ...parts] })).runId);
    });
    const [first, second, blocks = ""] = text.split("\n");
    const saved = (content: Buffer, name: string) => `${sha256(content)}  ${sha256(content).slice(0, 12)}/${name}`;
    assert.deepEqual([first, second], [saved(image, "shot.png"), saved(pdf, "the_report.pdf")]);

    const [, shown, note] = JSON.parse(blocks) as { text?: string; mimeType?: string; data?: string }[];
    assert.match(note?.text ?? "", /the_report\.pdf/);
    const width = await tab.evaluate(async (url) => {
      return (await createImageBitmap(await (await fetch(url)).blob())).width;
    }, `data:${shown?.mimeType ?? ""};base64,${shown?.data ?? ""}`);
    assert.equal(width, 1120);
  });

  await t.test("a pasted screenshot is uploaded unasked, and a replay is the same turn", async () => {
    const data = png(340).toString("base64");
    const [first, second, text] = await tab.evaluate(async (url) => {
      const turn = { turnId: "pasted", parts: [{ type: "text" as const, text: "blocks" }, { type: "image" as const, url }] };
      const start = async () => (await page.mesh.start(page.environmentId, turn)).runId;
      return [await start(), await start(), (await page.mesh.result(await start())).text];
    }, `data:image/png;base64,${data}`);
    assert.equal(first, second);
    assert.ok(text?.includes(data));
  });

  const attachZeros = (size: number) =>
    tab.evaluate((size) => {
      const refused = ({ code, field }: client.MeshError) => `${code} ${field ?? ""}`.trim();
      return page.mesh.attachFile(page.environmentId, new Blob([new Uint8Array(size)])).then(() => "accepted", refused);
    }, size);

  await t.test("a file past the limit is refused before anything is sent", async () => {
    const requests: string[] = [];
    tab.on("request", (request) => requests.push(request.url()));
    assert.deepEqual([await attachZeros(20 * 2 ** 20 + 1), requests], ["too_large attachment", []]);
  });

  await t.test("markup is never served, or handed out, as a page", async () => {
    const [url, type, left] = await tab.evaluate(async () => {
      const part = await page.mesh.attachFile(page.environmentId, new Blob(["<script></script>"], { type: "text/html" }));
      const { type } = await page.mesh.attachment(page.environmentId, part);
      await page.mesh.deleteAttachment(page.environmentId, part);
      return [part.url, type, (await page.mesh.attachments(page.environmentId)).map(({ url }) => url)] as const;
    });
    assert.deepEqual([type, left.length, left.includes(url ?? "")], ["application/octet-stream", 3, false]);
    const { headers, body } = await fetch(`${bridge.url}/v1/environments/${environmentId}/attachments/${sha256(pdf)}`, {
      headers: { authorization: `Bearer ${token}` },
    });
    await body?.cancel();
    const served = ["content-type", "content-disposition", "x-content-type-options"].map((name) => headers.get(name));
    assert.deepEqual(served, ["application/octet-stream", "attachment", "nosniff"]);
  });

  await t.test("after a reload, a read token shows the image and is told why it cannot attach", async () => {
    await load("read");
    const shown = await tab.evaluate(async () => {
      const { turns } = await page.mesh.call("turn.list", { environmentId: page.environmentId });
      const blob = await page.mesh.attachment(page.environmentId, turns[0]?.parts?.[1] ?? {});
      return [blob.type, blob.size, (await createImageBitmap(blob)).width];
    });
    assert.deepEqual(shown, ["image/png", image.length, 1120]);
    assert.equal(await attachZeros(20 * 2 ** 20), "permission_denied");
    await assert.rejects(mesh.attachFile("env_none", new Blob([new Uint8Array(20 * 2 ** 20)])), { code: "not_found" });
  });
});
