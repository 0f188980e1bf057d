// The conversation on an environment's page in the console.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { markup, newPage, screenshot, textAt } from "./browser.ts";
import { button, inView, lastTurnIs, linkTo, openEnvironment, send, submit, wheelTo } from "./console.ts";
import { all, eventually, gate, mesh, newEnvironment, open, startBridge, textIn } from "./harness.ts";
import { startNginx } from "./nginx.ts";

const words = (text: string) => text.match(/\d+|[a-z]+/g);

test("a transcript equals its log through a reload, a lost bridge, an approval and Stop", async (t) => {
  const [first, second] = [await startBridge(t, "--heartbeat", "1s"), await startBridge(t, "--heartbeat", "1s")];
  const [page, environmentId] = [await newPage(t), await newEnvironment({ backend: "scripted" })];
  await page.goto(linkTo(`/environments/${environmentId}`, undefined, await startNginx(t, first.url, second.url)));
  await send(page, "think planning", "sh seq 100", `sh ${gate("a")}; seq 101 200; ${gate("b")}; seq 201 300`, "ask bash", "ask rm", "say waiting", "sh sleep 600");
  const shows = (text: string) => eventually(`the page shows ${text}`, async () => (await textAt(page, ".text")).includes(text));

  await shows("100");
  await open(environmentId, "a");
  await page.reload();
  await shows("200");
  await first.kill();
  await open(environmentId, "b");
  await button(page, "Allow once").click();
  await page.getByRole("group", { name: "Allow rm?" }).waitFor();
  await page.reload();
  await button(page, "Deny").click();
  await shows("waiting");
  await button(page, "Stop").click();
  await lastTurnIs(page, "cancelled");

  const [{ controlRef } = assert.fail()] = await all(mesh.turns({ environmentId }));
  const log = await all(mesh.events(controlRef.runId));
  assert.equal(controlRef.sessionId, "default", "the CLI's session");
  assert.match(textIn(log), /300\n?\[allowed\]\[rejected\]waiting$/);
  assert.deepEqual(words(await textAt(page, ".text")), words(textIn(log)));
  assert.deepEqual(await page.locator(":is(.tool, .request) .badge").allTextContents(), ["completed", "allowed once", "error", "denied"]);
  await page.getByText("Reasoning").click();
  await page.locator(".reasoning").getByText("planning").waitFor();
});

test("questions and plans are answered in place, and markup in them stays text", async (t) => {
  const { page, environmentId } = await openEnvironment(t, { backend: "scripted" });
  const hostile = { mode: "form", message: markup, requestedSchema: { properties: { [markup]: { type: "string", enum: [markup] } } } };
  const steps = [`todo +Read the code, >Write the fix, ${markup}`, "question Who are you?", `elicit ${JSON.stringify(hostile)}`];
  await send(page, ...steps, `plan # First\\n${markup}`, "plan # Second", "stubborn");
  const request = page.locator(".request.open");
  const press = (name: string) => button(request, name).click();

  await request.getByLabel("Name").fill("A");
  await press("Answer");
  await request.getByRole("alert").getByText("at least 2 characters").waitFor();
  await request.getByRole("radio", { name: "Red" }).check();
  await request.getByLabel("Count").fill("3");
  await request.getByLabel("tests").check();
  await request.getByRole("group", { name: "Sure?" }).getByLabel("No", { exact: true }).check();
  await screenshot(page, "question");
  await page.reload();
  await request.getByLabel("Name").fill("Ada");
  await button(request, "Answer").click({ trial: true });
  await request.getByLabel("Name").press("Enter");
  await request.getByRole("radio", { name: markup }).check();
  await press("Decline");

  await request.getByLabel("Changes").fill("Shorter");
  await press("Approve");
  await request.getByRole("alert").getByText("You have written changes").waitFor();
  assert.equal(await page.locator("main img, main script").count(), 0);
  await screenshot(page, "plan");
  await press("Ask for changes");
  await request.getByRole("heading", { name: "Second" }).waitFor();
  await press("Approve");
  await page.locator(".text").getByText("waiting").waitFor();
  const answers = `[accept {"colour":"red","count":3,"extras":["tests"],"name":"Ada","sure":false}][decline][rejected: Shorter][manual]`;
  assert.equal((await textAt(page, ".text")).replaceAll("\n", ""), `${answers}waiting`);
  assert.deepEqual(await page.locator(".request .badge").allTextContents(), ["answered", "declined", "sent back", "approved"]);
  assert.deepEqual(await page.getByRole("list", { name: "Plan" }).getByRole("listitem").allTextContents(), ["Read the code", "Write the fix", markup]);
  assert.equal(await page.locator("main img, main script").count(), 0);

  await send(page, "say later");
  await lastTurnIs(page, "queued");
  await page.getByLabel("Prompt").fill("say instead");
  await button(page, "Interrupt").click();
  await page.locator(".text").getByText("instead").waitFor();
  assert.deepEqual((await all(mesh.turns({ environmentId }))).map(({ result }) => result?.reason).slice(0, 2), ["superseded", "superseded"]);
});

test("sessions keep their own turns and drafts, and a message takes its attachments along", async (t) => {
  const { page, environmentId } = await openEnvironment(t, { backend: "scripted" });
  await send(page, String.raw`sh printf '## Done\n\n- **bold**\n\n~~~go\nfunc main() {}\n~~~\n'`);
  await page.getByRole("heading", { name: "Done" }).waitFor();
  await page.locator(".hljs-keyword").getByText("func").waitFor();
  await page.getByLabel("Prompt").fill("say half a thought");

  await button(page, "New session").click();
  await submit(page, "Start", { Name: "a review & more" });
  await page.getByText("No turns yet").waitFor();
  await page.getByLabel("Prompt").fill("sh cat .agentmesh/attachments/*/notes.txt");
  const picture = await page.screenshot({ clip: { x: 0, y: 0, width: 40, height: 30 } });
  await page.locator(".composer input").setInputFiles([
    { name: "notes.txt", mimeType: "text/plain", buffer: Buffer.from("from the notes") }, { name: "shot.png", mimeType: "image/png", buffer: picture },
  ]);
  await button(page, "Remove shot.png").waitFor();
  await page.reload();
  await button(page, "Send").click();
  await page.getByText("from the notes").waitFor();
  await eventually("the picture shows", () => page.getByRole("img", { name: "shot.png" }).evaluate((image: HTMLImageElement) => image.naturalWidth === 40));
  const [download] = await Promise.all([page.waitForEvent("download"), button(page, "notes.txt").click()]);
  assert.equal(readFileSync(await download.path(), "utf8"), "from the notes");

  await page.getByRole("link", { name: /^default/ }).click();
  await page.getByRole("heading", { name: "Done" }).waitFor();
  assert.deepEqual([await page.locator(".turn").count(), await page.getByLabel("Prompt").inputValue()], [1, "say half a thought"]);
  assert.deepEqual((await all(mesh.sessions({ environmentId }))).map(({ id }) => id), ["default", "a review & more"]);
});

test("an approval after fast output is in view, and the tab that answers second is told", async (t) => {
  const { page } = await openEnvironment(t, { backend: "scripted" });
  await send(page, "sh seq 3000", "ask bash");
  await eventually("the approval is in view", () => inView(button(page, "Deny")));
  await page.locator(".thread").hover();
  await page.mouse.wheel(0, -3_000);
  await button(page, "The agent waits for an answer").click();
  await eventually("it is in view again", () => inView(button(page, "Deny")));

  const { promise: answered, resolve } = Promise.withResolvers<undefined>();
  await page.route("**/v1/interaction.respond", (route) => answered.then(() => route.continue()));
  await button(page, "Deny").click();
  const second = await page.context().newPage();
  await second.goto(page.url());
  await button(second, "Allow once").click();
  await second.getByText("[allowed]").waitFor();
  resolve(undefined);
  await page.getByText('Your answer, "Deny", came too late').waitFor();
});

test("output has its colours, and a huge one is read from its first line and downloaded", async (t) => {
  const { page } = await openEnvironment(t);
  await send(page, String.raw`printf '10%%\r100%% \033[31mred\033[0m\n'`);
  await page.locator(".text").getByText("red", { exact: true }).waitFor();
  assert.equal(await textAt(page, ".text"), "100% red\n");
  const colours = await page.locator(".text > span").evaluateAll((runs) => runs.map((run) => getComputedStyle(run).color));
  assert.notEqual(colours[0], colours[1]);

  await send(page, "seq 700000");
  const output = page.getByRole("group", { name: "Output" });
  await output.getByText("700000").waitFor();
  await button(page, "First line").click();
  await output.getByText(/^1\n2\n3\n/).waitFor();
  await button(page, "Later").click();
  await output.getByText(/^250001\n/).waitFor();
  await button(page, "Earlier").click();
  await output.getByText(/\n250000\n$/).waitFor();
  const [download] = await Promise.all([page.waitForEvent("download"), button(page, "Download the output").click()]);
  assert.ok(readFileSync(await download.path(), "utf8") === Array.from({ length: 700_000 }, (_, i) => `${i + 1}\n`).join(""));
});

test("a long conversation opens at its end, and scrolls back to its first turn", async (t) => {
  const [page, { environment: { id } }] = await Promise.all([newPage(t), mesh.create({ input: {}, snapshots: false })]);
  for (let n = 1; n <= 70; n++) await mesh.start(id, { prompt: `echo turn-${n}.` });
  await eventually("all have ended", async () => (await all(mesh.turns({ environmentId: id }))).every(({ endedAt }) => endedAt));
  await page.goto(linkTo(`/environments/${id}`));
  const answer = (n: number) => page.locator(".text").getByText(`turn-${n}.`);
  await eventually("the end is in view", () => inView(answer(70)));
  assert.ok((await page.locator(".turn").count()) < 30);
  await page.locator(".thread").hover();
  await wheelTo(page, answer(1), -20_000);
  await mesh.start(id, { prompt: "echo turn-71." });
  await button(page, "Go to the end").click();
  await eventually("the new end is in view", () => inView(answer(71)));
});
