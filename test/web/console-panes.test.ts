// The panes beside the conversation in the console.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { screenshot, textAt } from "./browser.ts";
import { button, lastTurnIs, link, openEnvironment, send, submit, terminalShows } from "./console.ts";
import { eventually, mesh } from "./harness.ts";

test("a turn's diff is reviewed, and Undo spares other work unless it is told otherwise", async (t) => {
  const { page, environmentId } = await openEnvironment(t);
  const read = async () => (await mesh.call("env.exec", { environmentId, command: "cat *.txt" })).stdout;
  await mesh.call("env.write", { environmentId, path: "a.txt", content: "one\ntwo\n" });
  await send(page, "sed -i s/two/three/ a.txt");
  await page.getByRole("link", { name: "1 file +1 −1" }).click();
  await page.locator(".line.added").waitFor();
  assert.deepEqual(await page.locator(".line code").allTextContents(), ["one", "two", "three"]);
  const [download] = await Promise.all([page.waitForEvent("download"), button(page, "Download the patch").click()]);
  assert.match(readFileSync(await download.path(), "utf8"), /^diff --git[^]*-two\n\+three\n$/);

  await mesh.call("env.write", { environmentId, path: "mine.txt", content: "mine\n" });
  await button(page, "Undo").click();
  await button(page.getByRole("dialog"), "Undo").click();
  await page.getByRole("alert").getByText("mine.txt").waitFor();
  assert.equal(await read(), "one\nthree\nmine\n");
  await page.getByLabel("Also undo what was changed outside").check();
  await submit(page, "Undo");
  assert.equal(await read(), "one\ntwo\n");
  await page.reload();
  await button(page, "Redo").click();
  await submit(page, "Redo");
  assert.equal(await read(), "one\nthree\nmine\n");
  await button(page, "Undo").waitFor();
});

test("files are browsed, uploaded and downloaded, and looking at them wakes nothing", async (t) => {
  const { page, environmentId } = await openEnvironment(t, {}, "?pane=files");
  await page.getByText("This folder is empty").waitFor();
  await send(page, String.raw`mkdir 'a&b #1'; printf '\377\376h\0i\0' > 'a&b #1/wide.txt'; printf '\0\1' > 'a&b #1/data'; truncate -s 11M huge`);
  await page.getByRole("link", { name: /^huge/ }).click();
  await page.getByText("too much to show").waitFor();
  await page.goBack();
  await page.getByRole("link", { name: /^a&b #1/ }).click();
  await page.getByRole("link", { name: /^wide.txt/ }).click();
  await page.locator(".source").getByText("hi").waitFor();
  await page.goBack();
  await page.getByRole("link", { name: /^data/ }).click();
  await page.getByText("This file is not text").waitFor();
  const [download] = await Promise.all([page.waitForEvent("download"), button(page, "Download the file").click()]);
  assert.deepEqual([download.suggestedFilename(), ...readFileSync(await download.path())], ["data", 0, 1]);

  await link(page, "a&b #1").click();
  await page.locator(".pane input").setInputFiles({ name: "main.go", mimeType: "text/plain", buffer: Buffer.from("package main\n") });
  await page.getByRole("link", { name: /^main.go/ }).waitFor();
  await mesh.call("env.write", { environmentId, path: "a&b #1/new.txt", content: "theirs" });
  const asked = page.waitForEvent("dialog").then(async (dialog) => (await dialog.dismiss(), dialog.message()));
  await page.locator(".pane input").setInputFiles({ name: "new.txt", mimeType: "text/plain", buffer: Buffer.from("mine") });
  assert.equal(await asked, "Replace new.txt?");
  await page.getByRole("link", { name: /^main.go/ }).click();
  await page.locator(".source .hljs-keyword").getByText("package").waitFor();
  await screenshot(page, "file");

  await mesh.stop(environmentId);
  await page.reload();
  await page.getByText("is stopped, and keeps its files").waitFor();
  for (const [pane, text] of Object.entries({ Changes: "3 files", Preview: "No port is", Terminal: "No terminal is", Services: "A service is", Settings: "Snapshots" })) {
    await link(page, pane).click();
    await page.getByRole("region", { name: pane }).getByText(text).waitFor();
  }
  assert.equal((await mesh.call("env.get", { environmentId })).environment.status, "stopped");
});

test("a terminal is used, shared, found again after a reload, and closed only after a question", async (t) => {
  const { page, environmentId } = await openEnvironment(t, {}, "?pane=terminal");
  const terminal = async () => (await mesh.call("terminal.list", { environmentId })).terminals[0];
  await button(page, "New terminal").click();
  await terminalShows(page, "$");
  await page.keyboard.type("kept=é$((6*7)); printf '\\033[32m<b>%s</b>\\033[0m\\n' $kept\n");
  await terminalShows(page, "<b>é42</b>");
  await screenshot(page, "terminal");
  const wide = (await terminal())?.cols ?? 0;

  const phone = await page.context().newPage();
  await phone.setViewportSize({ width: 360, height: 640 });
  await phone.goto(page.url());
  await eventually("the terminal shrinks", async () => ((await terminal())?.cols ?? wide) < wide);
  await phone.keyboard.type("cat -v\n");
  await button(phone, "Esc").click();
  await button(phone, "Ctrl").click();
  await phone.keyboard.type("ax\n");
  await terminalShows(phone, "^[^Ax^[^Ax");
  await button(phone, "Ctrl").click();
  await phone.keyboard.type("d");
  await phone.goto("about:blank");
  await eventually("its size comes back", async () => (await terminal())?.cols === wide);

  await page.keyboard.press("Control+]");
  await page.keyboard.press("Shift+Tab");
  await page.keyboard.press("Enter");
  await page.getByText("Whatever runs in it is ended").waitFor();
  await page.keyboard.press("Escape");
  await page.reload();
  await terminalShows(page, "<b>é42</b>");
  await page.keyboard.type("exit ${kept#é}\n");
  await page.getByRole("status").getByText("exited with 42").waitFor();
  assert.equal(await textAt(page, ":focus"), "New terminal");
  await page.reload();
  await page.getByText("This terminal has ended").waitFor();

  await button(page, "New terminal").click();
  await terminalShows(page, "$");
  await button(page, "Close").click();
  await submit(page, "Close");
  assert.equal((await mesh.call("terminal.list", { environmentId })).terminals.some(({ isRunning }) => isRunning), false);
});

test("keys that are pressed during a replay all arrive, and no old query is answered again", async (t) => {
  const { page, environmentId } = await openEnvironment(t);
  const command = String.raw`stty raw -echo; seq 130000; printf '\033[6n\033[c\033]11;?\007ready'; touch ready; head -c 6 | od -An -c; sleep 600`;
  const attached = await mesh.attach({ environmentId, command });
  await attached.detach();
  await send(page, "until [ -e ready ]; do sleep 0.02; done");
  await lastTurnIs(page, "completed");

  const { promise: pressed, resolve } = Promise.withResolvers<undefined>();
  await page.route("**/v1/terminal.attach", (route) => pressed.then(() => route.continue()));
  await link(page, "Terminal").click();
  await page.locator(".xterm textarea:focus").waitFor({ state: "attached" });
  await page.keyboard.press("Escape");
  resolve(undefined);
  await page.keyboard.press("ArrowUp");
  await terminalShows(page, "ready");
  await page.keyboard.type("ok");
  await eventually("the program has read them", async () => /033\s+033\s+\[\s+A\s+o\s+k/.test(await textAt(page, ".xterm-rows")));
});
