// Previews of site.mjs, and what a browser must keep them from doing.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import type { TestContext } from "node:test";
import type { Frame, Page } from "playwright-core";
import { dev, mesh, newEnvironment, reservePort } from "../harness.ts";
import { frameOf, newTab, startApplication } from "./viewer.ts";

/** Returns a new environment that has site.mjs, and a port for it that is exposed as private. */
export async function newSite(t: TestContext) {
  const [environmentId, port] = await Promise.all([newEnvironment(), reservePort(t)]);
  await mesh.call("env.write", { environmentId, path: "site.mjs", content: readFileSync(`${import.meta.dirname}/site.mjs`, "utf8") });
  const { url } = await mesh.exposePort({ environmentId, port });
  return { environmentId, port, url, put: (command = "node site.mjs") => mesh.putService({ environmentId, port, name: "site", command }) };
}

export async function startSite(t: TestContext) {
  const site = await newSite(t);
  await site.put();
  return site;
}

interface Seen {
  cookies: string;
  /** The POSTs and sockets that have reached the server. */
  changes: string[];
}

const seenBy = (site: Page | Frame, query = "") => site.evaluate(async (query) => (await (await fetch(`/seen?${query}`)).json()) as Seen, query);

const opensSocket = (from: Page | Frame, url: string) =>
  from.evaluate((url) => {
    const socket = new WebSocket(url);
    return new Promise((resolve) => (socket.onopen = socket.onerror = ({ type }) => resolve(type === "open")));
  }, url);

/** Returns the reply's status, or "refused" if the page may not read it. */
const statusOf = (from: Page | Frame, url: string, init: RequestInit) =>
  from.evaluate(({ url, init }) => fetch(url, init).then(({ status }) => status, () => "refused"), { url, init });

/**
 * Checks two private previews that one viewer has open. The bridge at consoleUrl must allow every origin.
 * It returns the cookies that the one's script has got through to the other.
 */
export async function checkIsolation(t: TestContext, consoleUrl: string): Promise<string> {
  const [{ url: hostileUrl }, { url: siblingUrl }, page] = await Promise.all([startSite(t), startSite(t), newTab(t)]);
  const [hostile, sibling] = [await page.context().newPage(), await page.context().newPage()];
  await Promise.all([hostile.goto(hostileUrl), sibling.goto(siblingUrl), page.goto(await startApplication(t, hostileUrl, siblingUrl))]);
  const siblingOrigin = new URL(siblingUrl).origin;
  const domains = [new URL(siblingUrl).hostname, new URL(siblingUrl).hostname.replace(/^[^.]+\./, ""), new URL(consoleUrl).hostname];

  await t.test("the frames are let in although the browser refuses their other cookies", async () => {
    const query = new URLSearchParams({ "Set-Cookie": "third=1; Secure; SameSite=None" }).toString();
    await seenBy(frameOf(page, hostileUrl), query);
    assert.equal((await seenBy(frameOf(page, hostileUrl))).cookies, "");
  });

  await t.test("a reply's cookies stay with its own host", async () => {
    const cookies = domains.map((domain, i) => ["Set-Cookie", `reply${i}=1; Path=/; Domain=${domain}`]);
    await seenBy(hostile, new URLSearchParams(cookies).toString());
    assert.deepEqual([(await seenBy(hostile)).cookies, (await seenBy(sibling)).cookies], ["reply0=1; reply1=1; reply2=1", ""]);
  });

  await t.test("a sibling can neither change nor read a private preview, from a tab or from a frame", async () => {
    // The browser does send the viewer's cookie along, or this would not load.
    await frameOf(page, hostileUrl).addScriptTag({ url: `${siblingOrigin}/empty.js` });
    for (const from of [hostile, frameOf(page, hostileUrl)]) {
      assert.equal(await statusOf(from, `${siblingOrigin}/seen`, { credentials: "include" }), "refused");
      await statusOf(from, `${siblingOrigin}/foreign`, { method: "POST", mode: "no-cors", credentials: "include" });
      assert.equal(await opensSocket(from, `${siblingOrigin}/foreign`), false);
    }
    const own = frameOf(page, siblingUrl);
    assert.deepEqual([await statusOf(own, "/own", { method: "POST" }), await opensSocket(own, "/own")], [200, true]);
    assert.deepEqual((await seenBy(sibling)).changes, ["POST /own", "socket /own"]);
  });

  await t.test("a preview's page cannot use the API, even with a token, although every other page can", async () => {
    const request = { method: "POST", body: "{}", headers: { Authorization: `Bearer ${dev.token}` } };
    const use = async (from: Page | Frame) => [await statusOf(from, `${consoleUrl}/v1/env.list`, request), await opensSocket(from, `${consoleUrl}/v1/ws?token=${dev.token}`)];
    assert.deepEqual(await use(page), [200, true]);
    // A sandboxed frame does not tell its origin.
    await hostile.setContent('<iframe sandbox="allow-scripts" srcdoc="Nameless"></iframe>');
    const froms = [...hostile.frames(), frameOf(page, hostileUrl)];
    assert.deepEqual(await Promise.all(froms.map(use)), Array(3).fill(["refused", false]));
  });

  await t.test("a script sets no cookie for the console, and cannot touch a sibling's access", async () => {
    const readable = await hostile.evaluate((domains) => {
      for (const domain of domains) {
        for (const name of ["script", "__Host-agentmesh-preview"]) document.cookie = `${name}=1; Path=/; Secure; Domain=${domain}`;
      }
      return document.cookie;
    }, domains);
    assert.doesNotMatch(readable, /agentmesh/);
    assert.deepEqual(await page.context().cookies(consoleUrl), []);
    assert.equal(await statusOf(sibling, "/seen", {}), 200);
  });
  return (await seenBy(sibling)).cookies;
}
