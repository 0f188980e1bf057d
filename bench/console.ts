// Times the console in Chromium, and prints the results as JSON. console.go starts its mesh.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { statSync } from "node:fs";
import { Mesh, type CreateInput } from "@agentmesh/client";
import { chromium, type Page } from "playwright-core";

const [url = "", token = "", provider, rounds] = process.argv.slice(2);
const mesh = new Mesh({ url, token });
const executablePath = execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim();
const browser = await chromium.launch({ executablePath, args: ["--disable-gpu"] });
const results = new Map<string, { name: string; rounds: number[]; goalMs: number }>();

function record(name: string, ms: number, goalMs = 0): void {
  const result = results.get(name) ?? { name, rounds: [], goalMs };
  results.set(name, { ...result, rounds: [...result.rounds, ms] });
}

/** Sets up an environment, and then times its page, each round in a new context whose cache is empty. */
async function inRounds(input: CreateInput, prepare: (id: string) => Promise<string>, round: (page: Page, address: string) => Promise<void>) {
  const { id } = (await mesh.create({ provider, input })).environment;
  try {
    const address = `${url}/#/environments/${id}?${await prepare(id)}&token=${token}`;
    for (let n = 0; n < Number(rounds); n++) {
      const page = await browser.newPage({ viewport: { width: 1280, height: 800 } });
      page.setDefaultTimeout(120_000);
      await round(page, address);
      await page.context().close();
    }
  } finally {
    await mesh.destroy(id);
  }
}

/** Returns the page's time at the first frame in which an element with a text is in view. */
async function shownAt(page: Page, selector: string, text: string): Promise<number> {
  const time = await page.waitForFunction(({ selector, text }) => {
    const element = [...document.querySelectorAll(selector)].findLast((each) => each.textContent.includes(text));
    const { top = Infinity, bottom = 0 } = element?.getBoundingClientRect() ?? {};
    return top < innerHeight && bottom > 0 && element?.checkVisibility({ visibilityProperty: true }) && performance.now();
  }, { selector, text });
  return Number(await time.jsonValue());
}

const answer = String.raw`## Step %d\n\nI changed the **parser**, and:\n\n- added a test\n- ran it\n\n~~~go\nfunc parse(s string) error { return nil }\n~~~\n\nEnd of %d.`;

await inRounds({ backend: "scripted" }, async (id) => {
  for (let n = 1; n <= 500; n++) {
    const prompt = `think Planning\nsh echo ${n} > step; printf '${answer}' ${n} ${n}`;
    await mesh.result((await mesh.start(id, { sessionId: "default", prompt })).runId);
  }
  return "";
}, async (page, address) => {
  await page.goto(address, { waitUntil: "commit" });
  record("Console: from a link to the end of 500 turns", await shownAt(page, ".markdown p", "End of 500."), 1_000);
});

const [lines, lineBytes] = [625_000, 80];

await inRounds({}, async (id) => {
  await mesh.result((await mesh.start(id, { prompt: String.raw`seq -f "$(printf '\033[32mok\033[0m') line %062.0f" ${lines}` })).runId);
  return "";
}, async (page, address) => {
  await page.addInitScript(() => {
    const observer = new PerformanceObserver((list) => {
      for (const { duration } of list.getEntries()) window.name = String(Math.max(Number(window.name), duration));
    });
    observer.observe({ type: "long-animation-frame" });
  });
  await page.goto(address, { waitUntil: "commit" });
  record("Console: from a link to the last line of 50 MB", await shownAt(page, ".output .text", `0${lines}\n`));
  await page.getByRole("button", { name: "First line" }).click();
  await shownAt(page, ".output .text", `${"0".repeat(61)}1\n`);
  await page.getByRole("group", { name: "Output" }).hover();
  for (const distance of [100, 2_000, 200_000]) for (let n = 0; n < 20; n++) await page.mouse.wheel(0, distance);
  await page.getByRole("button", { name: "Later" }).click();
  const began = performance.now();
  const [download] = await Promise.all([page.waitForEvent("download"), page.getByRole("button", { name: "Download the output" }).click()]);
  assert.equal(statSync(await download.path()).size, lines * lineBytes);
  record("Console: download of 50 MB", performance.now() - began);
  // The browser reports no frame that took less than 50 ms.
  record("Console: longest stall with 50 MB", Math.max(50, Number(await page.evaluate(() => window.name))), 200);
});

await inRounds({}, async (environmentId) => {
  const command = "stty -echo; seq -f 'line %073.0f' 12500; echo replayed; touch done; exec sed -u 's/^/got /'";
  const terminal = await mesh.attach({ environmentId, command });
  await terminal.detach();
  await mesh.call("env.exec", { environmentId, command: "until [ -e done ]; do sleep 0.1; done" });
  return "pane=settings";
}, async (page, address) => {
  await page.goto(address);
  await page.getByText("Snapshots").waitFor();
  const began = await page.getByRole("link", { name: "Terminal" }).evaluate((tab: HTMLElement) => (tab.click(), performance.now()));
  const replayed = shownAt(page, ".xterm-rows", "replayed");
  const word = `k${Date.now()}`;
  await page.waitForFunction(() => document.activeElement?.matches(".xterm textarea"));
  await page.keyboard.type(`${word}\n`);
  record("Console: replay of 1 MB in a terminal", (await replayed) - began, 1_000);
  await shownAt(page, ".xterm-rows", `got ${word}`);
});

await browser.close();
console.log(JSON.stringify([...results.values()]));
