// A piece of work in the console from its beginning to its end, and the console while the mesh is out.
import assert from "node:assert/strict";
import { test } from "node:test";
import { newPage, screenshot } from "./browser.ts";
import { button, lastTurnIs, link, linkTo, openEnvironment, send, submit } from "./console.ts";
import { all, mesh, newEnvironment, reservePort } from "./harness.ts";
import { startMesh } from "./own-mesh.ts";

test("work goes from a create to a reviewed diff and a preview, through a reload, a second tab and a killed mesh", async (t) => {
  const [own, page, port] = [await startMesh(t), await newPage(t), String(await reservePort(t))];
  page.setDefaultTimeout(60_000);
  await page.goto(linkTo("/", own.token, own.url));
  await button(page, "New environment").click();
  await page.getByLabel("Agent").selectOption("scripted");
  await page.getByText("More settings").click();
  await page.getByLabel("Secret for the model").selectOption("KEY");
  await submit(page, "Create", { Name: "bakery", Model: "anthropic/any", "Endpoint of the model": own.modelUrl, "Most model calls": "1" });
  await send(page, "call 1", "sh echo '<h1>Bread</h1>' > index.html");
  await page.getByText("600 tokens").waitFor();

  await link(page, "Services").click();
  await button(page, "New service").click();
  await submit(page, "Start", { Name: "web", Command: 'python3 -m http.server "$PORT"', Port: port });
  await link(page, `Preview port ${port}`).click();
  await page.frameLocator("iframe").getByText("Bread").waitFor();
  const second = await page.context().newPage();
  await second.goto(page.url());
  await lastTurnIs(second, "completed");

  await own.kill();
  await send(page, "sh echo '<h1>Cake</h1>' > index.html");
  await page.getByLabel("Prompt").fill("say a draft");
  for (const tab of [page, second]) {
    await tab.getByText("not answering").waitFor();
    await tab.getByText("Sending…").waitFor();
  }
  await screenshot(page, "outage");
  await page.goto("about:blank");
  await link(second, "Overview").click();
  await second.getByText("Still trying").first().waitFor();
  assert.equal(await second.getByText(/Nothing has|No agent waits|\$0/).count(), 0);

  await own.start();
  await second.getByText("not answering").waitFor({ state: "hidden", timeout: 60_000 });
  await page.goBack();
  await page.frameLocator("iframe").getByText("Cake").waitFor();
  assert.equal(await page.getByLabel("Prompt").inputValue(), "say a draft");
  await page.getByRole("link", { name: "1 file +1 −1" }).click();
  await page.locator(".line.added").getByText("Cake").waitFor();
  assert.equal((await all(own.mesh.turns())).length, 2);

  await send(page, "call 1");
  await lastTurnIs(page, "failed");
  await link(page, "Settings").click();
  await page.getByText("1 of 1").waitFor();
  await button(page, "Set the budget").click();
  await submit(page, "Save", { "Most model calls": "5" });
  await send(page, "call 1");
  await page.getByText("2 of 5").waitFor();
});

test("a mesh that is frozen is shown as out, and one without a worker is not", async (t) => {
  const { page } = await openEnvironment(t, {}, "?pane=files");
  await page.getByText("This folder is empty").waitFor();
  const error = { code: "unavailable", message: "no worker serves it", retryable: true, details: { reason: "no_worker" } };
  await page.route("**/v1/env.files", (route) => route.fulfill({ status: 503, json: { error } }));
  await page.route("**/v1/provider.list", async (route) => {
    const { providers } = await mesh.call("provider.list", {});
    await route.fulfill({ json: { providers: providers.map((provider) => ({ ...provider, workers: 0 })) } });
  });
  await page.reload();
  await page.getByText(/No worker for \w+ is running/).waitFor();
  await page.getByText("Still trying. No worker serves it").waitFor();
  assert.equal(await page.getByText("not answering").count(), 0);

  await page.unrouteAll({ behavior: "ignoreErrors" });
  await page.route("**/v1/*", () => undefined);
  await page.getByText("not answering").waitFor();
  await page.unrouteAll({ behavior: "ignoreErrors" });
  await page.getByText("not answering").waitFor({ state: "hidden" });
});

test("a message that had arrived when it was taken back runs once, though it is sent again", async (t) => {
  const { page, environmentId } = await openEnvironment(t);
  await page.route("**/v1/turn.start", (route) => route.abort());
  const [attempt] = await Promise.all([page.waitForRequest("**/v1/turn.start"), send(page, "echo once")]);
  await button(page, "Take back").click();
  await mesh.call("turn.start", attempt.postDataJSON());
  await page.unrouteAll();
  await Promise.all([page.waitForResponse("**/v1/turn.start"), button(page, "Run").click()]);
  assert.equal((await all(mesh.turns({ environmentId }))).length, 1);
});

test("a message that is refused, taken back or an hour old is kept, and not run", async (t) => {
  const [page, environmentId] = [await newPage(t), await newEnvironment()];
  await page.clock.install();
  await page.goto(linkTo(`/environments/${environmentId}`));
  await page.route("**/v1/turn.start", (route) => route.abort());
  await send(page, "echo first");
  await button(page, "Take back").click();
  assert.equal(await page.getByLabel("Command").inputValue(), "echo first");
  await button(page, "Run").click();
  await page.getByText("Sending…").waitFor();

  await page.goto("about:blank");
  await page.clock.setSystemTime(Date.now() + 2 * 3_600_000);
  await page.unrouteAll();
  await page.goBack();
  await page.getByText("It waited for the mesh for an hour").waitFor();
  assert.deepEqual(await all(mesh.turns({ environmentId })), []);

  await mesh.destroy(environmentId);
  await button(page, "Send again").click();
  await page.getByText(/Not sent.*destroyed/).waitFor();
  await button(page, "Take back").click();
  assert.equal(await page.getByLabel("Your draft").inputValue(), "echo first");
});
