// The console's pages for a whole tenant, and who gets to see which.
import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { test } from "node:test";
import axe from "axe-core";
import { markup, newPage, screenshot, textAt } from "./browser.ts";
import { button, inView, lastTurnIs, link, linkTo, openEnvironment, send, submit, wheelTo } from "./console.ts";
import { all, dev, eventually, mesh, newEnvironment } from "./harness.ts";

test("a new user signs in, and finds each empty page explained", async (t) => {
  const page = await newPage(t);
  await page.goto(`${dev.httpUrl}/#/environments`);
  for (const [token, answer] of [["  ", "Paste a token first"], ["wrong", "does not know that token"], [` ${dev.token} `, "No environments yet"]] as const) {
    await page.getByLabel("Token").fill(token);
    await page.keyboard.press("Enter");
    await page.getByText(answer).waitFor();
  }
  for (const section of ["Checkpoints", "Profiles", "Secrets", "Webhooks"]) {
    await link(page, section).click();
    await page.getByText(`No ${section.toLowerCase()} yet`).waitFor();
  }
  await page.goto(linkTo("/", "wrong"));
  await page.getByText("still signed in").waitFor();
  await page.reload();
  await page.getByText("Nothing has failed").waitFor();
  await page.goto(`${dev.httpUrl}/#/turns/run_none`);
  await page.getByRole("heading", { name: "Not found" }).waitFor();
  await button(page, "Sign out").click();
  await page.reload();
  await page.getByLabel("Token").waitFor();
});

test("an environment is made, used and destroyed with the keyboard alone", async (t) => {
  const page = await newPage(t);
  await page.goto(`${dev.httpUrl}/#token=${dev.token}`);
  await page.getByText("No agent waits").waitFor();
  assert.doesNotMatch(page.url(), /token/);
  await page.keyboard.press("n");
  await page.getByLabel("Agent").getByText("shell").waitFor({ state: "attached" });
  await page.keyboard.type("nightly-tests");
  await page.getByLabel("Lifetime").press("ArrowDown");
  await page.getByLabel("Variables").fill('{"TEAM": "platform"}');
  await page.getByLabel("Name").press("Enter");
  await page.getByText("Line 1 of the variables must have the form NAME=value").waitFor();
  await page.getByLabel("Variables").fill("export TEAM='platform'\n");
  await page.getByLabel("Name").press("Enter");

  await page.getByLabel("Command", { exact: true }).waitFor();
  await page.keyboard.press("/");
  await page.keyboard.type("echo $TEAM; echo 1 failed >&2; exit 1\n");
  await lastTurnIs(page, "failed");
  await page.locator(".stderr").waitFor();
  assert.deepEqual([await textAt(page, ".text"), await textAt(page, ".stderr")], ["platform\n", "1 failed\n"]);

  await link(page, "Settings").press("Enter");
  await page.getByRole("region", { name: "Set-up" }).getByText("TEAM").waitFor();
  await page.getByText(/expires in (1 hour|\d\d minutes)/).waitFor();
  const [{ id: environmentId = "" } = {}] = await all(mesh.environments({ name: "nightly-tests" }));
  await mesh.call("env.extend", { environmentId, ttlMs: 5 * 3_600_000 });
  await page.getByText("expires in 5 hours").waitFor();

  const status = page.locator(".heading").getByRole("status");
  await button(page, "Stop sandbox").press("Enter");
  await status.getByText("stopped").waitFor();
  await button(page, "Wake").press("Enter");
  await status.getByText("running").waitFor();
  await button(page, "Destroy").press("Enter");
  await button(page.getByRole("dialog"), "Destroy").press("Enter");
  await status.getByText("destroyed").waitFor();
  assert.equal(await page.locator(".composer").count(), 0);
});

test("the overview shows what waits, what failed and why, and what was used", async (t) => {
  const page = await newPage(t);
  await page.goto(linkTo("/"));
  const [waiting, failed] = [page.getByRole("region", { name: "Waiting" }), page.getByRole("region", { name: "Failed" })];
  const environmentId = await newEnvironment({ backend: "scripted", name: "fix-login" });
  await mesh.start(environmentId, { prompt: "fail the tests are red" });
  await failed.getByText(/fix-login.*the tests are red/i).waitFor();
  await page.getByRole("button", { name: /^Turns [1-9]/ }).waitFor();

  await mesh.call("secret.put", { name: "READY", value: "no" });
  const input = { name: "flaky", secrets: ["READY"], workspace: { providerOptions: { setup: '[ $READY = yes ] || { echo not ready; exit 1; }' } } };
  await mesh.create({ input, wait: false });
  const row = failed.getByRole("listitem").filter({ hasText: "flaky" });
  await row.getByText("not ready").waitFor();
  assert.doesNotMatch((await row.textContent()) ?? "", /expires/);
  await mesh.call("secret.put", { name: "READY", value: "yes" });
  await button(row, "Retry").click();
  await page.getByRole("listitem").filter({ hasText: /flaky\s*running/ }).waitFor();

  await mesh.start(environmentId, { prompt: "ask deploy", sessionId: "release", interactions: { permission: true } });
  await link(waiting, "Allow deploy?").click();
  await page.getByRole("link", { name: /release\s*waiting/ }).waitFor();
  await button(page, "Deny").click();
  await link(page, "Overview").click();
  await waiting.getByText("No agent waits").waitFor();
});

test("the list is live, finds a key, and keeps its filter and its place on Back", async (t) => {
  const page = await newPage(t);
  await page.setViewportSize({ width: 900, height: 380 });
  await page.goto(linkTo("/environments"));
  await page.getByRole("list", { name: "Environments" }).waitFor();
  for (let n = 1; n <= 9; n++) await newEnvironment({ name: `job ${n}`, idempotencyKey: `Ticket-${n}` });
  await page.getByText("Ticket-9").waitFor();
  await page.keyboard.press("/");
  await page.keyboard.type("ticket-3");
  await eventually("one row is left", async () => (await page.getByRole("listitem").count()) === 1);
  await page.keyboard.press("Backspace");
  await page.getByLabel("Status").selectOption("running");
  await link(page, "job 9").hover();
  await wheelTo(page, link(page, "job 1"), 500);
  await link(page, "job 1").click();
  await page.getByRole("heading", { name: "job 1" }).waitFor();
  await page.goBack();
  await eventually("it is in view again", () => inView(link(page, "job 1")));
  assert.deepEqual([await page.getByLabel("Search").inputValue(), await page.getByLabel("Status").inputValue()], ["ticket-", "running"]);
});

test("secrets, profiles, checkpoints and webhooks are managed", async (t) => {
  const { page, environmentId } = await openEnvironment(t, {}, "?pane=settings");
  await mesh.call("env.write", { environmentId, path: "kept.txt", content: "kept" });
  await button(page, "New checkpoint").click();
  await submit(page, "Save", { Name: "base" });
  await link(page, "Checkpoints").click();
  await button(page, "Fork").click();
  await submit(page, "Fork", { Name: "copy" });
  await link(page, "Files").click();
  await page.getByRole("link", { name: "kept.txt" }).waitFor();
  await link(page, "Checkpoints").click();
  await button(page, "Delete").click();
  await button(page.getByRole("dialog"), "Delete").click();
  await page.getByText("It has 1 fork to destroy first").waitFor();
  for await (const { id } of mesh.environments({ name: "copy" })) await mesh.destroy(id);
  await submit(page, "Delete");
  await page.getByText("No checkpoints yet").waitFor();

  await link(page, "Secrets").click();
  await button(page, "New secret").click();
  await submit(page, "Save", { Name: "PIN", Value: " 1234\n" });
  const user = await newEnvironment({ secrets: ["PIN"] });
  assert.equal((await mesh.call("env.exec", { environmentId: user, command: 'echo "[$PIN]"' })).stdout, "[1234]\n");
  await button(page.getByRole("listitem").filter({ hasText: "PIN" }), "Delete").click();
  await submit(page, "Delete");
  assert.equal((await mesh.call("secret.list", {})).secrets.some(({ name }) => name === "PIN"), false);

  const profile = { model: { default: "a/b", small: "a/c" }, prompt: { instructions: ["One", "Two"] }, permissions: { edit: "allow" as const } };
  await mesh.call("profile.put", { name: "careful", profile });
  await link(page, "Profiles").click();
  await button(page, "Edit").click();
  await submit(page, "Save", { Model: "a/d" });
  assert.deepEqual((await mesh.call("profile.get", { name: "careful" })).profile, { ...profile, model: { default: "a/d", small: "a/c" } });
  await button(page, "New profile").click();
  await page.getByLabel("Name").fill("careful");
  await page.keyboard.press("Enter");
  await page.getByText("That name is taken").waitFor();
  await submit(page, "Save", { Name: "brief", Instructions: "Be brief." });
  assert.deepEqual((await mesh.call("profile.get", { name: "brief" })).profile, { prompt: { instructions: ["Be brief."] } });

  let received = 0;
  const receiver = createServer((_, response) => response.end(String(received++)));
  t.after(() => void receiver.close().closeAllConnections());
  await once(receiver.listen(Number(process.env.AGENTMESH_TEST_WEBHOOK_PORT), "127.0.0.1"), "listening");
  await link(page, "Webhooks").click();
  await button(page, "New webhook").click();
  await page.getByLabel("A turn's status changes").check();
  await submit(page, "Save", { Name: "bot", URL: `http://127.0.0.1:${process.env.AGENTMESH_TEST_WEBHOOK_PORT}` });
  assert.match(await page.getByLabel("Secret", { exact: true }).inputValue(), /^whsec_/);
  await button(page, "Done").click();
  await mesh.result((await mesh.start(environmentId, { prompt: "true" })).runId);
  await eventually("its end is delivered", async () => {
    const deliveries = await all(mesh.deliveries({ name: "bot" }));
    return deliveries.length > 0 && deliveries.every(({ status }) => status === "delivered");
  });
  await page.getByText("Deliveries").click();
  const before = received;
  await button(page, "Send again").first().click();
  await eventually("it comes again", () => received > before);
  await button(page, "Delete").click();
  await submit(page, "Delete");
  assert.deepEqual(await mesh.webhooks(), []);
});

test("a shared link shows what its token allows, and leaves an owner signed in", async (t) => {
  const { page, environmentId } = await openEnvironment(t, { backend: "scripted" });
  const share = async (control: boolean) => {
    await button(page, "Share").click();
    await page.getByLabel("Let them take part").setChecked(control);
    await submit(page, "Make a link");
    const address = await page.getByLabel("Link", { exact: true }).inputValue();
    await button(page, "Done").click();
    return address;
  };
  const [viewing, controlling] = [await share(false), await share(true)];

  const guest = await newPage(t);
  await guest.goto(`${controlling}&utm_source=chat`);
  await send(guest, "ask bash");
  await button(guest, "Allow once").waitFor();
  assert.deepEqual(await guest.getByRole("navigation", { name: "Panes" }).getByRole("link").allTextContents(), ["Changes", "Files", "Preview"]);

  await guest.goto(viewing);
  await guest.getByText("which this link cannot give").waitFor();
  assert.deepEqual(await guest.locator("main button:not(.icon), main textarea").count(), 0);
  await button(page, "Allow once").click();
  await guest.getByText("[allowed]").waitFor();
  for (const address of new Set(await guest.getByRole("link").evaluateAll((links) => links.map((each) => (each as HTMLAnchorElement).href)))) {
    await guest.goto(address);
    await guest.getByText("[allowed]").waitFor();
  }

  const [{ controlRef: { runId = "" } = {} } = {}] = await all(mesh.turns({ environmentId }));
  await page.goto(linkTo(`/turns/${runId}`, (await mesh.call("token.create", { runId })).token));
  await page.getByText("View only").waitFor();
  await page.getByText("[allowed]").waitFor();
  await button(page, "Use your own sign-in").click();
  await button(page, "Share").waitFor();

  await page.goto(linkTo(`/turns/${runId}`, (await mesh.call("token.create", { runId, ttlMs: 1_000 })).token));
  await page.getByRole("heading", { name: "This link has expired" }).waitFor();
  await button(page, "Open it with your own sign-in").click();
  await button(page, "Share").waitFor();
  await guest.goto(`${viewing.slice(0, -5)}`);
  await guest.getByRole("heading", { name: "This link does not work" }).waitFor();
});

test("every page fits a phone, passes the checks of accessibility in light and dark, and keeps markup as text", async (t) => {
  const page = await newPage(t);
  const fetched: string[] = [];
  page.on("request", (request) => /^http/.test(request.url()) && !request.url().startsWith(dev.httpUrl) && fetched.push(request.url()));
  const name = markup.repeat(3);
  const environmentId = await newEnvironment({ backend: "scripted", name, idempotencyKey: markup, metadata: { [markup]: markup } });
  const file = markup.replace("/", "");
  await mesh.call("env.write", { environmentId, path: "markup", content: markup });
  await mesh.call("env.write", { environmentId, path: "name", content: file });
  const image = `![${markup}](http://127.0.0.1:9/image.png)`;
  await mesh.result((await mesh.start(environmentId, { sessionId: markup, prompt: `say ${image}\nsh cp markup "$(cat name)"\nfail ${markup}` })).runId);
  await mesh.checkpoint({ environmentId, name: markup });
  const { runId } = await mesh.start(environmentId, { sessionId: markup, prompt: `todo ${markup}\nask ${markup}`, interactions: { permission: true } });

  const home = `/environments/${environmentId}`;
  const pages = {
    overview: ["/", ".page"], list: ["/environments", ".page"], checkpoints: ["/checkpoints", ".page"], turn: [`/turns/${runId}`, ".request"],
    conversation: [home, ".request"], changes: [`${home}?pane=changes`, ".line"], settings: [`${home}?pane=settings`, ".pane"],
    file: [`${home}?pane=files&file=${encodeURIComponent(file)}`, ".source"],
  };
  await page.goto(linkTo("/"));
  await page.evaluate(axe.source);
  for (const [theme, width] of [["light", 1180], ["dark", 360]] as const) {
    await page.setViewportSize({ width, height: 720 });
    await page.emulateMedia({ colorScheme: theme });
    for (const [title, [path, selector = ""]] of Object.entries(pages)) {
      await page.goto(`${dev.httpUrl}/#${path}`);
      await page.locator(selector).getByText("onerror").filter({ visible: true }).first().waitFor();
      await screenshot(page, `${title}-${theme}`);
      assert.equal(await page.locator("main img, main script").count(), 0, title);
      assert.equal(await page.evaluate(() => document.querySelector("main")?.scrollWidth), width, `${title} is too wide`);
      if (path?.startsWith(home)) assert.ok(await inView(page.locator(".heading").getByRole("status")), title);
      const { violations } = await page.evaluate(() => (window as unknown as { axe: typeof axe }).axe.run({ runOnly: ["wcag2a", "wcag2aa"] }));
      assert.deepEqual(violations.flatMap(({ id, nodes }) => nodes.map(({ html }) => `${id}: ${html}`)), [], `${title}, ${theme}`);
    }
  }
  assert.deepEqual([fetched, (await page.title()).startsWith(markup)], [[], true]);

  const background = () => page.evaluate(() => getComputedStyle(document.documentElement).backgroundColor);
  const dark = await background();
  await button(page, "Light or dark").click();
  await page.reload();
  await button(page, "Sign out").waitFor();
  assert.notEqual(await background(), dark);
});
