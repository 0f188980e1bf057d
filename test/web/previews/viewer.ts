// A person who looks at previews in somebody's application.
import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import type { TestContext } from "node:test";
import type { Frame, Page } from "playwright-core";
import { newPage } from "../browser.ts";

const flags = [
  "--host-resolver-rules=MAP *.test 127.0.0.1, MAP *.localhost 127.0.0.1, MAP localhost 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
  "--ignore-certificate-errors",
  "--test-third-party-cookie-phaseout",
  // This replaces Playwright's list, which switches off the partitioning of frames' storage that people's browsers have.
  "--disable-features=HttpsUpgrades,HttpsFirstBalancedModeAutoEnable",
];

/** Opens a tab in a browser that blocks third-party cookies, and that reaches only loopback. */
export async function newTab(t: TestContext): Promise<Page> {
  const page = await newPage(t, flags);
  page.context().setDefaultTimeout(60_000);
  return page;
}

/** Starts an application, on another site than any preview's. Its page at the returned address has a frame for each URL. */
export async function startApplication(t: TestContext, ...urls: string[]): Promise<string> {
  const frames = urls.map((url) => `<iframe src="${url}" width="520" height="320"></iframe>`);
  const server = createServer((_, reply) => reply.setHeader("Content-Type", "text/html").end(`<!doctype html>${frames.join("")}`));
  t.after(() => void server.close().closeAllConnections());
  await once(server.listen(0, "127.0.0.1"), "listening");
  return `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
}

export function frameOf(page: Page, url: string): Frame {
  const frame = page.frames().find((frame) => frame.url().startsWith(new URL(url).origin));
  if (!frame) throw new Error(`no frame shows ${url}`);
  return frame;
}

/** Waits for a heading, through any reloads. */
export const shows = (where: Page | Frame, heading: string) => where.getByRole("heading", { name: heading, exact: true }).waitFor();
