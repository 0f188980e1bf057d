// TestE2ERealAgentIsAnswered runs this against opencode, whose scripted model asks a question and then offers a plan twice.
import assert from "node:assert/strict";
import { test } from "node:test";
import { newPage, screenshot } from "./browser.ts";
import { lastTurnIs, linkTo } from "./console.ts";

test("a real agent's question and plan are answered in the console, each after a reload", async (t) => {
  const page = await newPage(t);
  page.setDefaultTimeout(90_000);
  await page.goto(linkTo(`/environments/${process.env.ENVIRONMENT}?session=console`));
  await page.getByLabel("Prompt").fill("Add a cache to the service");
  await page.keyboard.press("Enter");
  const request = page.locator(".request.open");
  const reloadAt = async (text: string) => {
    await request.getByText(text).waitFor();
    await page.reload();
    await request.getByText(text).waitFor();
  };

  await reloadAt("Where should the cache live?");
  await request.getByLabel("In memory").check();
  await request.getByLabel("Another answer").fill("for now");
  await screenshot(page, "real-question");
  await request.getByRole("button", { name: "Answer" }).click();

  await reloadAt("First draft");
  await request.getByLabel("Changes").fill("Measure it too");
  await screenshot(page, "real-plan");
  await request.getByRole("button", { name: "Ask for changes" }).click();
  await reloadAt("Second draft");
  await request.getByRole("button", { name: "Approve" }).click();

  await lastTurnIs(page, "completed");
  const turn = page.locator(".turn").last();
  await turn.getByText("The cache is in.").waitFor();
  assert.deepEqual(await turn.locator(".request .badge").allTextContents(), ["answered", "sent back", "approved"]);
  await turn.getByRole("list", { name: "Plan" }).getByText("Write the cache").waitFor();
  await screenshot(page, "real-done");
});
