// The app builder, as its tests start and use it.
import type { TestContext } from "node:test";
import type { Page } from "playwright-core";
import { root, serve } from "./harness.ts";

export async function startBuilder(t: TestContext, settings: Record<string, string>): Promise<string> {
  return (await serve(t, "node", [`${root}/examples/chat/server.ts`], { PORT: "0", ...settings })).url;
}

export function userOf(page: Page) {
  const box = page.getByLabel("Message", { exact: true });
  const button = (name: string) => page.getByRole("button", { name, exact: true });
  return {
    page,
    box,
    button,
    app: page.frameLocator("iframe"),
    async send(text: string) {
      await box.fill(text);
      await box.press("Enter");
    },
    reads: (text: string | RegExp) => page.locator(".answer").getByText(text).first().waitFor(),
    idle: () => page.getByRole("status").getByText("The agent has answered.").waitFor(),
    messages: () => page.locator("article").allTextContents(),
    environmentId: async () => ((await (await page.request.post(new URL("/api/app", page.url()).href)).json()) as { id: string }).id,
  };
}
