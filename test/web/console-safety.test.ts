// What the console must not do on the user's behalf.
import assert from "node:assert/strict";
import { test } from "node:test";
import type { Page } from "playwright-core";
import { newPage, screenshot } from "./browser.ts";
import { button, inView, link, linkTo, openEnvironment, send, terminalShows } from "./console.ts";
import { all, dev, eventually, mesh, newEnvironment } from "./harness.ts";

/** Opens a turn of the scripted agent, which may ask for permission. */
async function openTurn(page: Page, prompt: string): Promise<string> {
  const { runId } = await mesh.start(await newEnvironment({ backend: "scripted" }), { prompt, interactions: { permission: true } });
  await page.goto(linkTo(`/turns/${runId}`));
  return runId;
}

/** Makes one operation fail as in an outage. The page's clock is the test's, so that it can run through all retries at once. */
async function outage(page: Page, operation: string) {
  await page.clock.install();
  const pattern = `**/v1/${operation}`;
  const attempts: string[] = [];
  let down = true;
  await page.route(pattern, (route) => {
    if (!down) attempts.push(route.request().postData() ?? "");
    return down ? route.abort() : route.continue();
  });
  return {
    /** Resolves when the page's next attempt has failed. */
    failure: () => page.waitForEvent("requestfailed", (request) => request.url().endsWith(operation)),
    /** Ends the outage, and returns what the page sends in the next ten seconds. */
    async end(): Promise<string[]> {
      down = false;
      await page.clock.runFor(10_000);
      await page.evaluate((url) => fetch(url, { method: "POST", body: "last" }).then(() => undefined), `/v1/${operation}`);
      return attempts.filter((body) => body !== "last");
    },
  };
}

for (const [name, prompt] of Object.entries({ follows: "ask first\nask second", "is already open": "ask2 first second" })) {
  test(`a double click allows one request when the next ${name}`, async (t) => {
    const page = await newPage(t);
    const runId = await openTurn(page, prompt);
    const answers: string[] = [];
    page.on("request", (request) => request.url().endsWith("interaction.respond") && answers.push(request.url()));
    const allow = page.getByRole("button", { name: "Allow once" });
    // This presses the next button in the instant that it takes the first one's place.
    await page.evaluate(() => {
      const observer = new MutationObserver(() => {
        const next = document.querySelector(".request:not(.open)") && document.querySelector<HTMLElement>(".request.open .primary");
        if (!next) return;
        observer.disconnect();
        next.click();
      });
      observer.observe(document.body, { childList: true, subtree: true });
    });
    await allow.first().click();
    await page.getByText("allowed once").first().waitFor();
    // And this is the second half of a slow double click.
    await allow.click({ trial: true });
    await allow.hover();
    await page.mouse.down({ clickCount: 2 });
    await page.mouse.up({ clickCount: 2 });

    await page.getByRole("button", { name: "Deny" }).click();
    assert.match((await mesh.result(runId)).text, /^\[allowed\]\[rejected\]$|^\[rejected\]\[allowed\]$/);
    assert.equal(answers.length, 2);
  });
}

for (const way of ["Cancel", "Escape"]) {
  test(`a Destroy that is given up by ${way} during an outage is not sent again`, async (t) => {
    const [page, environmentId] = [await newPage(t), await newEnvironment()];
    const down = await outage(page, "env.destroy");
    await page.goto(linkTo(`/environments/${environmentId}?pane=settings`));
    await page.getByRole("button", { name: "Destroy" }).click();
    await Promise.all([down.failure(), page.getByRole("dialog").getByRole("button", { name: "Destroy" }).click()]);
    await (way === "Cancel" ? page.getByRole("button", { name: way }).click() : page.keyboard.press(way));
    await page.locator("dialog").waitFor({ state: "detached" });
    assert.deepEqual(await down.end(), []);
    await page.getByText(/Destroy was cancelled.*may have happened/).waitFor();
    await screenshot(page, "cancelled");
    assert.equal((await mesh.call("env.get", { environmentId })).environment.status, "running");
  });
}

test("a Create that is cancelled during an outage is not sent again", async (t) => {
  const page = await newPage(t);
  const down = await outage(page, "env.create");
  await page.goto(linkTo("/environments"));
  await page.getByRole("button", { name: "New environment" }).click();
  await page.getByRole("dialog").getByLabel("Name").fill("unwanted");
  await Promise.all([down.failure(), page.getByRole("button", { name: "Create" }).click()]);
  await page.getByRole("button", { name: "Cancel" }).click();
  await page.locator("dialog").waitFor({ state: "detached" });
  assert.deepEqual(await down.end(), []);
  await page.getByText(/Create was cancelled.*may have happened/).waitFor();
  assert.deepEqual(await all(mesh.environments({ name: "unwanted" })), []);
});

test("Deny replaces an Allow that is still being repeated", async (t) => {
  const page = await newPage(t);
  const down = await outage(page, "interaction.respond");
  const runId = await openTurn(page, "ask rm");
  await Promise.all([down.failure(), page.getByRole("button", { name: "Allow once" }).click()]);
  await page.getByRole("button", { name: "Deny" }).click();
  assert.deepEqual((await down.end()).filter((body) => !body.includes("deny")), []);
  assert.equal((await mesh.result(runId)).text, "[rejected]");
  await page.getByText(/earlier answer was cancelled.*may have happened/).waitFor();
});

test("signing out reaches every tab", async (t) => {
  const [page, environmentId] = [await newPage(t), await newEnvironment()];
  const [terminal, shared, away] = [await page.context().newPage(), await page.context().newPage(), await page.context().newPage()];
  const { token } = await mesh.call("token.create", { environmentId, access: "control" });
  for (const tab of [shared, away]) {
    await tab.goto(linkTo(`/environments/${environmentId}`, token));
    await tab.getByLabel("Command").waitFor();
  }
  await away.goto(`${dev.httpUrl}/healthz`);
  await page.goto(linkTo("/"));
  await page.getByRole("heading", { name: "Overview" }).waitFor();
  await terminal.goto(`${dev.httpUrl}/#/environments/${environmentId}?pane=terminal`);
  await terminal.getByRole("button", { name: "New terminal" }).click();
  await terminalShows(terminal, "$");
  await terminal.getByLabel("Command").fill("a private draft");

  await page.getByRole("button", { name: "Sign out" }).click();
  await away.goBack();
  for (const tab of [page, terminal, shared, away]) await tab.getByRole("heading", { name: "Sign in" }).waitFor();
  assert.equal(await terminal.locator(".xterm").count(), 0);
  await shared.reload();
  await shared.getByRole("heading", { name: "Sign in" }).waitFor();
  await shared.goto(linkTo(`/environments/${environmentId}`, token));
  assert.equal(await shared.getByLabel("Command").inputValue(), "");
});

test("a request that is pushed under the pointer is not answered, and one that is pushed out of view is announced", async (t) => {
  const { page, environmentId } = await openEnvironment(t, { backend: "scripted" });
  await send(page, "sh seq 50", "ask2 first second");
  await page.locator(".request.open").nth(1).waitFor();
  await button(page, "Allow once").last().click({ trial: true });
  const answers: string[] = [];
  page.on("request", (request) => request.url().endsWith("interaction.respond") && answers.push(request.url()));
  await page.evaluate(() => {
    const [first, second] = document.querySelectorAll<HTMLElement>(".request.open");
    first?.style.setProperty("padding-bottom", "100px");
    second?.querySelector<HTMLElement>(".primary")?.click();
  });

  for (let n = 0; n < 6; n++) await mesh.start(environmentId, { sessionId: "default", prompt: "say queued" });
  await page.locator(".turn").nth(6).waitFor();
  await button(page, "The agent waits for an answer").click();
  await eventually("it is in view", () => inView(button(page, "Deny").first()));
  assert.deepEqual(answers, []);
});

test("a request shows the characters that would disguise its command", async (t) => {
  const page = await newPage(t);
  await openTurn(page, "ask ls\u202ecrs fr- mr");
  await page.locator(".request.open b").getByText(String.raw`ls\u{202e}crs`).waitFor();
});

test("a terminal that opens by itself takes no keys from the composer, and a stopped one wakes nothing", async (t) => {
  const { page, environmentId } = await openEnvironment(t, {}, "?pane=terminal");
  await page.getByText("No terminal is open").waitFor();
  await page.getByLabel("Command").fill("echo one");
  await mesh.attach({ environmentId });
  await terminalShows(page, "$");
  await page.keyboard.type(" two");
  assert.equal(await page.getByLabel("Command").inputValue(), "echo one two");

  await mesh.stop(environmentId);
  await page.goto(`${page.url()}&port=8000`);
  await page.reload();
  await page.getByText("No terminal is open").waitFor();
  await link(page, "Preview").click();
  await button(page, "Open the app").waitFor();
  assert.deepEqual([(await mesh.call("env.get", { environmentId })).environment.status, await mesh.ports(environmentId)], ["stopped", []]);
});
