import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { after, type TestContext } from "node:test";
import { chromium, type Browser, type Page } from "playwright-core";

const executablePath = process.env.CHROMIUM || execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim();
const browsers = new Map<string, Promise<Browser>>();
after(() => Promise.all([...browsers.values()].map(async (browser) => (await browser).close())));

/** Returns the one browser that has these flags. */
function browserWith(flags: string[]): Promise<Browser> {
  const browser = browsers.get(flags.join(" ")) ?? chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic", ...flags] });
  browsers.set(flags.join(" "), browser);
  return browser;
}

/** Would set the title if it ran. */
export const markup = `<img src=x onerror="document.title='ran'"><script>document.title='ran'</script>`;

/** Opens a page with a store of its own. The test fails if the page throws. */
export async function newPage(t: TestContext, flags: string[] = []): Promise<Page> {
  const browser = await browserWith(flags);
  // The policy is the second defence. With it off, these tests show that the first holds.
  const context = await browser.newContext({ viewport: { width: 1180, height: 720 }, bypassCSP: t.name.includes("markup") });
  const page = await context.newPage();
  const errors: string[] = [];
  page.on("pageerror", (error) => errors.push(error.message));
  page.on("console", (message) => message.text().includes("Content Security Policy") && errors.push(message.text()));
  t.after(async () => {
    await context.close();
    assert.deepEqual(errors, []);
  });
  return page;
}

/** Saves a picture in the directory $SCREENSHOTS, if that is set. */
export async function screenshot(page: Page, name: string): Promise<void> {
  if (process.env.SCREENSHOTS) await page.screenshot({ path: `${process.env.SCREENSHOTS}/${name}.png` });
}

export const textAt = async (page: Page, selector: string) => (await page.locator(selector).allTextContents()).join("");
