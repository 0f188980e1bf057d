// Previews as "agentmesh dev" serves them, below localhost.
import assert from "node:assert/strict";
import { test } from "node:test";
import { screenshot } from "../browser.ts";
import { dev, gate, mesh, open } from "../harness.ts";
import { checkIsolation, newSite } from "./site.ts";
import { frameOf, newTab, shows, startApplication } from "./viewer.ts";
import { ViteApp } from "./vite.ts";

test("a Vite app in a frame", async (t) => {
  const app = await ViteApp.open(t);
  await t.test("reloads hot when a turn edits it", () => app.reloadsHot());
  await t.test("stops when idle with its tab open, and wakes when it is opened again", () => app.stopsAndWakes());
  await t.test("reloads hot after that", () => app.reloadsHot());
});

test("previews are kept from each other and from the console", async (t) => {
  assert.equal(await checkIsolation(t, dev.httpUrl.replace("127.0.0.1", "localhost")), "");
});

test("a notice says what is wrong, and turns into the app by itself", async (t) => {
  const [{ environmentId, port, url, put }, page] = await Promise.all([newSite(t), newTab(t)]);
  await page.goto(await startApplication(t, url));
  const frame = frameOf(page, url);
  await shows(frame, "Nothing is listening on this port");
  await screenshot(page, "preview-not-listening");

  await assert.rejects(put("exit 1"), { code: "failed_precondition" });
  await shows(frame, "The service keeps dying");
  await screenshot(page, "preview-failing");

  const started = put(`${gate("go")}; node site.mjs`);
  await shows(frame, "The service is starting");
  await screenshot(page, "preview-starting");
  await Promise.all([open(environmentId, "go"), started, shows(frame, "The site")]);

  // The server fails on one page only. A reload would be use, so the notice must look without one.
  const direct = await page.context().newPage();
  const kinds: string[] = [];
  await direct.goto(url.replace("/?", "/cut?"));
  direct.on("request", (request) => kinds.push(request.resourceType()));
  while (kinds.length < 3) await direct.waitForEvent("request");
  assert.deepEqual(kinds.slice(0, 3), ["fetch", "fetch", "fetch"]);
  await shows(direct, "The server did not answer");

  await mesh.closePort(environmentId, port);
  await page.reload();
  await shows(frameOf(page, url), "There is no preview here");
});
