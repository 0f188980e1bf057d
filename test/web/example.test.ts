import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { afterEach, before, test, type TestContext } from "node:test";
import { Mesh } from "@agentmesh/client";
import axe from "axe-core";
import { request, type Page, type Response } from "playwright-core";
import { filesIn } from "../../examples/chat/server/starter.ts";
import { markup, screenshot } from "./browser.ts";
import { startMesh } from "./own-mesh.ts";
import { startBuilder, userOf } from "./example-page.ts";
import { all, eventually, gate, scratch } from "./harness.ts";
import { newTab } from "./previews/viewer.ts";

let dev: Awaited<ReturnType<typeof startMesh>>;
let mesh: Mesh;
/** The first builder has no settings. The second has the agent of internal/testutil/agenttest, which does as its prompt says. */
let plain: string;
let obedient: string;
/** It is the plain one after a change to an agent that is not installed. */
let changed: string;
/** A browser's window costs more than most of these tests, so they share one tab. A user is only a cookie. */
let tab: Page;
const thrown: string[] = [];

before(async (context) => {
  const t = context as TestContext;
  dev = await startMesh(t);
  mesh = dev.mesh;
  [plain, obedient, changed, tab] = await Promise.all([
    startBuilder(t, { AGENTMESH_DATA: dev.data }),
    startBuilder(t, { AGENTMESH_URL: dev.url, AGENTMESH_TOKEN: dev.token, INPUT: JSON.stringify(dev.scripted), BUDGET: '{"maxTokens":1000}' }),
    startBuilder(t, { AGENTMESH_DATA: dev.data, MODEL: "anthropic/any", INPUT: '{"idempotencyKey":"shell"}' }),
    newTab(t),
  ]);
  tab.context().on("weberror", (error) => thrown.push(error.error().message));
});

afterEach(async () => {
  for (const page of tab.context().pages()) await (page === tab ? page.goto("about:blank") : page.close());
  await Promise.all([tab.unrouteAll(), tab.context().clearCookies()]);
  assert.deepEqual(thrown.splice(0), []);
});

/** Until the test ends, shortens the seconds that pages wait between their polls and between their retries. */
async function hurry(t: TestContext) {
  const script = await tab.context().addInitScript(() => {
    for (const name of ["setTimeout", "setInterval"] as const) {
      const timer = window[name].bind(window);
      Object.assign(window, { [name]: (run: () => void, ms = 0) => timer(run, ms <= 5000 ? Math.min(ms, 700) : ms) });
    }
  });
  t.after(() => script.dispose());
}

/** A test that does not look at the preview can spare its server and its frame. */
async function visit(page: Page, url: string, { preview = true } = {}) {
  await page.emulateMedia({ reducedMotion: "reduce" }); // Without a GPU, an animation takes much of a core.
  if (!preview) await page.route("**/preview", (route) => route.fulfill({ json: { url: "about:blank" } }));
  await page.goto(url);
  return userOf(page);
}

const open = (environmentId: string, path: string) => mesh.call("env.write", { environmentId, path, content: "" });
const statuses = async (environmentId: string) => (await all(mesh.turns({ environmentId }))).map(({ status }) => status);

/** Checks the page at this size, in both themes, for faults of accessibility and for anything that sticks out. */
async function inspect(page: Page, name: string) {
  if (await page.evaluate("!window.axe")) await page.evaluate(axe.source);
  for (const colorScheme of ["dark", "light"] as const) {
    await page.emulateMedia({ colorScheme });
    await screenshot(page, `example-${name}-${colorScheme}`);
    // The themes differ only in their colours.
    const options = { iframes: false, preload: false, resultTypes: ["violations"], ...(colorScheme === "dark" && { runOnly: "color-contrast" }) };
    const violations = await page.evaluate<axe.Result[]>(`axe.run(${JSON.stringify(options)}).then(({ violations }) => violations)`);
    assert.deepEqual(violations.map(({ id, nodes }) => `${id}: ${nodes[0]?.html}`), []);
  }
  assert.ok(await page.evaluate(() => document.body.scrollWidth <= innerWidth && document.documentElement.scrollHeight <= innerHeight));
}

test("without a model, a user builds an app, uses it, reads its diff, and undoes and redoes a turn", async () => {
  const { page, app, box, button, send, reads, idle } = await visit(tab, plain);
  await app.getByText("There is nothing here yet").waitFor();
  await button("Build a to-do list and call it Groceries").click();
  await app.getByLabel("Task").fill("Milk");
  await app.getByRole("button", { name: "Add" }).click();
  await app.getByLabel("Milk").waitFor();
  assert.match((await page.locator(".answer").textContent()) ?? "", /^I wrote/);

  const title = `it's $(echo ran) \`id\` $& ${markup}`;
  await send(`Add a counter, make it green and call it ${title}`);
  await app.getByRole("heading", { name: "Counter" }).waitFor();
  assert.equal(await app.locator("h1").textContent(), title);
  await inspect(page, "desktop");

  await button("Changes").click();
  await page.getByText("+  --accent: seagreen;").waitFor();
  assert.deepEqual(await page.locator(".file summary b").allTextContents(), ["counter.js", "index.html", "style.css"]);
  await page.setViewportSize({ width: 360, height: 640 });
  await inspect(page, "phone-changes");
  await button("Chat").click();
  await inspect(page, "phone");
  await button("See changes").first().click();
  await page.locator(".file", { hasText: "todo.js" }).first().waitFor();
  await button("Preview").click();
  await page.setViewportSize({ width: 1180, height: 720 });

  // By keyboard, Undo is two stops before the box, and keeps the focus as it turns into Redo.
  await box.focus();
  for (const key of ["Shift+Tab", "Shift+Tab", "Enter"]) await page.keyboard.press(key);
  await app.getByRole("heading", { name: "Groceries" }).waitFor();
  await page.locator("button:focus", { hasText: "Redo" }).waitFor();
  await page.reload();
  await reads("Undone");
  await app.getByRole("heading", { name: "Groceries" }).waitFor();
  await button("Redo").click();
  await app.getByRole("heading", { name: "Counter" }).waitFor();
  await reads("counter.js");

  await send("Sing a song");
  await reads("I am a script");
  await idle();
  await button("Undo").click(); // This turn has changed no file.
  await reads("Undone");
  await button("Undo from here").click();
  await app.getByText("There is nothing here yet").waitFor();
  assert.equal(await page.getByText("Undone").count(), 3);
});

test("a user who returns finds their app after a stop, a lost sandbox or new settings, and nobody else reaches it", async (t) => {
  const received: Promise<string>[] = [];
  const note = (response: Response) => response.url().startsWith(plain) && received.push(response.text().catch(() => ""));
  tab.on("response", note);
  t.after(() => void tab.off("response", note));
  const { page, app, button, send, reads, idle, messages, environmentId: idOf } = await visit(tab, plain);
  await send("Add a clock");
  await app.getByRole("heading", { name: "Clock" }).waitFor();
  const [environmentId, conversation] = [await idOf(), await messages()];
  const findsAll = async () => {
    await app.getByRole("heading", { name: "Clock" }).waitFor();
    assert.deepEqual([await messages(), await page.getByRole("alert").count()], [conversation, 0]);
  };

  await page.goto("about:blank");
  await mesh.stop(environmentId);
  await page.goto(changed);
  await findsAll();

  await page.goto("about:blank");
  dev.loseSandboxWith("clock.js");
  // The page's first token has expired by the time that it is used.
  const expired = await mesh.call("token.create", { environmentId, access: "control", ttlMs: 1 });
  const stale = new Mesh({ url: dev.url, token: expired.token });
  await eventually("the token has expired", () => stale.call("env.get", { environmentId }).then(() => false, () => true));
  await page.route("**/token", (route) => route.fulfill({ json: expired }), { times: 1 });
  await page.goto(plain);
  await findsAll();

  // A tab that was left open wakes its app too.
  await mesh.stop(environmentId);
  await send("Add a counter");
  await app.getByRole("heading", { name: "Counter" }).waitFor();
  await reads("counter.js");
  await idle();
  assert.ok(received.length > 10 && !(await Promise.all(received)).some((text) => text.includes(dev.token)));

  const other = await request.newContext();
  t.after(() => other.dispose());
  await other.get(plain);
  const { id: otherId } = await (await other.post(`${plain}/api/app`)).json();
  for (const [method, route] of [["POST", "token"], ["POST", "budget"], ["POST", "preview"], ["GET", "open"]] as const) {
    const url = `${plain}/api/apps/${environmentId}/${route}`;
    assert.deepEqual([(await other.fetch(url, { method })).status(), (await fetch(url, { method })).status], [404, 401]);
  }
  const { token } = await (await other.post(`${plain}/api/apps/${otherId}/token`)).json();
  await assert.rejects(new Mesh({ url: dev.url, token }).files(environmentId), { code: "permission_denied" });

  await mesh.destroy(environmentId);
  await page.reload();
  await app.getByText("There is nothing here yet").waitFor();
  assert.deepEqual(await messages(), []);

  // An app that cannot be served says why.
  const nextId = await idOf();
  await mesh.deleteService(nextId, "web");
  await mesh.call("env.write", { environmentId: nextId, path: "serve.mjs", content: 'throw new Error("broken by the agent")' });
  await button("Reload").click();
  await page.getByRole("alert").filter({ hasText: "broken by the agent" }).waitFor();
});

test("a second tab and a reload follow a running turn, a queued one and an undo", async (t) => {
  await hurry(t);
  const first = await visit(tab, obedient, { preview: false });
  const second = await visit(await tab.context().newPage(), obedient, { preview: false });
  const environmentId = await first.environmentId();
  assert.equal(await second.environmentId(), environmentId);
  const bothRead = (text: string) => Promise.all([first.reads(text), second.reads(text)]);

  await first.send(`sh echo one; ${gate("a")}; echo two`);
  await second.reads("one");
  await second.send(`sh echo three; ${gate("b")}; echo four`);
  await bothRead("Queued");
  await second.page.reload();
  await second.reads("Queued");
  await open(environmentId, "a");
  await bothRead("three");
  await open(environmentId, "b");
  await Promise.all([bothRead("four"), first.idle(), second.idle()]);
  assert.deepEqual(await first.page.locator(".markdown").allTextContents(), ["one\ntwo\n", "three\nfour\n"]);
  assert.deepEqual(await second.messages(), await first.messages());

  // The queue is longer than a browser has connections, and what is stopped in it has nothing to undo.
  await first.send("sh touch begun; echo waiting; sleep 600");
  await first.reads("waiting");
  for (let i = 0; i < 6; i++) await first.send("say never");
  await first.page.getByText("Queued").nth(5).waitFor();
  await first.button("Stop").click();
  await Promise.all([bothRead("Stopped"), first.idle(), second.page.getByText("Stopped").nth(6).waitFor()]);
  await second.button("Changes").click();
  await second.page.locator(".file", { hasText: "begun" }).waitFor();
  await second.page.getByRole("button", { name: "Undo" }).last().click();
  await Promise.all([bothRead("Undone"), second.reads("four")]);
});

test("a killed mesh is shown, loses no draft and no message, and heals without a reload", async (t) => {
  await hurry(t);
  const { page, app, box, send, reads, idle, environmentId: idOf } = await visit(tab, obedient);
  const environmentId = await idOf();
  await send(`sh echo before; ${gate("a")}; echo after`);
  await reads("before");
  const reloaded = await visit(await page.context().newPage(), obedient);
  await reloaded.reads("before");
  const outage = (page: Page) => page.getByRole("alert").filter({ hasText: "The connection is lost" });

  await dev.kill();
  await outage(page).waitFor();
  await send("sh echo sent-first >>log; cat log");
  await box.fill("a draft");
  await reloaded.page.getByText("sent-first").waitFor();
  await reloaded.box.fill("another draft");
  await reloaded.page.reload();
  await outage(reloaded.page).waitFor();
  assert.equal(await reloaded.box.inputValue(), "another draft");
  await reloaded.send("say sent-second");
  await reloaded.page.getByText("sent-second").waitFor();
  await screenshot(reloaded.page, "example-outage");
  const closed = await visit(await page.context().newPage(), obedient);
  await closed.send("say sent-third");
  await page.getByText("sent-third").waitFor();
  await closed.page.close();

  await dev.start();
  await open(environmentId, "a");
  for (const text of ["after", "sent-first", "sent-second", "sent-third"]) await Promise.all([reads(text), reloaded.reads(text)]);
  await Promise.all([idle(), reloaded.idle(), outage(page).waitFor({ state: "detached" }), outage(reloaded.page).waitFor({ state: "detached" })]);
  await Promise.all([app.getByText("There is nothing here yet").waitFor(), reloaded.app.getByText("There is nothing here yet").waitFor()]);
  assert.deepEqual([await statuses(environmentId), await box.inputValue()], [Array(4).fill("completed"), "a draft"]);
  assert.equal(await page.getByText("Sending…").count(), 0);
});

test("the budget is shown, its end is explained, and each failure is still there after a reload", async () => {
  const { page, send, reads, idle, environmentId: idOf } = await visit(tab, obedient, { preview: false });
  const environmentId = await idOf();
  await send("call 1");
  await page.getByText("600 of 1K tokens").waitFor();
  await send("fail the agent's own error");
  await send("call 3");
  const spent = page.getByRole("alert").filter({ hasText: "has spent its budget of 1K tokens" });
  await Promise.all([reads("The budget ran out"), spent.waitFor()]);
  await inspect(page, "budget");

  await send("sh touch doomed; echo begun; sleep 600");
  await reads("begun");
  dev.loseSandboxWith("doomed");
  await reads("The machine was lost");
  await mesh.budget({ environmentId, budget: { maxTokens: 5000 } });
  await send("call 1");
  await page.getByText("1.8K of 5K tokens").waitFor();
  await Promise.all([idle(), spent.waitFor({ state: "detached" })]);
  await page.reload();
  for (const text of ["the agent's own error", "The budget ran out", "The machine was lost"]) await reads(text);
});

test("markup stays text, and 5 MB of output is clipped and keeps the end in view", async () => {
  // The policy is the second defence. With it off, this shows that the first holds.
  const page = await tab.context().newPage();
  await (await page.context().newCDPSession(page)).send("Page.setBypassCSP", { enabled: true });
  const remote: string[] = [];
  page.on("request", (request) => request.url().includes("remote.test") && remote.push(request.url()));
  const { button, send, idle, environmentId: idOf } = await visit(page, obedient, { preview: false });
  const environmentId = await idOf();
  await send(`think ${markup}\nsay ${markup} ![a](http://remote.test/a.png) [b](javascript:alert(1)) **bold**\nsh echo '${markup}' >'<img src=x>'`);
  await Promise.all([page.locator(".markdown strong").waitFor(), idle()]);
  await button("Changes").click();
  await page.locator(".file", { hasText: "<img src=x>" }).getByText("onerror").waitFor();
  assert.match((await page.locator(".markdown").textContent()) ?? "", /^<img src=x onerror/);
  assert.deepEqual([await page.title(), await page.locator("main img, main script, [href^=javascript]").count(), remote], ["App builder", 0, []]);

  const inView = (text: string) => eventually(`${text} is in view`, () => page.locator(".scroller").evaluate((scroller, text) => {
    return scroller.querySelector("article:last-child")?.textContent.includes(text) && scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 5;
  }, text));
  await send(`sh seq -f '%0499.0f' 10000; echo the-end; ${gate("a")}; echo more`);
  await inView("the-end");
  assert.ok((await page.locator("main").textContent() ?? "").length < 10_000);

  // A reader who scrolls up stays there.
  await page.locator(".scroller").hover();
  await page.mouse.wheel(0, -10_000);
  await page.waitForFunction(() => document.querySelector(".scroller")?.scrollTop === 0);
  await open(environmentId, "a");
  await idle();
  assert.equal(await page.locator(".scroller").evaluate(({ scrollTop }) => scrollTop), 0);
  await button("Go to the end").click();
  await inView("more");

  await page.reload();
  await inView("more");
  const [download] = await Promise.all([page.waitForEvent("download"), button("Download all").click()]);
  assert.equal(readFileSync(await download.path()).length, 5_000_000 + "the-end\nmore\n".length);
});

test("a user attaches files, answers the agent's requests after a reload, edits and retries, and keeps a refused edit", async () => {
  const { page, button, send, reads, idle, environmentId: idOf } = await visit(tab, obedient, { preview: false });
  const environmentId = await idOf();
  const uploads: string[] = [];
  page.on("request", (request) => request.method() === "PUT" && uploads.push(request.url()));
  const edit = async (text: string) => {
    await button("Edit").first().click();
    await page.getByLabel("Edited text").fill(text);
    await button("Send again").click();
  };

  // A picture may have any bytes after its end.
  const picture = Buffer.concat([await page.screenshot({ clip: { x: 0, y: 0, width: 300, height: 90 } }), randomBytes(1_500_000)]);
  await page.getByLabel("Attach").setInputFiles([
    { name: "shot.png", mimeType: "image/png", buffer: picture },
    { name: "paper.pdf", mimeType: "application/pdf", buffer: Buffer.from("%PDF-1.4") },
  ]);
  await button("Remove paper.pdf").waitFor();
  await send("sh echo $(cat $(find . -name shot.png -o -name paper.pdf) | wc -c) bytes");
  await reads(`${picture.length + 8} bytes`);
  await send("todo >ask, build\nask bash\nquestion Who?\ntodo +ask, >build\nplan # Steps\\n1. Build it");
  await button("Allow").click();
  await button("Answer").waitFor();

  await page.reload();
  await page.waitForFunction(() => document.querySelector<HTMLImageElement>("img[alt='shot.png']")?.naturalWidth === 300);
  await page.getByRole("textbox", { name: "Name" }).fill("Ada");
  await page.getByRole("spinbutton", { name: "Count" }).fill("12");
  await page.getByLabel("Green").check();
  await button("Answer").click();
  await page.getByRole("alert").filter({ hasText: "count" }).waitFor();
  await inspect(page, "question");
  await page.getByRole("spinbutton", { name: "Count" }).fill("3");
  await button("Answer").click();
  await reads('{"colour":"green","count":3,"name":"Ada","sure":false}');
  await button("Approve").click();
  await idle();
  assert.deepEqual(await page.locator(".todo .completed").allTextContents(), ["ask"]);

  // The first message has its files from the history, which need no second upload.
  await edit("sh echo run >>log; echo $(wc -l <log) line, $(find . -name shot.png | wc -l) picture");
  await reads("1 line, 1 picture");
  await button("Retry").click();
  await eventually("it has run again", async () => (await statuses(environmentId))[3] === "completed");
  await Promise.all([reads("1 line, 1 picture"), idle()]);
  assert.deepEqual([await page.locator("article").count(), uploads.length], [2, 2]);

  await mesh.call("env.write", { environmentId, path: "log", content: "mine" });
  const refusal = page.getByRole("alert").filter({ hasText: 'write or upload to "log"' });
  await edit("say refused");
  await Promise.all([refusal.waitFor(), reads("1 line, 1 picture")]);
  await page.reload();
  await Promise.all([refusal.waitFor(), reads("1 line, 1 picture")]);
  assert.equal(await page.getByLabel("Edited text").inputValue(), "say refused");
  await screenshot(page, "example-refused");
  await button("Discard").click();
  await refusal.waitFor({ state: "detached" });
  await button("Undo").click();
  await refusal.waitFor();
});

test("a refused edit outlasts a retry, and goes as a new message once its own has left the chat", async () => {
  const { page, button, send, reads, idle, environmentId: idOf } = await visit(tab, obedient, { preview: false });
  const environmentId = await idOf();
  const edit = async (nth: number, text: string) => {
    await button("Edit").nth(nth).click();
    await page.getByLabel("Edited text").first().fill(text);
    await button("Send again").first().click();
  };
  await send("sh printf '| one |\\n|--:|\\n'");
  assert.equal(await page.locator("th").evaluate((cell) => getComputedStyle(cell).textAlign), "right");
  await send("say two");
  await Promise.all([reads("two"), idle()]);
  const error = { code: "too_large", message: "too long", retryable: false };
  const refusal = { status: 413, json: { error }, headers: { "access-control-allow-origin": "*" } };
  await page.route("**/chat", (route) => route.fulfill(refusal), { times: 1 });
  await edit(1, "say kept");
  await page.getByText("Not sent: too long").waitFor();
  await reads("two");

  await button("Retry").click();
  await eventually("it has run again", async () => (await statuses(environmentId))[2] === "completed");
  await edit(0, "say three");
  await reads("three");
  await button("Send again").click();
  await reads("kept");
  assert.deepEqual(await page.locator(".bubble").allTextContents(), ["say three", "say kept"]);
});

test("an app that cannot be created says why", async () => {
  await tab.goto(changed);
  await tab.getByRole("alert").filter({ hasText: "agentmesh agent install opencode" }).waitFor();
});

test("a template may have folders, and one that is not all text is refused", (t) => {
  const template = scratch(t);
  mkdirSync(`${template}/src`);
  writeFileSync(`${template}/src/app.js`, "é");
  assert.deepEqual(filesIn(template, "."), [{ path: "src/app.js", resource: { kind: "inline", name: "app.js", content: "é" } }]);
  writeFileSync(`${template}/logo.png`, Buffer.from([0x89, 0x50]));
  assert.throws(() => filesIn(template, "."), /logo.png is not text/);
});
