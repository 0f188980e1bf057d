// What the console's tests share.
import type { TestContext } from "node:test";
import type { CreateInput } from "@agentmesh/client";
import type { Locator, Page } from "playwright-core";
import { newPage, textAt } from "./browser.ts";
import { dev, eventually, newEnvironment } from "./harness.ts";

/** Returns a link to a page of the console, with a token. */
export const linkTo = (path: string, token = dev.token, base = dev.httpUrl) => `${base}/#${path}${path.includes("?") ? "&" : "?"}token=${token}`;

export const button = (within: Page | Locator, name: string) => within.getByRole("button", { name, exact: true });
export const link = (within: Page | Locator, name: string) => within.getByRole("link", { name, exact: true });

/** Creates an environment, and opens its page. */
export async function openEnvironment(t: TestContext, input: CreateInput = {}, query = "") {
  const [page, environmentId] = await Promise.all([newPage(t), newEnvironment(input)]);
  await page.goto(linkTo(`/environments/${environmentId}${query}`));
  return { page, environmentId };
}

export async function send(page: Page, ...lines: string[]): Promise<void> {
  await page.locator(".composer textarea").fill(lines.join("\n"));
  await page.keyboard.press("Enter");
}

/** Waits until the last turn on the page has a status. */
export const lastTurnIs = (page: Page, status: string) => page.locator(".turn").last().locator(".status").getByText(status).waitFor();

export const terminalShows = (page: Page, text: string) =>
  eventually(`the terminal shows ${text}`, async () => (await textAt(page, ".xterm-rows")).includes(text));

/** Fills in the open dialog's fields, by their labels, presses its button, and waits until the dialog has closed. */
export async function submit(page: Page, verb: string, fields: Record<string, string> = {}): Promise<void> {
  const dialog = page.getByRole("dialog");
  for (const [label, value] of Object.entries(fields)) await dialog.getByLabel(label, { exact: true }).fill(value);
  await button(dialog, verb).click();
  await button(dialog, verb).waitFor({ state: "detached" });
}

/** Reports whether an element is where a user can see it, and not merely on the page. */
export const inView = (element: Locator) =>
  element.evaluate((node) => {
    const { left, top, width, height } = node.getBoundingClientRect();
    return node.contains(document.elementFromPoint(left + width / 2, top + height / 2));
  });

/**
 * Turns the wheel until an element of the list under the pointer is within that list's box. Being at the list's end once is not
 * enough: until a scroll has come to rest, items that load there grow away from what the user has already seen, and out of view.
 */
export async function wheelTo(page: Page, element: Locator, distance: number): Promise<void> {
  // A list takes no pointer while it scrolls, so `inView` cannot tell.
  const withinList = (nodes: Element[]) =>
    nodes.some((node) => {
      const [item, list] = [node.getBoundingClientRect(), node.closest(".thread, .fills")?.getBoundingClientRect()];
      return list && item.height > 0 && item.top >= list.top && item.bottom <= list.bottom;
    });
  await eventually("the wheel has reached it", async () => {
    await page.mouse.wheel(0, distance);
    return element.evaluateAll(withinList);
  });
}
