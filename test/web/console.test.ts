import assert from "node:assert/strict";
import { test } from "node:test";
import { markup, newPage, screenshot, textAt } from "./browser.ts";
import { all, dev, eventually, gate, mesh, newEnvironment, open, reservePort, startBridge, textIn } from "./harness.ts";
import { startNginx } from "./nginx.ts";

const signedIn = (path: string, base = dev.httpUrl, token = dev.token) => `${base}/#${path}?token=${token}`;

test("a new user signs in, and finds each empty page explained", async (t) => {
  const page = await newPage(t);
  await page.goto(`${dev.httpUrl}/#/environments`);
  await page.getByLabel("Token").fill("wrong");
  await page.keyboard.press("Enter");
  await page.getByText("does not know that token").waitFor();
  await screenshot(page, "sign-in");
  await page.getByLabel("Token").fill(` ${dev.token} `);
  await page.keyboard.press("Enter");
  await page.getByText("No environments yet").waitFor();
  await screenshot(page, "environments-empty");
  await page.getByRole("link", { name: "Overview" }).click();
  await page.getByText("Nothing has happened").waitFor();
  await page.goto(`${dev.httpUrl}/#/turns/run_none`);
  await page.getByRole("heading", { name: "Not found" }).waitFor();
  await screenshot(page, "not-found");
  await page.getByRole("button", { name: "Sign out" }).click();
  await page.reload();
  await page.getByLabel("Token").waitFor();
});

test("an environment is made, used and destroyed with the keyboard alone", async (t) => {
  const page = await newPage(t);
  await page.goto(`${dev.httpUrl}/#token=${dev.token}`);
  await page.getByRole("link", { name: "Environments" }).press("Enter");
  assert.doesNotMatch(page.url(), /token/);
  await page.getByText("No environments yet").waitFor();
  await page.keyboard.press("n");
  await page.getByRole("dialog").waitFor();
  await page.keyboard.type("nightly-tests");
  await page.getByLabel("Further input").fill('{"resources": {"gpu": "a100"}}');
  await page.getByLabel("Name").press("Enter");
  await page.getByText("cannot honour input.resources.gpu").waitFor();
  await screenshot(page, "create");
  await page.getByLabel("Further input").fill('{"metadata": {"team": "platform"}}');
  await page.getByLabel("Name").press("Enter");

  await page.getByLabel("Command").fill("echo 12 passed; echo 1 failed >&2; exit 1");
  await page.keyboard.press("Enter");
  await page.getByRole("status").getByText("failed").waitFor();
  assert.deepEqual([await textAt(page, ".text"), await textAt(page, ".stderr")], ["12 passed\n", "1 failed\n"]);
  await screenshot(page, "turn-shell");
  await page.getByRole("link", { name: "nightly-tests" }).press("Enter");
  await page.getByRole("cell", { name: "failed", exact: true }).waitFor();
  await screenshot(page, "environment");
  await page.getByRole("button", { name: "Stop" }).press("Enter");
  await page.getByRole("status").getByText("stopped").waitFor();
  assert.deepEqual([await page.getByLabel("Command").isVisible(), await page.getByText("never").isVisible()], [true, true]);
  await screenshot(page, "environment-stopped");
  await page.getByRole("button", { name: "Wake" }).press("Enter");
  await page.getByRole("status").getByText("running").waitFor();
  await page.getByRole("button", { name: "Destroy" }).press("Enter");
  await page.getByRole("dialog").getByRole("button", { name: "Destroy" }).press("Enter");
  await page.getByRole("status").getByText("destroyed").waitFor();
});

test("a transcript equals its log through a reload, a lost bridge, an approval and Stop", async (t) => {
  const [first, second] = [await startBridge(t, "--heartbeat", "1s"), await startBridge(t, "--heartbeat", "1s")];
  const [page, environmentId] = [await newPage(t), await newEnvironment({ backend: "scripted" })];
  await page.goto(signedIn(`/environments/${environmentId}`, await startNginx(t, first.url, second.url)));
  const steps = ["think planning", "sh seq 100", `sh ${gate("a")}; seq 101 200; ${gate("b")}; seq 201 300`, "ask bash", "ask rm", "say waiting", "sh sleep 600"];
  await page.getByLabel("Prompt").fill(steps.join("\n"));
  await page.keyboard.press("Enter");
  const shows = (text: string) => eventually(`the page shows ${text}`, async () => (await textAt(page, ".text")).includes(text));

  await shows("100");
  await open(environmentId, "a");
  await page.reload();
  await shows("200");
  await first.kill();
  await open(environmentId, "b");
  await page.getByRole("button", { name: "Allow once" }).click();
  await page.getByRole("group", { name: "Allow rm?" }).waitFor();
  await page.reload();
  await page.getByRole("button", { name: "Deny" }).click();
  await shows("waiting");
  await page.getByRole("button", { name: "Stop" }).click();
  await page.getByRole("status").getByText("cancelled").waitFor();

  const log = await all(mesh.events(page.url().split("/").at(-1) ?? ""));
  assert.match(textIn(log), /300\n?\[allowed\]\[rejected\]waiting$/);
  assert.equal(await textAt(page, ".text"), textIn(log));
  assert.equal(await textAt(page, ".reasoning > div"), "planning");
  assert.deepEqual(await page.locator(".transcript .badge").allTextContents(), ["completed", "allowed once", "error", "denied"]);
});

test("questions and plans are answered in place, and markup in them stays text", async (t) => {
  const [page, environmentId] = [await newPage(t), await newEnvironment({ backend: "scripted" })];
  await page.goto(signedIn(`/environments/${environmentId}`));
  const hostile = { mode: "form", message: markup, requestedSchema: { properties: { [markup]: { type: "string", enum: [markup] } } } };
  const steps = [`todo +Read the code, >Write the fix, ${markup}`, "question Who are you?", `elicit ${JSON.stringify(hostile)}`];
  await page.getByLabel("Prompt").fill([...steps, `plan # First\\n${markup}`, "plan # Second", "stubborn"].join("\n"));
  await page.keyboard.press("Enter");
  const request = page.locator(".approval.open");
  const press = (name: string) => request.getByRole("button", { name, exact: true }).click();

  await request.getByLabel("Name").fill("A");
  await press("Answer");
  await request.getByRole("alert").getByText("at least 2 characters").waitFor();
  await request.getByRole("radio", { name: "Red" }).check();
  await request.getByLabel("Count").fill("3");
  await request.getByLabel("tests").check();
  await request.getByRole("group", { name: "Sure?" }).getByLabel("No", { exact: true }).check();
  await screenshot(page, "question");
  await request.getByLabel("Name").fill("Ada");
  await page.keyboard.press("Enter");
  await request.getByRole("radio", { name: markup }).check();
  await press("Decline");

  await request.getByLabel("Changes").fill("Shorter");
  await press("Approve");
  await request.getByRole("alert").getByText("You have written changes").waitFor();
  assert.equal(await page.locator("main img, main script").count(), 0);
  await screenshot(page, "plan");
  await press("Ask for changes");
  await request.getByText("# Second").waitFor();
  await press("Approve");
  await page.locator(".text").getByText("waiting").waitFor();
  const answers = `[accept {"colour":"red","count":3,"extras":["tests"],"name":"Ada","sure":false}][decline][rejected: Shorter][manual]`;
  assert.equal(await textAt(page, ".text"), `${answers}waiting`);
  assert.deepEqual(await page.locator(".approval .badge").allTextContents(), ["answered", "declined", "sent back", "approved"]);
  const plan = await page.getByRole("region", { name: "Plan" }).getByRole("listitem").allTextContents();
  assert.deepEqual(plan, ["doneRead the code", "doingWrite the fix", `to do${markup}`]);
  assert.equal(await page.locator("main img, main script").count(), 0);

  const runId = page.url().split("/").at(-1) ?? "";
  await page.getByLabel("Interrupt").check();
  await page.getByLabel("Prompt").fill("say instead");
  await screenshot(page, "answered");
  await page.keyboard.press("Enter");
  await page.locator(".text").getByText("instead").waitFor();
  assert.equal((await mesh.result(runId)).reason, "superseded");
  await mesh.call("env.destroy", { environmentId });
});

test("markup in output, tools, names and metadata stays text", async (t) => {
  const page = await newPage(t);
  const environmentId = await newEnvironment({ backend: "scripted", name: markup, metadata: { [markup]: markup } });
  const { runId } = await mesh.start(environmentId, { prompt: ["think", "say", "ask", "fail"].map((verb) => `${verb} ${markup}`).join("\n"), interactions: { permission: true } });
  const staysText = async () => {
    await page.getByText(markup).first().waitFor();
    assert.equal(await page.locator("main img, main script").count(), 0);
    assert.notEqual(await page.title(), "ran");
  };
  await page.goto(signedIn(`/turns/${runId}`));
  await page.getByRole("button", { name: "Deny" }).waitFor();
  await staysText();
  await page.getByRole("button", { name: "Deny" }).click();
  await page.getByRole("status").getByText("failed").waitFor();
  await staysText();
  for (const path of [`/environments/${environmentId}`, "/environments", "/"]) {
    await page.goto(`${dev.httpUrl}/#${path}`);
    await page.reload();
    await staysText();
  }
  await mesh.call("env.destroy", { environmentId });
});

test("lists and charts are live, in light and dark", async (t) => {
  const page = await newPage(t);
  await page.goto(signedIn("/environments"));
  await page.getByRole("table").waitFor();
  const environmentId = await newEnvironment({ name: "fix-login", backend: "scripted" });
  await page.getByRole("row", { name: /fix-login running/ }).waitFor();
  await screenshot(page, "environments");
  await page.keyboard.press("/");
  await page.keyboard.type("fix-");
  await eventually("one row is left", async () => (await page.locator("tbody tr").count()) === 1);

  await page.getByRole("link", { name: "Overview" }).click();
  const { runId } = await mesh.start(environmentId, { prompt: "ask bash", interactions: { permission: true } });
  await page.getByText(/^1 active$/).waitFor();
  await mesh.result((await mesh.start(environmentId, { prompt: "say done" })).runId);
  await page.getByText(/^1 completed$/).waitFor();
  await screenshot(page, "overview");
  const background = () => page.evaluate(() => getComputedStyle(document.documentElement).backgroundColor);
  const light = await background();
  await page.getByRole("button", { name: "Light / dark" }).click();
  await page.goto(`${dev.httpUrl}/#/turns/${runId}`);
  await page.reload();
  await page.getByRole("button", { name: "Deny" }).waitFor();
  assert.notEqual(await background(), light);
  await screenshot(page, "turn-dark");
});

test("a turn's own token shows that turn, and only the end of a huge one", async (t) => {
  const { runId } = await mesh.start(await newEnvironment(), { prompt: "seq 700000" });
  const page = await newPage(t);
  await page.goto(signedIn(`/turns/${runId}`, dev.httpUrl, (await mesh.call("token.create", { runId })).token));
  await page.getByText("exit status 0").waitFor();
  await page.locator(".cut").waitFor();
  const shown = await textAt(page, ".text");
  assert.ok(shown.length > 1_000_000 && shown.length <= 2_000_000 && (await mesh.result(runId)).text.endsWith(shown));
  await page.getByRole("link", { name: "Overview" }).click();
  await page.getByRole("heading", { name: "This token cannot show that" }).waitFor();
});

test("a page says when the mesh does not answer, and recovers", async (t) => {
  const port = String(await reservePort(t));
  const [page, bridge] = [await newPage(t), await startBridge(t, "--http-port", port)];
  await page.goto(signedIn("/", bridge.url));
  await page.getByRole("table", { name: "Providers" }).waitFor();
  await bridge.kill();
  await page.getByText("not answering").waitFor();
  await startBridge(t, "--http-port", port);
  await page.getByText("not answering").waitFor({ state: "hidden" });
});

test("a terminal is used, resized, and found again after a reload", async (t) => {
  const [page, id] = [await newPage(t), await newEnvironment({ name: "debugging" })];
  const shows = (text: string) => eventually(`the screen shows ${text}`, async () => (await textAt(page, ".xterm-rows")).includes(text));
  const size = async () => (await mesh.call("terminal.list", { environmentId: id })).terminals[0]?.cols ?? 0;
  await page.goto(signedIn(`/environments/${id}`));
  await page.getByRole("button", { name: "Terminal" }).click();
  await shows("$");
  await page.keyboard.type("kept=é$((6*7)); printf '\\033[32m<b>%s</b>\\033[0m\\n' $kept\n");
  await shows("<b>é42</b>");
  await screenshot(page, "terminal");
  await eventually("the terminal fills the page", async () => (await size()) > 100);
  await page.setViewportSize({ width: 600, height: 600 });
  await eventually("the terminal shrinks", async () => (await size()) < 80);

  await page.keyboard.press("Control+]");
  await page.keyboard.press("Enter");
  await page.getByRole("table", { name: "Terminals" }).getByRole("link").click();
  await page.reload();
  await shows("<b>é42</b>");
  await page.keyboard.type("exit ${kept#é}\n");
  await page.getByRole("status").getByText("exited with 42").waitFor();
  await page.reload();
  await page.getByRole("heading", { name: "It has ended" }).waitFor();
});
