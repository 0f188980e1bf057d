import assert from "node:assert/strict";
import { randomBytes, randomUUID } from "node:crypto";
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
    await page.getByRole("button", { name: "send" }).click();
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

test("the React example attaches, interrupts, answers questions and plans after a reload, edits and regenerates", async (t) => {
  const page = await newPage(t);
  const input = { idempotencyKey: randomUUID(), backend: "scripted" };
  const settings = { AGENTMESH_URL: dev.httpUrl, AGENTMESH_TOKEN: dev.token, INPUT: JSON.stringify(input), PORT: "0" };
  await page.goto((await serve(t, "node", [`${root}/examples/chat/server.ts`], settings)).url);
  const environmentId = (await mesh.create({ input })).environment.id;
  const button = (name: string) => page.getByRole("button", { name, exact: true });
  const shows = (text: string) => page.locator(".assistant .text", { hasText: text }).waitFor();
  const settled = () => button("Stop").waitFor({ state: "detached" });
  const send = async (text: string, name = "Send") => {
    await page.getByLabel("Message").fill(text);
    await button(name).click();
  };
  const uploads: string[] = [];
  let longestPost = 0;
  page.on("request", (request) => {
    if (request.method() === "PUT") uploads.push(request.url());
    if (request.url().endsWith("/chat")) longestPost = Math.max(longestPost, request.postData()?.length ?? 0);
  });

  // A picture may have any bytes after its end.
  const picture = Buffer.concat([await page.screenshot({ clip: { x: 230, y: 20, width: 300, height: 90 } }), randomBytes(5_000_000)]);
  await page.getByLabel("Attach").setInputFiles([
    { name: "shot.png", mimeType: "image/png", buffer: picture },
    { name: "paper.pdf", mimeType: "application/pdf", buffer: Buffer.from("%PDF-1.4") },
  ]);
  await send("sh echo $(cat $(find . -name shot.png -o -name paper.pdf) | wc -c) bytes; sleep 600");
  await shows(`${picture.length + 8} bytes`);
  await send(`todo >ask, build\nquestion ${markup}\ntodo +ask, >build\nplan # Steps\\n1. Build it`, "Interrupt and send");
  await page.getByText("Interrupted").waitFor();
  await button("Answer").waitFor();
  assert.deepEqual([await page.getByRole("alert").count(), await button("Stop").count(), uploads.length], [0, 1, 2]);

  await page.reload();
  await page.waitForFunction(() => document.querySelector<HTMLImageElement>("img[alt='shot.png']")?.naturalWidth === 300);
  await page.getByRole("textbox", { name: "Name" }).fill("Ada");
  await page.getByRole("spinbutton", { name: "Count" }).fill("12");
  await page.getByLabel("Green").check();
  await button("Answer").click();
  await page.getByRole("alert").filter({ hasText: "count" }).waitFor();
  await screenshot(page, "example-question");
  await page.getByRole("spinbutton", { name: "Count" }).fill("3");
  await button("Answer").click();
  await shows('{"colour":"green","count":3,"name":"Ada","sure":false}');
  await page.reload();
  await button("Approve").waitFor();
  await screenshot(page, "example-plan");
  await button("Approve").click();
  await settled();
  assert.deepEqual(await page.locator(".todo .completed").allTextContents(), ["ask"]);

  // The first message has its files from the history, which need no second upload.
  await button("Edit").first().click();
  await send("sh echo run >>log; echo $(wc -l <log) line, $(find . -name shot.png | wc -l) picture");
  await shows("1 line, 1 picture");
  await settled();
  await button("Regenerate").click();
  await eventually("it has run again", async () => (await all(mesh.turns({ environmentId })))[3]?.status === "completed");
  await page.reload();
  await shows("1 line, 1 picture");
  assert.deepEqual([await page.locator("article").count(), uploads.length, longestPost < 2000], [2, 2, true]);

  await mesh.call("env.write", { environmentId, path: "log", content: "mine" });
  await button("Edit").click();
  await send("say refused");
  await page.getByRole("alert").filter({ hasText: 'write or upload to "log"' }).waitFor();
  await shows("1 line, 1 picture");
  assert.equal(await page.getByLabel("Message").inputValue(), "say refused");
  await screenshot(page, "example-refused");
  assert.deepEqual([await page.title(), await page.locator("#app img").count()], ["Chat", 1]);
});
