import assert from "node:assert/strict";
import { test } from "node:test";
import { markup, newPage, screenshot, textAt } from "./browser.ts";
import { all, dev, eventually, gate, mesh, open, root, serve, startBridge, textIn } from "./harness.ts";

test("the React example survives a reload, a lost bridge and a stopped environment, approves, stops, and shows markup as text", async (t) => {
  const [first, second, page] = [await startBridge(t), await startBridge(t), await newPage(t)];
  const settings = { AGENTMESH_URL: `${first.url},${second.url}`, AGENTMESH_TOKEN: dev.token, INPUT: '{"backend":"scripted"}', PORT: "0" };
  await page.goto((await serve(t, "node", [`${root}/examples/chat/server.ts`], settings)).url);
  const answers = () => textAt(page, ".assistant .text");
  const shows = (text: string) => eventually(`the page shows ${text}`, async () => (await answers()).includes(text));
  const send = async (text: string) => {
    await page.getByLabel("Message").fill(text);
    await page.getByRole("button", { name: "Send" }).click();
  };

  await send(`say ${markup}`);
  await shows(markup);
  const environmentId = (await mesh.call("env.get", { idempotencyKey: "chat-example" })).environment.id;
  await send(`sh seq 100; ${gate("a")}; seq 101 200; ${gate("b")}; seq 201 300`);
  await shows("100");
  await open(environmentId, "a");
  await page.reload();
  await shows("200");
  await first.kill();
  await open(environmentId, "b");
  await shows("300");
  await eventually("the turn has ended", () => mesh.stop(environmentId).catch(() => undefined));
  await send("ask bash");
  await page.getByRole("button", { name: "Allow" }).waitFor();
  await page.reload();
  await page.getByRole("button", { name: "Allow" }).click();
  await shows("[allowed]");
  await send("sh echo waiting; sleep 600");
  await shows("waiting");
  await page.getByRole("button", { name: "Stop" }).click();
  await page.getByText("Stopped").waitFor();
  await screenshot(page, "example");

  const turns = await all(mesh.turns({ environmentId }));
  assert.deepEqual(turns.map(({ status }) => status), ["completed", "completed", "completed", "cancelled"]);
  const logs = await Promise.all(turns.map(({ controlRef }) => all(mesh.events(controlRef.runId))));
  assert.equal(await answers(), textIn(logs.flat()));
  const whole = await page.locator("article").allTextContents();
  await mesh.stop(environmentId); // As for a user who returns after days.
  await page.reload();
  await page.getByText("Stopped").waitFor();
  assert.deepEqual(await page.locator("article").allTextContents(), whole);
  assert.deepEqual([await page.title(), await page.locator("#app img").count()], ["Chat", 0]);
});
