// TestE2EAppBuilderWithARealAgent runs this against opencode, whose scripted model writes a page and then spends the budget.
import assert from "node:assert/strict";
import { test } from "node:test";
import { screenshot } from "./browser.ts";
import { startBuilder, userOf } from "./example-page.ts";
import { newTab } from "./previews/viewer.ts";

test("a real agent builds the app without asking, spends its budget, and is undone", async (t) => {
  const { AGENTMESH_DATA = "", INPUT = "" } = process.env;
  const page = await newTab(t);
  page.setDefaultTimeout(120_000);
  await page.goto(await startBuilder(t, { AGENTMESH_DATA, INPUT, MODEL: "any", BUDGET: '{"maxTokens":5000}' }));
  const { app, button, send, reads } = userOf(page);

  await send("Make a page for my bakery");
  await app.getByRole("heading", { name: "Fresh bread" }).waitFor();
  await page.getByText("2K of 5K tokens").waitFor();
  await reads("Your bakery has a page");

  await send("Add a menu");
  await reads("The budget ran out");
  await app.getByText("Rye").waitFor();
  await button("Changes").click();
  await page.getByText("+<p>Rye</p>").waitFor();
  await screenshot(page, "example-real");

  await button("Preview").click();
  await button("Undo").click();
  await reads("Undone");
  await app.locator("body:not(:has(p)) h1").waitFor();
  assert.match((await page.getByRole("alert").textContent()) ?? "", /has spent its budget of 5K tokens/);
});
